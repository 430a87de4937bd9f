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

from litellm_guards.telemetry.record import Api
from litellm_guards.wire import heartbeats
from litellm_guards.wire.errors import ErrorReply
from litellm_guards.wire.heartbeats import Heartbeats
from litellm_guards.wire.waiting import Waiting

HEARTBEAT_SECONDS = 1.0
LONGEST_SILENCE_SECONDS = 15.0
"""Until then, an error still has its own status, and a reply all of LiteLLM's headers."""
_LEAD_SECONDS = 0.25  # so that a busy worker is still in time
_APIS = {"/chat/completions": Api.CHAT, "/v1/messages": Api.MESSAGES, "/responses": Api.RESPONSES}
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

_current: ContextVar["ClientConnection | None"] = ContextVar("guards_connection", default=None)


class KeptRequest(Protocol):
    waiting: Waiting

    @property
    def early_headers(self) -> dict[str, str] | None:
        """For a stream that we open. None while the request is with a model that is not ours to guard."""

    @property
    def is_holding(self) -> bool: ...

    def response_id(self) -> str: ...


def keep_clients_waiting(app: FastAPI) -> None:
    """Inside LiteLLM's middleware, so that a stream which we open gets its CORS headers."""
    app.router.middleware_stack = partial(_serve, app.router.middleware_stack)


async def _serve(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    path = scope["path"].rstrip("/") if scope.get("method") == "POST" else ""
    if (api := next((api for end, api in _APIS.items() if path.endswith(end)), None)) is None:
        return await app(scope, receive, send)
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


class ClientConnection:
    """Stands between LiteLLM and one client, and is the only sender of heartbeats. The hooks call `keep`."""

    def __init__(self, api: Api, receive: Receive, send: Send) -> None:
        self.is_open = True
        self.at_close: list[Callable[[], None]] = []
        self._api, self._receive, self._send = api, receive, send
        self._last_event = time.monotonic()
        self._heartbeats: Heartbeats | None = None
        self._keeper: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._status: int | None = None  # LiteLLM's
        self._has_started = self._is_early = self._is_over = False
        self._late_error: bytearray | None = None

    @staticmethod
    def current() -> "ClientConnection | None":
        """None where LiteLLM makes a call of its own, or one that outlives its request."""
        connection = _current.get()
        return connection if connection and connection.is_open else None

    def keep(self, request: KeptRequest, model: str) -> None:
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
        if message["type"] == "http.response.start":
            return await self._start(message)
        if self._heartbeats is None or message["type"] != "http.response.body":
            return await self._send(message)
        body, is_last = message.get("body", b""), not message.get("more_body")
        if self._late_error is not None:
            self._late_error += body
            return await self.fail(self._status or 500, bytes(self._late_error)) if is_last else None
        if heartbeats.is_counted(events := self._heartbeats.relay(body)):
            self._last_event = time.monotonic()
        if is_last:
            self._stop()
        return await self._send({**message, "body": events + self._heartbeats.rest() if is_last else events})

    async def fail(self, status: int, content: bytes) -> None:
        """End a stream that we opened with the error that would have been its response."""
        if self._heartbeats and self._is_early and not self._is_over:
            self._stop()
            reply = ErrorReply(status, content, httpx.Headers())
            error = reply.body.get("error")
            error = error if isinstance(error, dict) else {"message": reply.text, "code": str(status)}
            await self._send({"type": "http.response.body", "body": self._heartbeats.failure(status, error)})

    async def _start(self, message: Message) -> None:
        self._status = message["status"]
        is_stream = b"text/event-stream" in dict(message.get("headers", ())).get(b"content-type", b"")
        if self._is_early:
            self._late_error = None if is_stream else bytearray()
            return
        self._has_started = True
        if not is_stream:
            self._heartbeats = None
        await self._send(message)

    def _stop(self) -> None:
        self._is_over = True
        if self._keeper:
            self._keeper.cancel()

    def _start_keeper(self, request: KeptRequest) -> None:
        self._keeper = asyncio.create_task(self._keep(request))

    async def _keep(self, request: KeptRequest) -> None:
        with suppress(OSError):  # how some servers say that the client has left
            while self._heartbeats:
                # While a call is held back, a client that would have seen it grow gets events as often.
                is_holding = self._has_started and request.is_holding
                silence = HEARTBEAT_SECONDS if is_holding else LONGEST_SILENCE_SECONDS - _LEAD_SECONDS
                if (left := self._last_event + silence - time.monotonic()) <= 0:
                    await self._beat(request, self._heartbeats)
                if await self._client_leaves(min(left, HEARTBEAT_SECONDS) if left > 0 else HEARTBEAT_SECONDS):
                    break
            else:
                return
        request.waiting.leave()

    async def _beat(self, request: KeptRequest, beats: Heartbeats) -> None:
        if (own := request.early_headers) is None and not self._is_early:
            return
        if not self._has_started:
            self._has_started = self._is_early = True
            headers = httpx.Headers(_STREAM_HEADERS | (own or {})).raw
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self._last_event = time.monotonic()
        await self._send({"type": "http.response.body", "body": beats.beat(), "more_body": True})

    async def _client_leaves(self, seconds: float) -> bool:
        """Once LiteLLM has begun its response, it listens for that itself."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._status is None:
                    if (await self._receive())["type"] == "http.disconnect":
                        return True
                await asyncio.Event().wait()
        return False
