"""Observe mode under Ollama's own prefixes, where LiteLLM itself speaks its API and each byte must pass as it is."""

import json
from collections.abc import AsyncIterator, Callable

import httpx

from litellm_guards.servers.ollama.chat_reply import translated
from litellm_guards.servers.ollama.request import as_openai
from litellm_guards.servers.upstream import for_another_body


class Observed(httpx.AsyncBaseTransport):
    """Shows the guard a translation of one request and its reply, and hands LiteLLM the original."""

    def __init__(self, guard_over: Callable[[httpx.AsyncClient], httpx.AsyncBaseTransport], pool: httpx.AsyncClient):
        self._guard_over = guard_over
        self._pool = pool

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        asked = as_openai(json.loads(await request.aread()))
        copy = _Copy()

        async def send_original(_: httpx.Request) -> httpx.Response:
            copy.source = await self._pool.send(request, stream=True)
            return await translated(copy.response(), asked, splits_thought=True)

        guard = self._guard_over(httpx.AsyncClient(transport=httpx.MockTransport(send_original), trust_env=False))
        shown = httpx.Request("POST", request.url, json=asked, extensions=request.extensions)
        translation = await guard.handle_async_request(shown)
        return copy.response(_Replay(translation, copy))


class _Copy(httpx.AsyncByteStream):
    """The server's reply, which keeps what has been read of it until that is taken."""

    source: httpx.Response

    def __init__(self) -> None:
        self._kept = b""

    def response(self, stream: httpx.AsyncByteStream | None = None) -> httpx.Response:
        headers = for_another_body(self.source.headers)
        return httpx.Response(self.source.status_code, headers=headers, stream=stream or self)

    def take(self) -> bytes:
        kept = self._kept
        self._kept = b""
        return kept

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self.source.aiter_bytes():
            self._kept += piece
            yield piece

    async def aclose(self) -> None:
        await self.source.aclose()


class _Replay(httpx.AsyncByteStream):
    """The original's bytes, as fast as the guard reads their translation."""

    def __init__(self, translation: httpx.Response, copy: _Copy) -> None:
        self._translation = translation
        self._copy = copy

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for _ in self._translation.aiter_bytes():
            yield self._copy.take()
        yield self._copy.take()

    async def aclose(self) -> None:
        await self._translation.aclose()
