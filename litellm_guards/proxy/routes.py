"""Keeps a call on the way that leads through the guard, and refuses one that has no such way.

A type of call that is not named here is taken to generate text where the guard can't see it. So a route that a newer
LiteLLM adds is closed to a caller with limits, and not open.
"""

import math

from litellm_guards.core import Json
from litellm_guards.planning import pass_through
from litellm_guards.planning.set_limits import SetLimits, most_output

WEBSOCKET = "_aresponses_websocket"
TRANSLATED = (WEBSOCKET, "agenerate_content", "agenerate_content_stream")
"""LiteLLM turns these into calls of an API that the guard knows."""

_PASS_THROUGH_TO_A_MODEL = "allm_passthrough_route"
"""As under `/vllm/`, where the body names one of the router's models."""

_NO_GENERATION = {
    *("embedding", "rerank", "moderation", "transcription", "speech", "image", "video", "file"),
    *("get", "list", "retrieve", "cancel", "delete"),
}
"""Words in LiteLLM's names for types of call, such as `aget_responses` and `acreate_file`."""

# With any of these, LiteLLM picks another provider's code, which ignores the client that holds our transport.
_SWITCHES = ("azure", "deployment_id", "use_litellm_proxy", "text_completion", "atext_completion")


def as_configured(kwargs: Json, litellm_params: Json, prefix: str) -> Json:
    """The arguments that undo a request's own choice of provider."""
    undone = {name: litellm_params.get(name) for name in _SWITCHES if kwargs.get(name) is not None}
    return undone | ({"custom_llm_provider": prefix} if kwargs.get("custom_llm_provider") not in (None, prefix) else {})


def through_chat(kwargs: Json, call_type: str) -> Json:
    """The arguments that have LiteLLM translate a call which it would otherwise relay to the server as it is."""
    if call_type == WEBSOCKET:
        return {"custom_llm_provider": "hosted_vllm"}  # each turn is then a call, which `as_configured` puts right
    info = kwargs.get("model_info") or {}
    if call_type == "anthropic_messages" and info.get("supported_endpoints"):
        return {"model_info": info | {"supported_endpoints": None}}
    return {}


def may_generate(call_type: str) -> bool:
    words = {spelling for word in call_type.split("_") for spelling in (word, word.removeprefix("a"))}
    return not words & _NO_GENERATION


def why_refuse(limits: SetLimits, kwargs: Json, call_type: str) -> str | None:
    """For a call that LiteLLM sends with no part for the guard."""
    if call_type == _PASS_THROUGH_TO_A_MODEL:
        route = "/" + str(kwargs.get("endpoint")).lstrip("/")
        generates = pass_through.may_generate(kwargs.get("method"), route)
        return limits.why_refuse("a pass-through route") if generates else None
    if call_type != "atext_completion":
        return limits.why_refuse("this route")
    extra = kwargs.get("extra_body") or {}
    if not isinstance(extra, dict):
        return limits.why_refuse("a text completion", math.inf)
    # LiteLLM may drop an argument, or let `extra_body` override it, so the worse of the two counts.
    most = max(most_output(body) * _prompts(body.get("prompt")) for body in (kwargs, kwargs | extra))
    return limits.why_refuse("a text completion", most)


def _prompts(prompt: object) -> int:
    """A list of numbers is one prompt, in tokens."""
    is_batch = isinstance(prompt, list) and not all(isinstance(part, int) for part in prompt)
    return len(prompt) if isinstance(prompt, list) and is_batch else 1
