"""An HTTP server on loopback, in a thread of this process, that keeps what it was asked."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

from aiohttp import web

T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
CHAT = "/v1/chat/completions"


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict[str, str]
    content: bytes

    @property
    def body(self) -> Any:
        return json.loads(self.content)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _run(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, _loop()).result(30)


class Host:
    def __init__(self, *, key: str | None = None, port: int = 0) -> None:
        self.key = key
        self.received: list[Received] = []
        self.overrides: dict[str, Handler] = {}
        """Handlers that a test puts in front of the server's own, by path."""
        self.open_requests = 0
        self._runner = _run(self._start(port))
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.api_base = f"{self.url}/v1"

    async def handle(self, request: web.Request) -> web.StreamResponse:
        raise NotImplementedError

    @property
    def chats(self) -> list[Any]:
        return [asked.body for asked in self.received if asked.path == CHAT]

    @property
    def paths(self) -> list[str]:
        return [asked.path for asked in self.received]

    async def _start(self, port: int) -> web.AppRunner:
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._receive)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        return runner

    async def _receive(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.append(Received(request.path, headers, await request.read()))
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return error(401, "invalid key")
        self.open_requests += 1
        try:
            return await self.overrides.get(request.path, self.handle)(request)
        finally:
            self.open_requests -= 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _run(self._runner.cleanup())


def error(status: int, message: str, **fields: object) -> web.Response:
    return web.json_response({"error": {"message": message, "code": status, **fields}}, status=status)


def failing(status: int, message: str = "failed on cue", **fields: object) -> Handler:
    async def fail(_: web.Request) -> web.Response:
        return error(status, message, **fields)

    return fail


async def hang(_: web.Request) -> web.Response:
    await asyncio.sleep(120)
    return error(504, "hung on cue")


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(60):
        while not await asyncio.to_thread(condition):  # noqa: ASYNC110, as it may be about another process
            await asyncio.sleep(0.05)


def event(data: object) -> bytes:
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


async def event_stream(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    return response
