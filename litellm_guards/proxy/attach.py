"""Puts the guard's transport under one attempt, in the kind of client that LiteLLM will use for it."""

from functools import partial
from typing import Any

import httpx
from openai import AsyncOpenAI

from litellm_guards.proxy import ollama_chat
from litellm_guards.proxy.call_changes import past_responses
from litellm_guards.proxy.caller import key_of
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals.client_error import refused
from litellm_guards.proxy.internals.features import OllamaPrefixes
from litellm_guards.proxy.internals.patches import Handler
from litellm_guards.proxy.lost_limits import lost_limits
from litellm_guards.rules import Json
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire.merge import Load
from litellm_guards.runtime.wire.transport import GuardTransport
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.telemetry.record import Api


def lead_to_guard(attempt: Attempt, endpoint: Endpoint, kwargs: Json, layer: Api, load: Load, waiting: Waiting) -> Json:
    """The arguments that lead this layer's call to the guard's transport. Raises `ClientError` to keep a limit."""
    _refuse_if(attempt, lost_limits.why_refuse(attempt.deployment.settings, endpoint, key_of(kwargs)))
    if endpoint.prefix in ollama_chat.PREFIXES and not OllamaPrefixes.is_on():
        _refuse_if(attempt, attempt.set_limits.why_refuse("Ollama under this version of LiteLLM"))
        attempt.stood_down = True
        return {}

    guard_over = partial(GuardTransport, attempt, load=load, waiting=waiting)
    if layer is Api.CHAT and endpoint.prefix in ollama_chat.PREFIXES:
        return ollama_chat.lead_to_guard(guard_over, endpoint, kwargs, observes=attempt.observes)
    if layer is Api.CHAT:
        return {"client": chat_client(endpoint, kwargs, guard_over(endpoint.pool()))}
    if layer is Api.MESSAGES:
        # LiteLLM goes on to translate it, and the chat call that it makes comes here again.
        if endpoint.prefix == "openai" and not attempt.observes:
            return past_responses(kwargs)
        return {}
    if attempt.observes:  # the request keeps its own route
        return {"client": Handler(transport=guard_over(endpoint.pool()))}
    return {"use_chat_completions_api": True}  # a server's own Responses route hides a truncation


def _refuse_if(attempt: Attempt, why: str | None) -> None:
    if why:
        attempt.refusal = why  # so that no fallback takes the request
        raise refused(why, attempt.deployment.name)


def chat_client(endpoint: Endpoint, kwargs: Json, transport: httpx.AsyncBaseTransport) -> object:
    """A client over this transport, of the type that LiteLLM wants here. It ignores another type without a word."""
    if not endpoint.uses_openai_sdk:
        return Handler(transport=transport)
    api_key = kwargs.get("api_key") or endpoint.api_key
    if api_key is None:
        return None  # LiteLLM has its own error for this
    http: Any = httpx.AsyncClient(transport=transport, trust_env=False)  # newer SDKs take it, but name another type
    return AsyncOpenAI(api_key=api_key, base_url=endpoint.api_base, http_client=http, max_retries=0)
