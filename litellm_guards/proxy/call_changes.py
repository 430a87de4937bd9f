"""The arguments that the guard changes in a call to a guarded model, so that it arrives as the client meant it."""

from typing import Any

from litellm_guards.proxy.caller import key_of
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.features import KeyDetails, LongTimeouts
from litellm_guards.rules import Json

_LOST_ON_RESPONSES = {"stop_sequences": "stop", "top_k": "top_k"}
"""Fields of Messages that Responses has no place for, with their names on chat."""


def long_timeouts(call: Json, litellm_params: Json) -> Json:
    """The arguments that give any API the default time-out of chat completions, unless somebody has chosen another.

    LiteLLM gives up on a silent server after 6,000 s on chat completions, but after 600 s on its other APIs. A long
    prompt on a slow machine takes longer than that.
    """
    if not LongTimeouts.is_on():
        return {}
    short = LongTimeouts.short_default
    defaulted = [name for name in ("timeout", "stream_timeout") if call.get(name) == short]
    if not defaulted or _was_asked_for(short, call, litellm_params):
        return {}
    return dict.fromkeys(defaulted, LongTimeouts.long_default)


def _was_asked_for(seconds: float, call: Json, litellm_params: Json) -> bool:
    """Whether the request, its key or the config sets a time-out of this length."""
    # SDKs tell of their own time-out in a header too, and LiteLLM passes over that.
    headers = {name: value for name, value in call_data.headers_of(call).items() if name.startswith("x-litellm-")}
    sections = [
        litellm_params,
        call_data.body_of(call),
        headers,
        KeyDetails.router_settings_of(key_of(call)),
        LongTimeouts.config.get("router_settings"),
        LongTimeouts.config.get("litellm_settings"),
        LongTimeouts.config.get("general_settings"),
    ]
    spellings = (str(seconds), f"{seconds:g}")
    for section in sections:
        if section and any("timeout" in name and str(value) in spellings for name, value in section.items()):
            return True
    return False


def past_responses(call: Json) -> Json:
    """The arguments that move the fields which Responses lacks into `extra_body`, which each translation hands on.

    Under `openai/`, LiteLLM translates `/v1/messages` to chat by way of Responses.
    """
    dropped = call.get("additional_drop_params") or ()
    carried = {}
    for name, chat_name in _LOST_ON_RESPONSES.items():
        if call.get(name) not in (None, []) and name not in dropped and chat_name not in dropped:
            carried[chat_name] = call[name]
    if not carried:
        return {}
    # A copy, as `extra_body` may be the deployment's own. What that sets wins, as it does under other prefixes.
    extra_body = carried | (call.get("extra_body") or {})
    return dict.fromkeys(_LOST_ON_RESPONSES) | {"extra_body": extra_body}


def with_freeform_marked(tools: Any) -> Any:
    """Each freeform tool gets its type back, so that its input is not held to the schema that LiteLLM made up."""
    if not isinstance(tools, list):
        return tools
    marked = []
    for tool in tools:
        if call_data.was_freeform(tool):
            tool = tool | {"type": "custom"}
        marked.append(tool)
    return marked
