"""Leads a chat under Ollama's prefixes down LiteLLM's path for OpenAI's API, so only the guard speaks `/api/chat`.

LiteLLM's own reader of that API drops the report, and gives a turn cut after a call the finish reason `tool_calls`.
"""

import json
from collections.abc import Callable

import httpx

from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals.features import OllamaPrefixes, RemoteImages
from litellm_guards.proxy.internals.patches import Handler
from litellm_guards.proxy.internals.required import BadRequestError
from litellm_guards.rules import Json
from litellm_guards.rules.request import OLLAMA_FIELDS, client_limit
from litellm_guards.servers.ollama import Observed, OllamaChat, OllamaGenerate
from litellm_guards.servers.upstream import Upstream, json_response

PREFIXES = (OllamaChat.prefix, OllamaGenerate.prefix)
_ABOUT_THE_CONNECTION = (
    *("api_base", "base_url", "api_key", "organization", "deployment_id"),
    *("timeout", "request_timeout", "default_headers", "extra_headers"),
)
_ABOUT_PARAMETERS = ("drop_params", "additional_drop_params", "allowed_openai_params")


def lead_to_guard(
    guard_over: Callable[..., httpx.AsyncBaseTransport], endpoint: Endpoint, kwargs: Json, observes: bool
) -> Json:
    """The call's new arguments. `guard_over` makes the guard's transport, over a pool."""
    if observes:
        return {"client": Handler(transport=Observed(guard_over, endpoint.pool()))}
    try:
        fields = _as_litellm_sends(endpoint, kwargs)
    except BadRequestError:
        return {}  # LiteLLM is about to raise the same
    options = fields.get("options") or {}
    # Its `num_predict` is the client's limit, however that was spelt.
    limit = client_limit({"max_tokens": options.pop("num_predict", None)})
    transport = guard_over(endpoint.pool())
    if endpoint.prefix == OllamaGenerate.prefix and RemoteImages.is_on():
        transport = _InlineImages(transport, endpoint.pool())
    return {
        **dict.fromkeys(("max_completion_tokens", "n", "logprobs", "top_logprobs", "base_url")),
        "client": Handler(transport=transport),
        "max_tokens": limit,
        "model": f"hosted_vllm/{endpoint.model}",
        "custom_llm_provider": "hosted_vllm",
        "api_base": str(endpoint.server().api_base),
        "api_key": kwargs.get("api_key") or endpoint.api_key or "none",
        "drop_params": True,
        "extra_body": {OLLAMA_FIELDS: fields},
    }


class _InlineImages(httpx.AsyncBaseTransport):
    """Ollama takes no image by its URL. Under `ollama/` LiteLLM downloads it, so it is still asked to."""

    def __init__(self, guard: httpx.AsyncBaseTransport, pool: httpx.AsyncClient) -> None:
        self._guard = guard
        self._pool = pool

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        content = await request.aread()
        if b'"image_url"' in content:
            body = json.loads(content)
            try:
                messages = await RemoteImages.inline(body["messages"], should_inline=RemoteImages.is_remote)
            except BadRequestError as error:
                return json_response(400, {"error": {"message": error.message}})
            request = Upstream(self._pool, request).with_body(body | {"messages": messages}, {})
        return await self._guard.handle_async_request(request)


def _as_litellm_sends(endpoint: Endpoint, kwargs: Json) -> Json:
    """The request that LiteLLM would make for Ollama, less what the guard takes from the OpenAI one."""
    optional = _translated_parameters(endpoint, kwargs)
    extra_body = optional.pop("extra_body", None) or {}
    fields = OllamaPrefixes.chat_config().transform_request(endpoint.model, [], optional, {}, {}) | extra_body
    # LiteLLM takes a flag of its own, which our route for Responses sets, for an option.
    fields["options"] = {name: value for name, value in fields["options"].items() if not name.startswith("_")}

    taken = ["model", "messages", "stream"]
    if kwargs.get("tools"):
        taken.append("tools")
    return {name: value for name, value in fields.items() if name not in taken}


def _translated_parameters(endpoint: Endpoint, kwargs: Json) -> Json:
    """The call's parameters under Ollama's names."""
    names = [name for name in OllamaPrefixes.openai_parameters if name not in _ABOUT_THE_CONNECTION]
    params: Json = {name: kwargs[name] for name in (*names, *_ABOUT_PARAMETERS) if name in kwargs}
    params |= OllamaPrefixes.other_parameters(kwargs)
    params |= {"model": endpoint.model, "custom_llm_provider": OllamaChat.prefix}

    # The translation for `ollama_chat/` makes this `repeat_penalty`, which has another scale. `ollama/` keeps it.
    penalty = None
    if endpoint.prefix == OllamaGenerate.prefix:
        penalty = params.pop("frequency_penalty", None)
    translated: Json = OllamaPrefixes.translate_parameters(**params)
    if penalty is not None:
        translated["frequency_penalty"] = penalty
    return translated
