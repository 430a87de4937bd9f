"""The first step of a turn: the rules that mend a request, estimate its prompt and fit its limit.

This file reads what a request's body asks for.
"""

from collections.abc import Mapping
from typing import Any

from litellm_guards.rules import Json

LIMIT_SPELLINGS = ("max_tokens", "max_completion_tokens", "n_predict")
OLLAMA_FIELDS = "ollama"
"""The key under which a request of `ollama_chat/` brings what LiteLLM made of its parameters."""


def whole_number(value: object) -> int | None:
    """A count as clients send one (12, 12.0, "12"). Anything else, and a negative one, is none."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = int(value)
    except (ValueError, OverflowError):
        return None
    return number if number >= 0 else None


def client_limit(body: Mapping[str, Any]) -> int | None:
    limits = (whole_number(body.get(spelling)) for spelling in LIMIT_SPELLINGS)
    return min((limit for limit in limits if limit is not None), default=None)


def with_limit(body: Json, limit: int | None) -> Json:
    """A copy in which every spelling agrees. `max_tokens` is always among them: some servers read no other."""
    changed = {key: value for key, value in body.items() if key not in LIMIT_SPELLINGS}
    if limit is None:
        return changed
    for spelling in LIMIT_SPELLINGS:
        if spelling in body:
            changed[spelling] = limit
    changed["max_tokens"] = limit
    return changed


def without_thinking(body: Json) -> Json:
    """With the switches that chat templates have for that."""
    switches = {"enable_thinking": False, "thinking": False}
    return body | {"chat_template_kwargs": _object_at(body, "chat_template_kwargs") | switches}


def sampled(body: Json) -> Json:
    """Without a temperature of 0, so that the server's own applies."""
    if body.get("temperature") == 0:
        body = {key: value for key, value in body.items() if key != "temperature"}
    for_ollama = _object_at(body, OLLAMA_FIELDS)
    if for_ollama.get("options"):
        body = body | {OLLAMA_FIELDS: for_ollama | {"options": sampled(for_ollama["options"])}}
    return body


def held_to(body: Json, schema: Json | None) -> Json:
    """With a format that holds the answer to this JSON schema, or with no format at all."""
    if schema is None:
        return {key: value for key, value in body.items() if key != "response_format"}
    return body | {"response_format": {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}}


def client_budget(body: Mapping[str, Any]) -> int | None:
    """The client's own thinking budget, in Anthropic's or OpenRouter's spelling."""
    budgets = []
    for fields in (body, _object_at(body, "extra_body")):
        budgets.append(whole_number(_object_at(fields, "thinking").get("budget_tokens")))
        budgets.append(whole_number(_object_at(fields, "reasoning").get("max_tokens")))
    return min((budget for budget in budgets if budget), default=None)


def streams_faithfully(body: Json) -> bool:
    """Whether a stream holds all that the client's own kind of reply would."""
    for key in ("n", "n_cmpl", "best_of"):
        replies = whole_number(body.get(key))
        if replies and replies > 1:
            return False
    if body.get("stream"):
        return True
    return not any(body.get(key) for key in ("logprobs", "n_probs", "prompt_logprobs"))


def may_call(body: Json) -> bool:
    return bool(body.get("tools")) and body.get("tool_choice") != "none"


def takes_calls(body: Json) -> bool:
    """Whether the client expects a call at all. `functions` is the older spelling of `tools`."""
    return may_call(body) or bool(body.get("functions"))


def demands_call(body: Json) -> bool:
    if not body.get("tools"):
        return False
    choice = body.get("tool_choice")
    if not isinstance(choice, Mapping):
        return choice == "required"
    # A list of allowed tools has a mode, which may stand one level down. Otherwise the choice names one function.
    allowed = choice.get("allowed_tools", choice)
    if not isinstance(allowed, Mapping):
        return False
    if "mode" in allowed:
        return bool(allowed["mode"] == "required")
    return "function" in choice


def is_free_to_call(body: Json) -> bool:
    """Whether text may be taken for a call. Logprobs would no longer match a text that a call was taken out of."""
    is_bound = is_structured(body) or has_grammar(body) or is_prefilled(body) or body.get("logprobs")
    return may_call(body) and not is_bound


def is_structured(body: Json) -> bool:
    """Whether a grammar may force the reply's first token, whatever the template had opened."""
    response_format = body.get("response_format")
    if isinstance(response_format, Mapping) and response_format.get("type") not in (None, "text"):
        return True
    return any(body.get(key) for key in ("json_schema", "structured_outputs", "guided_json"))


def format_schema(body: Json) -> Json | None:
    """The JSON schema that the answer has to meet, in OpenAI's spelling or in a server's own."""
    response_format = _object_at(body, "response_format")
    schemas = (
        _object_at(_object_at(response_format, "json_schema"), "schema"),
        _object_at(response_format, "schema"),
        _object_at(body, "json_schema"),
        _object_at(body, "guided_json"),
        _object_at(_object_at(body, "structured_outputs"), "json"),
    )
    for schema in schemas:
        if schema:
            return schema
    if response_format.get("type") in ("json_object", "json_schema"):
        return {"type": "object"}
    return None


def _object_at(parent: Mapping[str, Any], key: str) -> Json:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def has_grammar(body: Json) -> bool:
    """Whether the reply follows a grammar of the client's own, so that nothing can be read into its first token."""
    return any(body.get(key) for key in ("grammar", "guided_grammar", "guided_regex", "guided_choice", "regex", "ebnf"))


def is_prefilled(body: Json) -> bool:
    return bool(body["messages"]) and body["messages"][-1].get("role") == "assistant"
