"""Where LiteLLM sends a deployment's requests, with which key, and through which pool."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import httpx

from litellm_guards.proxy.internals.features import Defaults
from litellm_guards.proxy.internals.required import (
    BadRequestError,
    get_async_httpx_client,
    get_llm_provider,
    get_secret_bool,
    get_secret_str,
    load_credentials_from_list,
)
from litellm_guards.rules import Json
from litellm_guards.servers import BY_PREFIX, Backend
from litellm_guards.servers.ollama import OllamaChat
from litellm_guards.servers.scope import CHAT_PREFIXES, split_model
from litellm_guards.servers.server import Server


@dataclass(frozen=True)
class Endpoint:
    """A deployment's address and credentials. The registry works one out from each of the router's entries."""

    prefix: str
    model: str
    api_base: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ssl_verify: Any = None
    backend_params: Json = field(default_factory=dict)

    @classmethod
    def of(cls, litellm_params: Json) -> Self:
        """LiteLLM resolves credentials and the environment's fallbacks only after our hook, so do as it will."""
        params = dict(litellm_params)
        prefix, model = split_model(params["model"], params.get("custom_llm_provider"))
        if prefix and prefix not in CHAT_PREFIXES:  # resolving some providers starts a log-in
            return cls(prefix, model)

        load_credentials_from_list(params)
        api_base = params.get("base_url") or params.get("api_base")
        api_key = params.get("api_key")
        with suppress(BadRequestError):
            _, prefix, providers_key, api_base = get_llm_provider(model, prefix or None, api_base, api_key)
            api_key = api_key or providers_key

        headers = params.get("headers") or Defaults.headers or {}
        extra_headers = params.get("extra_headers") or {}
        backend = BY_PREFIX.get(prefix, Backend)
        return cls(
            prefix,
            model,
            api_base=_api_base_for(prefix, api_base),
            api_key=api_key or _default_key_for(prefix),
            extra_headers={**headers, **extra_headers},
            ssl_verify=params.get("ssl_verify"),
            backend_params={name: params.get(name) for name in backend.reads_params},
        )

    @property
    def uses_openai_sdk(self) -> bool:
        has_own_handler = self.prefix in ("hosted_vllm", "lemonade", *BY_PREFIX)
        return not has_own_handler and not get_secret_bool("EXPERIMENTAL_OPENAI_BASE_LLM_HTTP_HANDLER")

    def is_target_of(self, kwargs: Json) -> bool:
        """False where the caller supplied an `api_base` of its own."""
        asked = kwargs.get("base_url") or kwargs.get("api_base") or self.api_base
        return str(asked).rstrip("/") == str(self.api_base).rstrip("/")

    def pool(self) -> httpx.AsyncClient:
        """LiteLLM's own, so that its TLS and proxy settings hold. It is asked for each time, as it expires."""
        operators_client = Defaults.httpx_client
        if isinstance(operators_client, httpx.AsyncClient) and self.uses_openai_sdk:
            return operators_client
        tls = {"ssl_verify": self.ssl_verify}
        return get_async_httpx_client(self.prefix, tls, Defaults.aiohttp_session).client

    def server(self) -> Server:
        base = str(self.api_base)
        return Server.at(
            base, self.model, self.api_key, self.extra_headers, self.pool, self.prefix, self.backend_params
        )


def _api_base_for(prefix: str, configured: str | None) -> str | None:
    """Each line has LiteLLM's own order of precedence."""
    if prefix == "openai":
        return configured or Defaults.api_base or get_secret_str("OPENAI_BASE_URL") or get_secret_str("OPENAI_API_BASE")
    if prefix in BY_PREFIX:
        return Defaults.api_base or configured or get_secret_str("OLLAMA_API_BASE") or OllamaChat.default_base
    return configured


def _default_key_for(prefix: str) -> str | None:
    """For a deployment that has no key. Each line has LiteLLM's own order of precedence."""
    key: str | None = None
    if prefix == OllamaChat.prefix:
        key = Defaults.ollama_key or get_secret_str("OLLAMA_API_KEY") or Defaults.api_key
    elif prefix not in BY_PREFIX:
        key = Defaults.api_key or Defaults.openai_key or get_secret_str("OPENAI_API_KEY")
    return key
