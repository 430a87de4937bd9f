"""Reaches a deployment's server as LiteLLM will, by the config alone, and probes it with the proxy's own code."""

import asyncio
import os
import re
import ssl
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import httpx

from litellm_guards.cli.address import is_header_safe, is_private
from litellm_guards.cli.config_file import Config, Entry, resolved, variable_in
from litellm_guards.cli.output import Problem
from litellm_guards.rules import Json
from litellm_guards.runtime.deployments.watcher import Watcher
from litellm_guards.servers import BY_PREFIX, scope
from litellm_guards.servers.ollama import OllamaChat
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings

T = TypeVar("T")
SERVER_KEY_VARIABLE = "LLAMA_API_KEY"  # llama-server reads its own key from this too
_AT_ONCE = 8  # more probes would queue at one server, and time out there
_NEED_A_KEY = ("openai", "custom_openai", "litellm_proxy")  # for the other prefixes LiteLLM makes one up
_LOCAL_PREFIXES = (
    *scope.SELF_HOSTED_PREFIXES,
    *("ollama", "ollama_chat", "lm_studio", "vllm", "lemonade", "docker_model_runner", "oobabooga", "xinference"),
)
_OPENAIS_OWN = re.compile(r"gpt-\d|chatgpt-|o\d|ft:|\*")  # the names for which LiteLLM needs no prefix
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, repr=False)
class Connection:
    """A deployment's address, key and headers, with LiteLLM's fallbacks for each. `Checkup` asks its server by it."""

    written: Json
    """The deployment's `litellm_params` over its named credential, as they stand in the config."""
    params: Json
    """The same, with each `os.environ/NAME` replaced."""
    shared: Json = field(default_factory=dict)
    """`litellm_settings`, where LiteLLM looks for some of what a deployment leaves out."""

    @classmethod
    def of(cls, config: Config, entry: Entry, variables: Mapping[str, str]) -> Self:
        named = entry.litellm_params.get("litellm_credential_name")
        written = config.credential(named) | entry.litellm_params
        return cls(written, resolved(written, variables), resolved(config.litellm_settings, variables))

    @property
    def prefix(self) -> str:
        return self._prefix_and_model[0] or "openai"

    @property
    def model(self) -> str:
        return self._prefix_and_model[1]

    @property
    def _prefix_and_model(self) -> tuple[str, str]:
        model = str(self.params.get("model") or "")
        provider = str(self.params.get("custom_llm_provider") or "")
        return scope.split_model(model, provider)

    @property
    def api_base(self) -> str:
        """The first place that has one wins. LiteLLM looks in another order for Ollama's prefixes."""
        own = self.params.get("base_url") or self.params.get("api_base")
        shared = self.shared.get("api_base")
        if self.prefix in BY_PREFIX:
            return str(shared or own or self._variable("API_BASE") or OllamaChat.default_base)
        if self.prefix == "openai":
            own = own or shared or os.environ.get("OPENAI_BASE_URL")
        return str(own or self._variable("API_BASE"))

    @property
    def is_local(self) -> bool:
        """Whether the model is self-hosted, as far as the config shows."""
        return self.prefix in _LOCAL_PREFIXES or is_private(self.api_base)

    @property
    def lacks_a_prefix(self) -> bool:
        return not self._prefix_and_model[0] and not _OPENAIS_OWN.match(self.model)

    @property
    def key(self) -> str:
        key = self.params.get("api_key") or self._variable("API_KEY")
        if not key and self.prefix in _NEED_A_KEY:
            key = self.shared.get("api_key") or self.shared.get("openai_key") or os.environ.get("OPENAI_API_KEY")
        return str(key or "")

    def _variable(self, name: str) -> str:
        provider = self.prefix.removesuffix("_chat").upper()
        if not provider.isidentifier():
            return ""
        return os.environ.get(f"{provider}_{name}", "")

    def missing_key(self) -> Problem | None:
        if self.key or self.prefix not in _NEED_A_KEY:
            return None
        unset = variable_in(self.written.get("api_key"))
        fix = f"set {unset}, or pass --env-file" if unset else 'set api_key: "none" for a server that takes no key'
        return Problem(f"it has no api_key, so under {self.prefix}/ LiteLLM fails each request", fix)

    @property
    def fix_for_refused_key(self) -> str:
        variable = variable_in(self.written.get("api_key"))
        if variable:
            return f"set {variable} to the server's key, or pass --env-file"
        return f"put the server's key in its litellm_params, as in api_key: os.environ/{SERVER_KEY_VARIABLE}"

    def server(self, pool: httpx.AsyncClient) -> Server:
        if not _fits_a_header(self.key):
            raise Problem("its api_key has a character that no header can hold", "look for a blank or a curly quote")
        headers = _headers(self.params, "headers") or _headers(self.shared, "headers")
        headers |= _headers(self.params, "extra_headers")
        try:
            return Server.at(self.api_base, self.model, self.key, headers, lambda: pool, self.prefix, self.params)
        except (httpx.InvalidURL, ValueError):
            raise Problem("its api_base is not a valid URL", "write it like http://127.0.0.1:8080/v1") from None

    def pool(self) -> httpx.AsyncClient:
        verify = self._ssl_verify()
        try:
            return httpx.AsyncClient(verify=verify)
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:  # its message may quote a password
            problem = f"the environment's network settings can't be used ({type(error).__name__})"
            raise Problem(problem, "check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE") from None

    def _ssl_verify(self) -> bool | ssl.SSLContext:
        """It is a switch, or the path of a file of certificates."""
        choices = (self.params.get("ssl_verify"), self.shared.get("ssl_verify"), os.environ.get("SSL_VERIFY", True))
        chosen = str(next(choice for choice in choices if choice is not None))
        if chosen.lower() in ("true", "false"):
            return chosen.lower() == "true"
        try:
            return ssl.create_default_context(cafile=chosen)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it is no path"
            raise Problem(f"its ssl_verify can't be used: {reason}", "name a file of CA certificates") from None


def _fits_a_header(text: str) -> bool:
    return is_header_safe(text) and text == text.strip()


def _headers(section: Json, field_name: str) -> dict[str, str]:
    headers = section.get(field_name) or {}
    if not isinstance(headers, dict):
        raise Problem(f"its {field_name} is not a mapping", f"write it as {field_name}: {{NAME: VALUE}}")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise Problem(f"its {field_name} has a name that no header can have", "write each as NAME: VALUE")
        if value is None:
            raise Problem(f"{name} in its {field_name} has no value", "give it one, or set the variable that it names")
        if isinstance(value, dict | list) or not _fits_a_header(str(value)):
            raise Problem(f"{name} in its {field_name} has a value that no header can hold", "use plain ASCII text")
    return {name: str(value) for name, value in headers.items()}


async def probed(server: Server, settings: Settings, *, opted_in: bool) -> Watcher:
    watcher = Watcher(server, settings, None, opted_in=opted_in, on_probe=lambda _: None)
    await watcher.read_now()
    return watcher


async def refuses_key(server: Server) -> bool:
    """For llama-server, which may list its models to anyone though it takes a key for all else."""
    try:
        await server.get("/props", autoload="false")
    except NoAnswer as failure:
        return failure.status == 401
    return False


async def gather_limited(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    semaphore = asyncio.Semaphore(_AT_ONCE)

    async def limited(job: Coroutine[Any, Any, T]) -> T:
        async with semaphore:
            return await job

    return await asyncio.gather(*map(limited, jobs))
