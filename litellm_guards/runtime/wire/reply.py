"""The server's response for one generation, turned into events."""

import codecs
import json
from collections.abc import Callable
from contextlib import suppress

import httpx
import orjson

from litellm_guards.rules import Json
from litellm_guards.rules.stream.events import Broken, Event
from litellm_guards.rules.stream.reader import Reader
from litellm_guards.runtime.planning.attempt import Progress
from litellm_guards.runtime.wire.errors import BrokenStream, ErrorReply
from litellm_guards.runtime.wire.sse import EventDecoder


class Reply:
    """Turns one response of the server into events. The `Sender` calls `read`, and the `Listener` calls `decode`.

    Neither the request's `stream` nor the content type says for sure whether a response is a stream. Unless it calls
    itself one, its first byte decides.
    """

    def __init__(
        self, response: httpx.Response, reader: Reader, as_chunk: Callable[[Json], Json] | None = None
    ) -> None:
        """`as_chunk` is for a response that may not be in the shapes of chat completions."""
        self.response = response
        self.reader = reader
        self.is_over = False
        self.is_whole = not response.is_success
        """Whether it is one JSON document, and no stream."""
        self.is_stream = response.is_success and "event-stream" in response.headers.get("content-type", "")
        self.is_silent = False
        """Whether it just ended, with no finish reason and no error."""
        self.on_progress: Callable[[Progress | None], None] = lambda _: None
        """Told each time that the server says how much of the prompt it has read."""
        self._as_chunk = as_chunk
        self._pieces = response.aiter_bytes()
        self._decoder = EventDecoder()
        self._unread = bytearray()  # all that has come, until it turns out to be a stream

    async def read(self) -> list[Event]:
        """Wait for events. The last is a `Finish` or a `Broken`."""
        events: list[Event] = []
        while not events:
            try:
                events = self.decode(await anext(self._pieces, None))
            except httpx.TransportError as error:
                events = self.end(error)
        return events

    def decode(self, piece: bytes | None) -> list[Event]:
        """Take the response's next bytes, or None at its end."""
        if self.is_stream:
            return self._decode_stream(piece)
        if piece is None:
            return self._decode_whole() if self.is_whole else self._decode_stream(None)

        self._unread += piece
        if self.is_whole:
            return []
        first_byte = self._unread.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
        if first_byte == b"{":
            self.is_whole = True
        elif first_byte:
            self.is_stream = True
            return self._decode_stream(bytes(self._unread))
        return []

    def end(self, error: Exception | None = None) -> list[Event]:
        """Once it has a finish reason the turn is whole, whatever becomes of the connection."""
        self.is_over = True
        if isinstance(error, ErrorReply):
            return [Broken(error, error.message, error.status)]
        finish = self.reader.finish()
        if finish:
            return [finish]
        if error:
            return [Broken(error)]
        # Left to LiteLLM, a stream that just ends would be given a `stop`.
        self.is_silent = True
        return [Broken(BrokenStream("the server's stream ended without a finish reason"))]

    def _decode_stream(self, piece: bytes | None) -> list[Event]:
        events: list[Event] = []
        try:
            received = self._decoder.end() if piece is None else self._decoder.feed(piece)
            for data in map(str.strip, received):
                if data == "[DONE]":
                    self._infer_finish_reason()
                    return events + self.end()
                if data.startswith("{"):  # anything else is a ping
                    events += self._read(self._parse(data))
        except (ErrorReply, BrokenStream) as error:
            return events + self.end(error)
        if piece is None:
            events += self.end()
        return events

    def _infer_finish_reason(self) -> None:
        """`[DONE]` says that the reply is whole. After a call, TGI sends it with no finish reason."""
        if self.reader.finish_reason is None and self.reader.tokens > 0:
            self.reader.finish_reason = "tool_calls" if self.reader.has_call else "stop"

    def _parse(self, data: str) -> Json:
        try:
            chunk: Json = orjson.loads(data)
        except ValueError:
            chunk = _loosely_parsed(data)
        if chunk.get("error") or chunk.get("object") == "error":
            raise ErrorReply.in_stream(chunk, self.response.headers)
        return self._as_chunk(chunk) if self._as_chunk else chunk

    def _decode_whole(self) -> list[Event]:
        # It is passed on as an error, unless it turns out to be a completion.
        reply = ErrorReply(self.response.status_code, bytes(self._unread), self.response.headers)
        chunk = self._as_chunk(reply.body) if self._as_chunk else reply.body
        if not self.response.is_success or not chunk.get("choices"):
            return self.end(reply)
        try:
            events = self._read(chunk)
        except BrokenStream as error:
            return self.end(error)
        self.reader.finish_reason = self.reader.finish_reason or "stop"
        return events + self.end()

    def _read(self, chunk: Json) -> list[Event]:
        # Raised with no context: LiteLLM blames the client for any error that has an AttributeError behind it.
        with suppress(AttributeError, LookupError, TypeError):
            if "prompt_progress" in chunk:  # the guard asked for it, so it goes no further
                self.on_progress(Progress.of(chunk.pop("prompt_progress")))
                if _says_nothing(chunk):
                    return []
            return self.reader.read(chunk)
        raise BrokenStream("the server sent a chunk that is not in the form of a chat completion")


def _says_nothing(chunk: Json) -> bool:
    """Whether it has no output and no finish reason. llama.cpp gives the role again with the first token."""
    for choice in chunk.get("choices") or ():
        delta = choice.get("delta") or {}
        if choice.get("finish_reason") or any(value for name, value in delta.items() if name != "role"):
            return False
    return True


def _loosely_parsed(data: str) -> Json:
    """Servers also write what strict JSON lacks: `-Infinity` for a logprob, or half of a surrogate pair."""
    try:
        return dict(json.loads(data))
    except (ValueError, RecursionError):
        raise BrokenStream("the server sent an event that is not a JSON object") from None
