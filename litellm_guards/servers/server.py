"""Asks a deployment's own server, with that deployment's credentials."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import httpx

from litellm_guards.rules import Json


class NoAnswer(Exception):
    """The server gave nothing usable. The message is safe to log: it has no URL and no body."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def is_temporary(self) -> bool:
        """Whether the server is only down or loading, and not up and refusing the request."""
        return self.status is None or self.status in (502, 503, 504)


@dataclass(frozen=True)
class Server:
    """A deployment's server, for the questions that a `Backend` asks it. Turns go by `Upstream` instead."""

    api_base: httpx.URL = field(repr=False)
    model: str
    headers: Mapping[str, str] = field(repr=False)
    pool: Callable[[], httpx.AsyncClient]
    prefix: str = ""
    params: Json = field(default_factory=dict, repr=False)
    """The deployment's `litellm_params`, as far as its backend names them in `reads_params`."""

    @classmethod
    def at(
        cls,
        api_base: str,
        model: str,
        api_key: str | None,
        extra_headers: Mapping[str, object],
        pool: Callable[[], httpx.AsyncClient],
        prefix: str = "",
        params: Json | None = None,
    ) -> Self:
        from litellm_guards.servers import BY_PREFIX, Backend  # here, as each backend imports this file

        kind = BY_PREFIX.get(prefix, Backend)
        headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
        headers |= {name.lower(): str(value) for name, value in extra_headers.items()}
        return cls(httpx.URL(kind.openai_base(api_base)), model, headers, pool, prefix, params or {})

    def url(self, path: str) -> httpx.URL:
        """`models` is under the `api_base`. `/props`, with a slash, is beside its `/v1`."""
        base = self.api_base.path.rstrip("/").removesuffix("/chat/completions")
        if path.startswith("/"):
            return self.api_base.copy_with(path=base.removesuffix("/v1") + path)
        return self.api_base.copy_with(path=f"{base}/{path}")

    def relayed_at(self, path: str) -> Self:
        """The server that this one relays to under `path`."""
        return replace(self, api_base=self.url(f"{path}/v1"))

    async def get(self, path: str, **query: str) -> Json:
        return await self._ask("GET", path, query, None)

    async def post(self, path: str, body: Json, **query: str) -> Json:
        return await self._ask("POST", path, query, json.dumps(body).encode())

    async def models(self) -> list[Json]:
        return models_in(await self.get("models"))

    async def software(self, path: str) -> str:
        """The `Server` header of its reply."""
        reply = await self._request("GET", path, {}, None)
        return str(reply.headers.get("server", ""))

    async def _request(self, method: str, path: str, query: Mapping[str, str], content: bytes | None) -> httpx.Response:
        headers = httpx.Headers(self.headers, encoding="utf-8")
        headers["connection"] = "close"  # an idle connection holds one of llama-server's few threads for 5 s
        if content is not None:
            headers["content-type"] = "application/json"
        url = self.url(path).copy_merge_params(query)
        try:
            # The caller holds the one deadline for everything that it asks.
            reply = await self.pool().request(
                method, url, headers=headers, content=content, follow_redirects=False, timeout=None
            )
        except (httpx.HTTPError, OSError) as error:
            raise NoAnswer(f"it can't be reached ({type(error).__name__})") from error
        if not reply.is_success:
            raise NoAnswer(f"it answered HTTP {reply.status_code}", reply.status_code)
        return reply

    async def _ask(self, method: str, path: str, query: Mapping[str, str], content: bytes | None) -> Json:
        reply = await self._request(method, path, query, content)
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or answer.get("error"):
            raise NoAnswer("its reply is not the JSON that was asked for", reply.status_code)
        return answer


def models_in(reply: Json) -> list[Json]:
    """The entries in a reply from `/v1/models`."""
    if "data" in reply and reply["data"] is None:  # an Ollama with no model
        return []
    if not isinstance(reply.get("data"), list):
        raise NoAnswer("its reply is no list of models", 200)
    return objects(reply["data"])


def names_of(entry: Json) -> list[object]:
    """Each name that a listed model answers to. llama.cpp and llama-swap each have a place for aliases."""
    names: list[object] = [entry.get("id")]
    for aliases in (entry.get("aliases"), _value_at(entry, "meta", "llamaswap", "aliases")):
        if isinstance(aliases, list):
            names += aliases
    return names


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    if not isinstance(value, list):
        return []
    return [entry for entry in value if isinstance(entry, dict)]


def positive_int(reply: object, *keys: str) -> int | None:
    """The positive whole number at a path in a reply, if that is what stands there."""
    value = _value_at(reply, *keys)
    if type(value) is int and value > 0:
        return value
    return None


def _value_at(value: object, *keys: str) -> object:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value
