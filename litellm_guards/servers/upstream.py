"""Sends bodies to where LiteLLM addressed the request, through LiteLLM's own pool."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from litellm_guards.rules import Json

_ABOUT_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")


@dataclass(frozen=True)
class Upstream:
    """The request that LiteLLM made, and the pool that it would have used. A `Backend` sends chats through it."""

    pool: httpx.AsyncClient
    request: httpx.Request

    @property
    def read_timeout(self) -> float | None:
        timeout: float | None = self.request.extensions.get("timeout", {}).get("read")
        return timeout

    def with_body(self, body: Json, extra_headers: Mapping[str, str]) -> httpx.Request:
        headers = for_another_body(self.request.headers)
        headers.update(extra_headers)
        return httpx.Request(
            self.request.method,
            self.request.url,
            headers=headers,
            content=json.dumps(body, separators=(",", ":")).encode(),
            extensions=self.request.extensions,
        )

    async def send(self, request: httpx.Request) -> httpx.Response:
        return await self.pool.send(request, stream=True)


def for_another_body(headers: httpx.Headers) -> httpx.Headers:
    """The headers, less those that describe the bytes of the body that they came with."""
    kept = [(name, value) for name, value in headers.raw if name.lower().decode() not in _ABOUT_THE_BYTES]
    return httpx.Headers(kept)


def json_response(status: int, body: Json, headers: httpx.Headers | None = None) -> httpx.Response:
    headers = for_another_body(headers or httpx.Headers())
    headers["content-type"] = "application/json"
    return httpx.Response(status, headers=headers, content=json.dumps(body).encode())
