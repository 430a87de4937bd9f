"""Server-sent events: reads those of the server, and writes those for LiteLLM."""

import codecs
import json

from litellm_guards.rules import Json
from litellm_guards.runtime.wire.errors import BrokenStream

DONE = b"data: [DONE]\n\n"
LARGEST_EVENT_BYTES = 16 * 1024 * 1024

# ASCII only: LiteLLM splits lines at U+2028 and its like.
_dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode


def encode(chunks: list[Json]) -> bytes:
    events = "".join(f"data: {_dumps(chunk)}\n\n" for chunk in chunks)
    # On hosted_vllm/, LiteLLM ends the turn at any line that holds "[DONE]", inside the model's text too.
    return events.replace("[DONE]", "\\u005bDONE]").encode()


class EventDecoder:
    """Turns bytes into the data of each event, however the bytes are split. Each `Reply` has one."""

    def __init__(self) -> None:
        self._line = bytearray()  # the line that has not ended yet
        self._data = bytearray()  # the data of the event that has not ended yet
        self._after_return = False

    def feed(self, piece: bytes) -> list[str]:
        """Return the data of each event that these bytes complete."""
        if not piece:
            return []
        if not (self._line or self._data or self._after_return):
            plain = _plain_events(piece)
            if plain:
                return plain

        if self._after_return:  # the two halves of a CRLF are one line end
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")

        events: list[str] = []
        for part in piece.splitlines(keepends=True):
            self._line += part
            if len(self._line) + len(self._data) > LARGEST_EVENT_BYTES:
                raise BrokenStream(f"the server sent an event of over {LARGEST_EVENT_BYTES} bytes, the guard's limit")
            if part.endswith((b"\n", b"\r")):
                self._end_line(events)
        return events

    def end(self) -> list[str]:
        """The last event of a server that closes without the blank line after it."""
        return self.feed(b"\n\n\n")

    def _end_line(self, events: list[str]) -> None:
        line = self._line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
        self._line.clear()
        if line.startswith(b"data:"):
            self._data += line.removeprefix(b"data:").removeprefix(b" ") + b"\n"
        elif line.startswith(b"{"):  # llama-swap's error, once its loading text has begun the stream
            self._data += line + b"\n"
        elif not line and self._data:
            events.append(self._data.removesuffix(b"\n").decode(errors="replace"))
            self._data.clear()


def _plain_events(piece: bytes) -> list[str] | None:
    """The quick way, for what nearly every read is: whole events of one line each. None for anything else."""
    if not (piece.startswith(b"data: ") and piece.endswith(b"\n\n")):
        return None
    if b"\r" in piece or len(piece) > LARGEST_EVENT_BYTES:
        return None
    text = piece.removeprefix(b"data: ").removesuffix(b"\n\n").decode(errors="replace")
    events = text.split("\n\ndata: ")
    if piece.count(b"\n") != 2 * len(events):  # some event has a second line
        return None
    return events
