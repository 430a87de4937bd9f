"""Puts the guard's transport under one attempt, in the kind of client that LiteLLM will use for it."""

from typing import Any

import httpx
import litellm
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from litellm.proxy import proxy_server
from openai import AsyncOpenAI

from litellm_guards.core import Json
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.registry import write_if_changed
from litellm_guards.wire.stream import HEARTBEAT_SECONDS


def chat_client(endpoint: Endpoint, kwargs: Json, transport: httpx.AsyncBaseTransport) -> object:
    """LiteLLM ignores a client of the wrong type without a word."""
    if not endpoint.uses_openai_sdk:
        return http_handler(transport)
    api_key = kwargs.get("api_key") or endpoint.api_key
    if api_key is None:
        return None  # LiteLLM has its own error for this
    http: Any = httpx.AsyncClient(transport=transport, trust_env=False)  # newer SDKs take it, but name another type
    return AsyncOpenAI(api_key=api_key, base_url=endpoint.api_base, http_client=http, max_retries=0)


def http_handler(transport: httpx.AsyncBaseTransport) -> object:
    return AsyncHTTPHandler(transport=transport)


def keep_alive(data: Json, deployment_id: str) -> None:
    """Have LiteLLM ping a Responses client while a call is held back: no delta of ours would reach it.

    It is set on the request. On the deployment it would also open slow replies early, without their status and headers.
    """
    entry = proxy_server.llm_router and proxy_server.llm_router.get_model_info(deployment_id)
    params = entry["litellm_params"] if entry else None
    if params and params.get("keepalive_seconds") is None and litellm.sse_keepalive_ping_interval_seconds is None:
        write_if_changed(params, "allow_client_keepalive_override", True)
        data.setdefault("keepalive_seconds", HEARTBEAT_SECONDS)
