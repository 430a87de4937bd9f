"""Fronts for a real server: a plain one that shows its traffic, and llama-swap as its source describes it."""

from typing import Any

import aiohttp
from aiohttp import web

from rig.fakes.host import CHAT, Host, error, event, event_stream

LOADING_TEXT = "llama-swap loading model, please wait " * 8


class Relay(Host):
    def __init__(self, target: str, **host: Any) -> None:
        self._target = target
        super().__init__(**host)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        return await self.forward(request, request.path_qs)

    async def forward(
        self, request: web.Request, path: str, response: web.StreamResponse | None = None
    ) -> web.StreamResponse:
        content = await request.read() or None
        headers = {"content-type": request.content_type}
        if "authorization" in request.headers:
            headers["authorization"] = request.headers["authorization"]
        async with aiohttp.request(request.method, self._target + path, data=content, headers=headers) as reply:
            if response is None:
                response = web.StreamResponse(status=reply.status, headers={"content-type": reply.content_type})
                await response.prepare(request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
        return response


class FakeLlamaSwap(Relay):
    """Serves `real-name`, with the alias `model`. A chat, or anything under /upstream, loads it."""

    ready = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/v1/models":
            meta = {"n_ctx": 777, "llamaswap": {"aliases": ["model"]}}
            return web.json_response({"data": [{"id": "real-name", "owned_by": "llama-swap", "meta": meta}]})
        if request.path == "/running":
            return web.json_response({"running": [{"model": "real-name", "state": "ready"}] if self.ready else []})
        if request.path != CHAT and not request.path.startswith("/upstream/real-name/"):
            return error(404, "no such route")
        was_cold = not self.ready
        self.ready = True
        response = None
        if was_cold and request.path == CHAT and (await request.json()).get("stream"):
            response = await event_stream(request)
            for word in LOADING_TEXT.split():
                await response.write(event({"choices": [{"delta": {"reasoning_content": f"{word} "}}]}))
        return await self.forward(request, request.path_qs.removeprefix("/upstream/real-name"), response)
