"""A model that plays a script, while a real llama-server reads each of its prompts and counts what it had to read.

A scripted GGUF sees only its last token, so it can't play a task. All but the reply comes from the real server.
"""

import re
from collections.abc import AsyncIterator

import aiohttp
import httpx
from aiohttp import web

from rig.fakes.generic import FakeServer, Json, Script
from rig.fakes.host import CHAT
from rig.fakes.script import Step
from rig.llama import LlamaServer


def tokens_read(server: LlamaServer) -> int:
    """The prompt tokens that it has processed since it started. It needs `--metrics`."""
    metrics = httpx.get(f"{server.url}/metrics", trust_env=False).text
    return int(float(re.findall(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.MULTILINE)[0]))


class ScriptedReader(FakeServer):
    def __init__(self, server: LlamaServer, script: Script) -> None:
        self.prompts: list[tuple[Json, Json]] = []
        """Each request that was read, with the real server's `usage`."""
        self._url = server.url
        super().__init__(script)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.json() if request.body_exists else None
        is_chat = request.path == CHAT
        asked = body
        if is_chat:
            asked = body | {"n_predict": 1, "stream": False, "stream_options": None}
        async with aiohttp.request(request.method, self._url + request.path_qs, json=asked) as reply:
            content = await reply.read()
            if not (is_chat and reply.ok):
                return web.Response(status=reply.status, body=content, content_type=reply.content_type)
            self.prompts.append((body, (await reply.json())["usage"]))
        return await self.play(request, body)

    def running_count(self, body: Json, usage: Json) -> Json:
        if not body.get("timings_per_token"):
            return {}
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        read = usage["prompt_tokens"] - cached
        return {"timings": {"cache_n": cached, "prompt_n": read, "predicted_n": usage["completion_tokens"]}}

    async def _play(self, body: Json) -> AsyncIterator[tuple[Step, Json]]:
        real = next(usage for asked, usage in reversed(self.prompts) if asked is body)
        async for step, usage in super()._play(body):
            output = usage["completion_tokens"]
            yield step, real | {"completion_tokens": output, "total_tokens": real["prompt_tokens"] + output}
