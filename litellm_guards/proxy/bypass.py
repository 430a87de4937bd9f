"""Keeps a call on the way that leads through the guard. A call that has no such way is refused if a limit is set.

A type of call that is not named here is taken to generate text where the guard can't see it. So a route that a newer
LiteLLM adds is closed to a caller with limits, and not open.
"""

import asyncio
import math
from collections.abc import Callable

from litellm_guards.proxy.caller import Caller, key_of
from litellm_guards.proxy.context import note_refusal
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.client_error import refused
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.rules import Json
from litellm_guards.runtime.planning import pass_through
from litellm_guards.runtime.planning.set_limits import SetLimits, most_output
from litellm_guards.telemetry.record import Api

_NO_GENERATION = {
    *("embedding", "rerank", "moderation", "transcription", "speech", "image", "video", "file"),
    *("get", "list", "retrieve", "cancel", "delete"),
}
"""Words in LiteLLM's names for types of call, such as `aget_responses` and `acreate_file`."""


# Calls that can be led through the guard


def way_to_guard(registry: Registry, target: Registered, call: Json, call_type: str) -> Json:
    """The arguments that keep a call from going round the guard. None are changed in observe mode."""
    if target.deployment.settings.mode == "observe":
        return {}
    params = registry.params_of(target)
    return _as_configured(call, params, target.config.endpoint.prefix) | _through_chat(call, call_type)


def _as_configured(call: Json, litellm_params: Json, prefix: str) -> Json:
    """The arguments that undo a request's own choice of provider."""
    undone = {name: litellm_params.get(name) for name in call_data.PROVIDER_SWITCHES if call.get(name) is not None}
    if call.get("custom_llm_provider") not in (None, prefix):
        undone["custom_llm_provider"] = prefix
    return undone


def _through_chat(call: Json, call_type: str) -> Json:
    """The arguments that have LiteLLM translate a call which it would otherwise relay to the server as it is."""
    if call_type == call_data.WEBSOCKET:
        return {"custom_llm_provider": "hosted_vllm"}  # each turn is then a call, which `_as_configured` puts right
    info = call.get("model_info") or {}
    if call_data.APIS.get(call_type) is Api.MESSAGES and info.get("supported_endpoints"):
        return {"model_info": info | {"supported_endpoints": None}}
    return {}


# Calls that can't


def may_generate(call_type: str) -> bool:
    for word in call_type.split("_"):
        if word in _NO_GENERATION or word.removeprefix("a") in _NO_GENERATION:  # the "a" is for async
            return False
    return True


async def refuse_if_limited(registry: Registry, call: Json, why_refuse: Callable[[SetLimits], str | None]) -> None:
    """Raises `ClientError` if the call goes to a guarded server, and `why_refuse` finds a limit that it would break."""
    for target in _targets_of(registry, call):
        limits = Caller.of(key_of(call)).limits_on(target.deployment.settings)
        why = why_refuse(limits)
        if why and await target.is_guarded():
            note_refusal(call, why)
            raise refused(why, target.deployment.name)


def _targets_of(registry: Registry, call: Json) -> list[Registered]:
    info = call.get("model_info") or {}
    if call.get("model") and info.get("id"):
        target = registry.of_call(call)
        return [target] if target else []
    # For a batch, LiteLLM may take a deployment's address without saying whose it is.
    return [target for target in registry.all() if _route_on(target, call.get("api_base")) is not None]


def why_refuse(limits: SetLimits, call: Json, call_type: str) -> str | None:
    """For a call that LiteLLM sends with no part for the guard."""
    if call_type == call_data.PASS_THROUGH_TO_A_MODEL:
        route = "/" + str(call.get("endpoint")).lstrip("/")
        if not pass_through.may_generate(call.get("method"), route):
            return None
        return limits.why_refuse("a pass-through route")
    if call_type == call_data.TEXT_COMPLETION:
        return limits.why_refuse("a text completion", _most_completion_tokens(call))
    return limits.why_refuse("this route")


def _most_completion_tokens(call: Json) -> float:
    extra_body = call.get("extra_body") or {}
    if not isinstance(extra_body, dict):
        return math.inf
    # LiteLLM may drop an argument, or let `extra_body` override it, so the worse of the two counts.
    return max(most_output(body) * _prompts(body.get("prompt")) for body in (call, call | extra_body))


def _prompts(prompt: object) -> int:
    if not isinstance(prompt, list):
        return 1
    if all(isinstance(part, int) for part in prompt):  # one prompt, in tokens
        return 1
    return len(prompt)


async def watch_pass_through(registry: Registry, call: Json, caller: Caller) -> None:
    """Have a pass-through request refused as it is sent, if it could generate text on a server with a limit."""
    limited = [target for target in registry.all() if caller.limits_on(target.deployment.settings).values]
    logging = call_data.logging_of(call)
    if not limited or logging is None:
        return
    await asyncio.gather(*(target.is_guarded() for target in limited))  # `check` can't wait for a probe

    def check(method: object, url: object) -> None:
        for target in limited:
            route = _route_on(target, url)
            if route is not None and target.deployment.watcher.guarded and pass_through.may_generate(method, route):
                why = caller.limits_on(target.deployment.settings).why_refuse("a pass-through route")
                raise refused(str(why), target.deployment.name)

    call_data.before_passing_through(logging, check)


def _route_on(target: Registered, url: object) -> str | None:
    """The URL's path on this deployment's server. None if it leads elsewhere."""
    return pass_through.route_at(url, target.config.endpoint.api_base)
