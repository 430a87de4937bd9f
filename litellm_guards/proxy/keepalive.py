"""Keeps a streaming client waiting. It sits above LiteLLM, which can so still retry or fall back until a first token.

Nothing is changed for a request until the guard has taken it up.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Protocol

import httpx
from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from litellm_guards.runtime.wire import heartbeats
from litellm_guards.runtime.wire.errors import ErrorReply
from litellm_guards.runtime.wire.heartbeats import Heartbeats
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.telemetry.record import Api

HEARTBEAT_SECONDS = 1.0
LONGEST_SILENCE_SECONDS = 15.0
"""Until then, an error still has its own status, and a reply all of LiteLLM's headers."""
_LEAD_SECONDS = 0.25  # so that a busy worker is still in time
_APIS = {"/chat/completions": Api.CHAT, "/v1/messages": Api.MESSAGES, "/responses": Api.RESPONSES}
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

_current: ContextVar["ClientConnection | None"] = ContextVar("guards_connection", default=None)


class KeptRequest(Protocol):
    """What a `ClientConnection` needs to know of the request that it keeps waiting."""

    waiting: Waiting

    @property
    def early_headers(self) -> dict[str, str] | None:
        """For a stream that we open. None while the request is with a model that is not ours to guard."""

    @property
    def is_holding(self) -> bool:
        """Whether the model is writing something that the guard holds back."""

    def response_id(self) -> str: ...


def keep_clients_waiting(app: FastAPI) -> None:
    """Inside LiteLLM's middleware, so that a stream which we open gets its CORS headers."""
    app.router.middleware_stack = partial(_serve, app.router.middleware_stack)


async def _serve(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    api = _api_of(scope)
    if api is None:
        await app(scope, receive, send)
        return
    connection = ClientConnection(api, receive, send)
    token = _current.set(connection)
    try:
        await app(scope, receive, connection.send)
    except Exception:
        await connection.fail(500, b"Internal server error")
        raise
    finally:
        _current.reset(token)
        connection.close()


def _api_of(scope: Scope) -> Api | None:
    if scope.get("method") != "POST":
        return None
    path = scope["path"].rstrip("/")
    for ending, api in _APIS.items():
        if path.endswith(ending):
            return api
    return None


class ClientConnection:
    """Stands between LiteLLM and one client, and is the only sender of heartbeats. The hooks call `keep`."""

    def __init__(self, api: Api, receive: Receive, send: Send) -> None:
        self.is_open = True
        self.at_close: list[Callable[[], None]] = []
        self._api = api
        self._receive = receive
        self._send = send
        self._last_event = time.monotonic()
        self._heartbeats: Heartbeats | None = None  # None for a response that passes as it is
        self._keeper: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._has_started = False  # whether the client has had a status
        self._is_early = False  # whether that status was ours, sent before LiteLLM had one
        self._is_over = False
        self._litellm_status: int | None = None
        self._late_error: bytearray | None = None  # the body of an error that LiteLLM sent after our status

    @staticmethod
    def current() -> "ClientConnection | None":
        """None where LiteLLM makes a call of its own, or one that outlives its request."""
        connection = _current.get()
        if connection and connection.is_open:
            return connection
        return None

    def keep(self, request: KeptRequest, model: str) -> None:
        """Send heartbeats from now on, whenever the stream is silent."""
        if self._heartbeats is None and self.is_open and not self._has_started:
            self._heartbeats = heartbeats.BY_API[self._api](model, request.response_id)
            # A short turn is over before this, and so never pays for a task.
            self._keeper = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._start_keeper, request)

    def close(self) -> None:
        self.is_open = False
        self._stop()
        for callback in self.at_close:
            callback()

    async def send(self, message: Message) -> None:
        """LiteLLM calls this in place of the ASGI server's `send`."""
        if message["type"] == "http.response.start":
            await self._start(message)
        elif self._heartbeats is None or message["type"] != "http.response.body":
            await self._send(message)
        elif self._late_error is not None:
            self._late_error += message.get("body", b"")
            if not message.get("more_body"):
                await self.fail(self._litellm_status or 500, bytes(self._late_error))
        else:
            await self._relay(message, self._heartbeats)

    async def fail(self, status: int, content: bytes) -> None:
        """End a stream that we opened with the error that would have been its response."""
        if self._heartbeats is None or not self._is_early or self._is_over:
            return
        self._stop()
        reply = ErrorReply(status, content, httpx.Headers())
        error = reply.body.get("error")
        if not isinstance(error, dict):
            error = {"message": reply.text, "code": str(status)}
        await self._send({"type": "http.response.body", "body": self._heartbeats.failure(status, error)})

    async def _start(self, message: Message) -> None:
        self._litellm_status = message["status"]
        headers = dict(message.get("headers", ()))
        is_stream = b"text/event-stream" in headers.get(b"content-type", b"")
        if self._is_early:
            if not is_stream:
                self._late_error = bytearray()
            return
        self._has_started = True
        if not is_stream:
            self._heartbeats = None
        await self._send(message)

    async def _relay(self, message: Message, beats: Heartbeats) -> None:
        events = beats.relay(message.get("body", b""))
        if heartbeats.is_counted(events):
            self._last_event = time.monotonic()
        if not message.get("more_body"):
            self._stop()
            events += beats.rest()
        await self._send({**message, "body": events})

    def _stop(self) -> None:
        self._is_over = True
        if self._keeper:
            self._keeper.cancel()

    def _start_keeper(self, request: KeptRequest) -> None:
        self._keeper = asyncio.create_task(self._keep(request))

    async def _keep(self, request: KeptRequest) -> None:
        while self._heartbeats:
            seconds = self._next_beat_at(request) - time.monotonic()
            try:
                if seconds <= 0:
                    await self._beat(request, self._heartbeats)
                    seconds = HEARTBEAT_SECONDS
                has_left = await self._client_leaves(min(seconds, HEARTBEAT_SECONDS))
            except OSError:  # how some ASGI servers say that the client has left
                has_left = True
            if has_left:
                request.waiting.leave()
                return

    def _next_beat_at(self, request: KeptRequest) -> float:
        # While a call is held back, a client that would have seen it grow gets events as often.
        if self._has_started and request.is_holding:
            return self._last_event + HEARTBEAT_SECONDS
        return self._last_event + LONGEST_SILENCE_SECONDS - _LEAD_SECONDS

    async def _beat(self, request: KeptRequest, beats: Heartbeats) -> None:
        own_headers = request.early_headers
        # A model that is not ours to guard gets no heartbeats, unless we opened the stream before it took over.
        if own_headers is None and not self._is_early:
            return
        if not self._has_started:
            self._has_started = True
            self._is_early = True
            headers = httpx.Headers(_STREAM_HEADERS)
            headers.update(own_headers)
            await self._send({"type": "http.response.start", "status": 200, "headers": headers.raw})
        self._last_event = time.monotonic()
        await self._send({"type": "http.response.body", "body": beats.beat(), "more_body": True})

    async def _client_leaves(self, seconds: float) -> bool:
        """Wait that long for the client to leave. Once LiteLLM has begun its response, it listens for that itself."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._litellm_status is None:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        return True
                await asyncio.Event().wait()  # until the time is up
        return False
