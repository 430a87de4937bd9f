"""Events that say nothing, but that a client's idle timer counts, in the form of each API.

Comments and `ping` events are not enough: SDKs drop them before a client's timer sees them. Codex ignores a comment,
and Claude Code gives up after about 13 minutes of pings.

A stream that we open gets an opening event of ours, and LiteLLM's own is then left out.
"""

import json
import re
import secrets
import time
from collections.abc import Callable
from itertools import count
from math import inf

import orjson

from litellm_guards.rules import Json
from litellm_guards.runtime.wire.responses_output import StreamedOutput
from litellm_guards.telemetry.record import Api

PINGS_SECONDS = 60.0
"""How long pings alone keep a client of `/v1/messages` waiting."""
_EMPTY_DELTAS = {
    "text": {"type": "text_delta", "text": ""},
    "thinking": {"type": "thinking_delta", "thinking": ""},
    "tool_use": {"type": "input_json_delta", "partial_json": ""},
}
_INDEX = re.compile(rb'(?<="index":) ?\d+')
_END = b"\n\n"
_PINGS = (b":", b"event: ping")


class Heartbeats:
    """Writes the heartbeats of one stream, and fits LiteLLM's events around them.

    `ClientConnection` passes all that LiteLLM sends through `relay`, and calls `beat` after a silence. Each API has a
    subclass.
    """

    error_type: str | None = None
    """The type of the event that this API's clients take for a failure."""

    def __init__(self, model: str, response_id: Callable[[], str]) -> None:
        self._model = model
        self._response_id = response_id
        self._first: Json | None = None  # the first of LiteLLM's events
        self._has_opened = False  # whether a heartbeat came before that event
        self._their_id: object = None  # LiteLLM's id for a stream that we opened
        self._unfinished = b""

    def relay(self, piece: bytes) -> bytes:
        """Take LiteLLM's next bytes, and return whole events, so that a heartbeat never lands inside one."""
        *events, self._unfinished = (self._unfinished + piece).split(_END)
        return b"".join(self._relay_event(event + _END) for event in events)

    def rest(self) -> bytes:
        """What LiteLLM has sent after its last whole event."""
        return self._unfinished

    def beat(self) -> bytes:
        raise NotImplementedError

    def failure(self, status: int, error: Json) -> bytes:
        """The event for an error that came after the status had gone out."""
        raise NotImplementedError

    def _without_opening(self, event: bytes, data: Json) -> bytes:
        """LiteLLM's first event, less what our own opening has said."""
        raise NotImplementedError

    def _fitted(self, event: bytes) -> bytes:
        """One of LiteLLM's events, as it has to be among ours."""
        return event

    def _relay_event(self, event: bytes) -> bytes:
        if not is_counted(event):
            return event

        if self._first is None:
            first = _data_of(event)
            self._first = first
            if self._has_opened:
                # Under `keepalive_seconds`, LiteLLM writes an error in chat's form on each API.
                if isinstance(first.get("error"), dict) and first.get("type") != self.error_type:
                    return self.failure(500, first["error"])
                self._their_id = first.get("response", first).get("id")
                event = self._without_opening(event, first)
                if not event:
                    return b""

        if self._their_id:  # SDKs refuse a stream whose id changes
            event = event.replace(json.dumps(self._their_id).encode(), json.dumps(self._response_id()).encode())
        return self._fitted(event)

    def _open(self) -> bool:
        """Open the stream, unless it is open. Return whether the caller has to write the opening event."""
        if self._has_opened or self._first is not None:
            return False
        self._has_opened = True
        return True

    def _own_id(self) -> Json:
        return {"id": self._response_id()} if self._has_opened else {}


class ChatHeartbeats(Heartbeats):
    """The role must come in the first chunk and in no other. Without it LangChain loses the reply's tool calls, and
    OpenAI's Python SDK joins two of them into "assistantassistant"."""

    def beat(self) -> bytes:
        delta = {"content": ""}
        if self._open():
            delta = {"role": "assistant", "content": ""}
        first = self._first or {}
        chunk = {
            "id": first.get("id", ""),
            "object": "chat.completion.chunk",
            "created": first.get("created", int(time.time())),
            "model": first.get("model", self._model),
            "choices": [{"index": 0, "delta": delta, "finish_reason": None}],
        }
        return _event(chunk | self._own_id())

    def failure(self, status: int, error: Json) -> bytes:
        return _event({"error": error})

    def _without_opening(self, event: bytes, data: Json) -> bytes:
        for choice in data.get("choices") or ():
            delta = choice.get("delta", {})
            if not choice.get("index") and delta.get("role"):
                del delta["role"]
                return _event(data)
        return event


class MessagesHeartbeats(Heartbeats):
    """An empty delta needs a content block. With none open, we send pings for a minute and then open a text block."""

    error_type = "error"

    def __init__(self, model: str, response_id: Callable[[], str]) -> None:
        super().__init__(model, response_id)
        self._open_block: str | None = None  # the type of the content block that is open
        self._is_block_ours = False
        self._blocks = 0  # how many the client has seen start
        self._own_blocks = 0  # LiteLLM's blocks are numbered after these
        self._first_ping_at = inf

    def beat(self) -> bytes:
        if self._open():
            return _typed("message_start", message=self._empty_message())
        if self._open_block in _EMPTY_DELTAS:
            return _typed("content_block_delta", index=self._blocks - 1, delta=_EMPTY_DELTAS[self._open_block])

        now = time.monotonic()
        self._first_ping_at = min(self._first_ping_at, now)
        if self._open_block or now - self._first_ping_at < PINGS_SECONDS:
            return _typed("ping")

        self._open_block = "text"
        self._is_block_ours = True
        self._blocks += 1
        self._own_blocks += 1
        return _typed("content_block_start", index=self._blocks - 1, content_block={"type": "text", "text": ""})

    def failure(self, status: int, error: Json) -> bytes:
        kind = {400: "invalid_request_error", 429: "rate_limit_error"}.get(status, "api_error")
        return _typed("error", error={"type": kind, "message": error.get("message")})

    def _without_opening(self, event: bytes, data: Json) -> bytes:
        return b"" if data.get("type") == "message_start" else event

    def _fitted(self, event: bytes) -> bytes:
        self._first_ping_at = inf
        closing = b""
        if self._is_block_ours:
            closing = _typed("content_block_stop", index=self._blocks - 1)
            self._is_block_ours = False
            self._open_block = None
        if self._own_blocks:
            event = _INDEX.sub(lambda found: b"%d" % (int(found[0]) + self._own_blocks), event)

        data = _data_of(event)
        if data.get("type") == "content_block_start":
            self._open_block = data["content_block"]["type"]
            self._blocks = data["index"] + 1
        elif data.get("type") == "content_block_stop":
            self._open_block = None
        return closing + event

    def _empty_message(self) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }


class ResponsesHeartbeats(Heartbeats):
    """A heartbeat holds the output so far, since OpenAI's JavaScript SDK takes it in place of what it has gathered."""

    error_type = "response.failed"

    def __init__(self, model: str, response_id: Callable[[], str]) -> None:
        super().__init__(model, response_id)
        self._output = StreamedOutput()
        self._numbers = count()

    def beat(self) -> bytes:
        return self._opening() + self._about_response("response.in_progress")

    def failure(self, status: int, error: Json) -> bytes:
        code = str(error.get("code"))
        if not code.isidentifier():  # LiteLLM puts the status there
            code = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(status, "server_error")
        problem = {"code": code, "message": error.get("message")}
        return self._opening() + self._about_response("response.failed", status="failed", error=problem)

    def _without_opening(self, event: bytes, data: Json) -> bytes:
        return b"" if data.get("type") == "response.created" else event

    def _fitted(self, event: bytes) -> bytes:
        data = _data_of(event)
        if "type" not in data:
            return event
        return b"".join(self._numbered(each) for each in self._output.follow(data))

    def _opening(self) -> bytes:
        return self._about_response("response.created") if self._open() else b""

    def _about_response(self, kind: str, **changes: object) -> bytes:
        response = {
            "object": "response",
            "created_at": int(time.time()),
            "model": self._model,
            "status": "in_progress",
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            **(self._first or {}).get("response", {}),
            **self._own_id(),
            "output": self._output.so_far(),
            **changes,
        }
        return self._numbered({"type": kind, "response": response})

    def _numbered(self, data: Json) -> bytes:
        if data["type"] == "response.failed":
            # OpenAI's SDKs raise only for an `error` at the top. Without it, LangChain takes the reply for a whole one.
            data["error"] = data["response"].get("error")
        return f"event: {data['type']}\n".encode() + _event(data | {"sequence_number": next(self._numbers)})


BY_API = {Api.CHAT: ChatHeartbeats, Api.MESSAGES: MessagesHeartbeats, Api.RESPONSES: ResponsesHeartbeats}


def is_counted(events: bytes) -> bool:
    """Whether these restart every client's timer."""
    return bool(events) and not events.startswith(_PINGS)


def _data_of(event: bytes) -> Json:
    try:
        data = orjson.loads(event.partition(b"data:")[2])
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}


def _event(data: Json) -> bytes:
    return b"data: " + json.dumps(data, separators=(",", ":")).encode() + _END


def _typed(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\n".encode() + _event({"type": kind, **fields})
