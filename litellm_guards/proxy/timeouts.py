"""LiteLLM gives up on a silent server after 6,000 s on chat completions, but after 600 s on its other APIs.

A long prompt on a slow machine takes longer than that, so all get the first, unless somebody has asked for the second.
"""

from litellm_guards.core import Json
from litellm_guards.proxy.caller import key_of
from litellm_guards.proxy.internals.features import KeyDetails, LongTimeouts


def as_on_chat(call: Json, params: Json) -> Json:
    """`params` are the deployment's."""
    if not LongTimeouts.is_on():
        return {}
    short = LongTimeouts.short_default
    defaulted = [name for name in ("timeout", "stream_timeout") if call.get(name) == short]
    if not defaulted or _was_asked_for(short, call, params):
        return {}
    return dict.fromkeys(defaulted, LongTimeouts.long_default)


def _was_asked_for(seconds: float, call: Json, params: Json) -> bool:
    request = call.get("proxy_server_request") or {}
    # SDKs tell of their own time-out in a header too, and LiteLLM passes over that.
    headers = {name: value for name, value in (request.get("headers") or {}).items() if name.startswith("x-litellm-")}
    sections = [params, request.get("body"), headers, KeyDetails.router_settings_of(key_of(call))]
    sections += (LongTimeouts.config.get(name) for name in ("router_settings", "litellm_settings", "general_settings"))
    named = (value for section in sections for name, value in (section or {}).items() if "timeout" in name)
    return any(str(value) in (str(seconds), f"{seconds:g}") for value in named)
