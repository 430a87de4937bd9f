"""Reads the dict that LiteLLM hands to each hook, whose keys are no public interface.

The hooks get that dict as `data` before routing and as `kwargs` after it. Here both are a `call`. A key that LiteLLM
renames reads as missing, and the self-test at start finds out whether a limit is lost by that.
"""

from collections.abc import Callable
from typing import Any

from litellm_guards.proxy.internals.required import UserAPIKeyAuth
from litellm_guards.rules import Json
from litellm_guards.telemetry.record import Api

# LiteLLM's names for the types of call

APIS = {
    "acompletion": Api.CHAT,
    "completion": Api.CHAT,
    "anthropic_messages": Api.MESSAGES,
    "aresponses": Api.RESPONSES,
}
WEBSOCKET = "_aresponses_websocket"
TRANSLATED = (WEBSOCKET, "agenerate_content", "agenerate_content_stream")
"""LiteLLM turns these into calls of one of the `APIS`."""
TEXT_COMPLETION = "atext_completion"
PASS_THROUGH = "pass_through_endpoint"
PASS_THROUGH_TO_A_MODEL = "allm_passthrough_route"
"""As under `/vllm/`, where the body names one of the router's models."""

PROVIDER_SWITCHES = ("azure", "deployment_id", "use_litellm_proxy", "text_completion", "atext_completion")
"""With any of these arguments, LiteLLM picks another provider's code, which ignores the client that we give it."""


# The client's request


def headers_of(call: Json) -> dict[str, str]:
    return _client_request(call).get("headers") or {}


def body_of(call: Json) -> Json:
    """As the client sent it, with the fields that LiteLLM has since taken out of the call."""
    return _client_request(call).get("body") or {}


def _client_request(call: Json) -> Json:
    return call.get("proxy_server_request") or {}


def id_of(call: Json) -> str | None:
    return call.get("litellm_call_id")


def was_freeform(tool: Any) -> bool:
    """Whether LiteLLM has made this function out of a freeform tool of /v1/responses. Only its wording shows that."""
    try:
        description = tool["function"]["parameters"]["properties"]["content"]["description"]
    except (LookupError, TypeError):
        return False
    return str(description).endswith(" content following the specified format")


def is_pass_through_route(endpoint: object) -> bool:
    """`endpoint` is the function that serves a route."""
    return "pass_through" in getattr(endpoint, "__module__", "")


# LiteLLM's metadata


def own_metadata(call: Json) -> list[Json]:
    """The metadata that LiteLLM keeps of a call. On Messages and Responses, `metadata` may be the client's instead."""
    sections = []
    for name in ("litellm_metadata", "metadata"):
        section = call.get(name)
        # No client can send an object of this type.
        if isinstance(section, dict) and isinstance(section.get("user_api_key_auth"), UserAPIKeyAuth):
            sections.append(section)
    return sections


def _main_metadata(call: Json) -> Json:
    sections = own_metadata(call)
    return sections[0] if sections else {}


def authenticated_key(call: Json) -> UserAPIKeyAuth | None:
    return _main_metadata(call).get("user_api_key_auth")


def tags_of(call: Json) -> list[str]:
    tags = []
    for metadata in own_metadata(call):
        tags += [str(tag) for tag in metadata.get("tags") or ()]
    return tags


# What the router has done with the call so far


def chosen_deployment_id(call: Json) -> str:
    """That of the router's entry, which is a wildcard's own where one has matched. Empty before routing."""
    info = call.get("model_info")
    if not info:
        metadata = call.get("litellm_metadata") or {}
        info = metadata.get("model_info") or {}
    return info.get("original_model_id") or info.get("id") or ""


def is_in_group(call: Json, model: str) -> bool:
    return any(metadata.get("model_group") == model for metadata in own_metadata(call))


def groups_for_fallbacks(call: Json) -> tuple[str, ...]:
    """The names under which LiteLLM looks for this call's fallbacks."""
    metadata = _main_metadata(call)
    return tuple(metadata[name] for name in ("model_group", "original_model_group") if metadata.get(name))


def is_fallback(call: Json) -> bool:
    return bool(call.get("fallback_depth"))


def is_retry(call: Json) -> bool:
    return any(metadata.get("attempted_retries") for metadata in own_metadata(call))


def has_retry_left(call: Json) -> bool:
    metadata = _main_metadata(call)
    most = metadata.get("max_retries") or 0
    return bool(metadata.get("attempted_retries", 0) < most)


def is_failing_over_by_order(call: Json) -> bool:
    """Whether the router wants only the deployments of one `order`."""
    return call.get("_target_order") is not None


def has_excluded(call: Json, deployment_id: str) -> bool:
    """Whether the router has tried this deployment, and will pass it over."""
    return deployment_id in (call.get("_excluded_deployment_ids") or ())


def router_settings_of(call: Json) -> Json:
    """Before routing: those of the request's key or team, which override the router's."""
    return call.get("router_settings_override") or {}


# The logging object


def logging_of(call: Json) -> Any:
    """The one object that every hook of a request is handed, and that no client can set. None on some routes."""
    return call.get("litellm_logging_obj")


def logged_metadata(call: Json) -> list[Json]:
    """The logging object's copies of `own_metadata`."""
    details = getattr(logging_of(call), "model_call_details", {})
    return own_metadata(details.get("litellm_params") or {})


def was_answered_from_cache(call: Json) -> bool:
    details = getattr(logging_of(call), "caching_details", None) or {}
    return bool(details.get("cache_hit"))


def before_passing_through(logging: Any, check: Callable[[object, object], None]) -> None:
    """Have `check` called with the method and the URL of a pass-through request. It may raise, to refuse the request.

    No hook is told where such a request goes. Its logging object is, just before it is sent.
    """
    pre_call = logging.pre_call

    def checked_pre_call(*args: Any, **kwargs: Any) -> Any:
        sent = kwargs.get("additional_args") or {}
        payload = logging.model_call_details.get("passthrough_logging_payload") or {}
        check(payload.get("request_method"), sent.get("api_base"))
        return pre_call(*args, **kwargs)

    logging.pre_call = checked_pre_call
