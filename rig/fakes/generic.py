"""An OpenAI-compatible server that tells nothing of its window, and plays a script."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from aiohttp import web

from rig.fakes.host import CHAT, Host, error, event, event_stream, until
from rig.fakes.script import Drop, Finish, Pause, Raw, Step, Until, say, think

Json = dict[str, Any]
Script = Iterable[Step] | Callable[[Json], Iterable[Step]]
HEALTHY = [*think("Let me see."), *say("It is done."), Finish()]


class FakeServer(Host):
    """A token is a word. The limit is obeyed unless `obeys_limit` is turned off."""

    owner = "someone"

    def __init__(self, script: Script = HEALTHY, *, window: int = 32768, **host: Any) -> None:
        self.script = script
        self.window = window
        self.obeys_limit = True
        self.tokens_made = 0
        super().__init__(**host)

    def listing(self) -> Json:
        return {"id": "model", "object": "model", "owned_by": self.owner}

    def count(self, body: Json) -> int:
        return len(json.dumps([body["messages"], body.get("tools")]).split())

    def limit(self, body: Json) -> int | None:
        return body.get("max_completion_tokens") or body.get("max_tokens")

    def refusal(self, body: Json) -> web.Response | None:
        return None

    def running_count(self, body: Json, usage: Json) -> Json:
        return {}

    async def other_route(self, path: str, body: Json) -> web.Response:
        return error(404, "no such route")

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": [self.listing()]})
        body = await request.json() if request.body_exists else {}
        if request.path != CHAT:
            return await self.other_route(request.path, body)
        refusal = self.refusal(body)
        if refusal is not None:
            return refusal
        return await self.play(request, body)

    async def play(self, request: web.Request, body: Json) -> web.StreamResponse:
        if body.get("stream"):
            return await self._stream(request, body)
        return await self._whole(body)

    async def _play(self, body: Json) -> AsyncIterator[tuple[Step, Json]]:
        """Each step that is no wait, with the usage so far."""
        prompt = self.count(body)
        output = 0
        steps = self.script(body) if callable(self.script) else self.script
        for step in steps:
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                continue
            if isinstance(step, Until):
                await until(step.condition)
                continue
            if isinstance(step, dict) and self.obeys_limit and output == self.limit(body):
                step = Finish("length")
            if isinstance(step, dict):
                output += 1
                self.tokens_made += 1
            yield step, {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
            if isinstance(step, Finish):
                return

    async def _stream(self, request: web.Request, body: Json) -> web.StreamResponse:
        envelope = {
            "id": f"chatcmpl-{len(self.received)}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": body["model"],
        }

        def chunk(delta: Json, reason: str | None = None) -> Json:
            return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        response = await event_stream(request)
        await response.write(event(chunk({"role": "assistant", "content": ""})))
        async for step, usage in self._play(body):
            match step:
                case dict():
                    await response.write(event(chunk(step) | self.running_count(body, usage)))
                case Raw(content):
                    await response.write(content)
                case Drop() if request.transport:
                    request.transport.close()
                case Finish(reason):
                    wants_usage = (body.get("stream_options") or {}).get("include_usage")
                    last = event(envelope | {"choices": [], "usage": usage}) if wants_usage else b""
                    await response.write_eof(event(chunk({}, reason)) + last + b"data: [DONE]\n\n")
        return response

    async def _whole(self, body: Json) -> web.Response:
        message: Json = {"role": "assistant", "content": None}
        async for step, usage in self._play(body):
            if isinstance(step, Finish):
                choice = {"index": 0, "message": message, "finish_reason": step.reason}
                envelope = {"id": "chatcmpl-0", "object": "chat.completion", "created": 1, "model": body["model"]}
                return web.json_response(envelope | {"choices": [choice], "usage": usage})
            if isinstance(step, dict):
                _add_delta(message, step)
        return error(500, "the script has no finish")


def _add_delta(message: Json, delta: Json) -> None:
    for field, value in delta.items():
        if field != "tool_calls":
            message[field] = (message.get(field) or "") + value
            continue
        fragment = value[0]
        if "id" in fragment:  # a new call
            message.setdefault("tool_calls", []).append(fragment | {"function": dict(fragment["function"])})
        else:
            message["tool_calls"][-1]["function"]["arguments"] += fragment["function"]["arguments"]
