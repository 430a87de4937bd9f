"""One streamed response from the server. A turn has one leg, or two when it is carried on."""

import json

import httpx

from litellm_guards.core import Json
from litellm_guards.wire.decode import BrokenStream, EventDecoder
from litellm_guards.wire.dialect import Dialect


class ErrorEvent(Exception):
    """The server's own error, under a 200."""

    def __init__(self, body: Json) -> None:
        super().__init__("the server sent an error event")
        self.body = body

    @property
    def status(self) -> int:
        error = self.body.get("error", self.body)
        code = error.get("code") if isinstance(error, dict) else None
        return code if isinstance(code, int) and 400 <= code < 600 else 500


def parse_event(data: str) -> Json:
    try:
        chunk = json.loads(data)
    except (ValueError, RecursionError):
        chunk = None
    if not isinstance(chunk, dict):
        raise BrokenStream("the server sent an event that is not a JSON object")
    if chunk.get("error") or chunk.get("object") == "error":
        raise ErrorEvent(chunk)
    return chunk


class Leg:
    def __init__(self, response: httpx.Response, dialect: Dialect) -> None:
        self.response = response
        self.dialect = dialect
        self._bytes = response.aiter_bytes()
        self._decoder = EventDecoder()
        self._over = False
        self._failure: Exception | None = None

    async def read(self) -> list[Json] | None:
        """The chunks that have arrived, or None once the turn is whole. A failure follows the chunks before it."""
        chunks: list[Json] = []
        while not chunks and not self._over:
            try:
                await self._read_into(chunks)
            except (ErrorEvent, httpx.TransportError) as failure:
                self._over, self._failure = True, failure
        if chunks:
            return chunks
        if self.dialect.finish_reason and not isinstance(self._failure, ErrorEvent):
            return None
        # Left to LiteLLM, a stream that just ends would be given a `stop`.
        raise self._failure or BrokenStream("the server's stream ended without a finish reason")

    async def _read_into(self, chunks: list[Json]) -> None:
        piece = await anext(self._bytes, None)
        self._over = piece is None
        for data in self._decoder.end() if piece is None else self._decoder.feed(piece):
            if data.strip() == "[DONE]":
                self._over = True
                return
            if data.strip():
                chunks.append(parse_event(data))

    async def aclose(self) -> None:
        await self.response.aclose()
