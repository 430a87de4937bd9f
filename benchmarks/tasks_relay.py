"""A relay before llama-server that saves each generation, and plays it back when the same is asked again.

A client may act on a stream: end its thought in place, or hang up. Both are saved with it, and a replay waits for them.
If the client now acts otherwise, the generation is forgotten and its conversation marked stale, to be run again.
"""

import asyncio
import hashlib
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web

from litellm_guards.rules import Json
from rig.fakes.host import CHAT, Host, error, event, event_stream

CONTROL = f"{CHAT}/control"
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}, "timings_per_token": True}
_NOT_IN_KEY = {*_STREAMED, "model", "id_slot", "cache_prompt"}

Send = Callable[[Json], Awaitable[None]]


def key(body: Json) -> str:
    """Leaves out what can't change the generation, such as the ids of calls, which are new in each run."""
    # The guard adds slack to its limit once it has seen a thought end in place, and when that is turns on timing.
    left_out = _NOT_IN_KEY | ({"max_tokens", "max_completion_tokens"} if body.get("reasoning_control") else set())
    kept = {name: value for name, value in body.items() if name not in left_out}
    kept["messages"] = [
        message | {"tool_call_id": None, "tool_calls": [call["function"] for call in message.get("tool_calls") or ()]}
        for message in body["messages"]
    ]
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()


@dataclass
class Generation:
    chunks: list[Json] = field(default_factory=list)
    thought_ended_at: int | None = None
    """How many chunks had been sent when the client asked to end the thought."""
    is_whole: bool = False

    @property
    def tokens(self) -> int:
        return max((chunk.get("timings", {}).get("predicted_n", 0) for chunk in self.chunks), default=0)

    def reply(self) -> Json:
        """As the server would have sent it, had it not streamed."""
        message: Json = {"role": "assistant", "content": ""}
        calls: dict[int, Json] = {}
        reply, reason = {}, None
        for chunk in self.chunks:
            if "error" in chunk:
                return chunk
            reply |= chunk
            for choice in chunk["choices"]:
                delta, reason = choice["delta"], choice.get("finish_reason") or reason
                for part in ("reasoning_content", "content"):
                    if delta.get(part):
                        message[part] = message.get(part, "") + delta[part]
                for piece in delta.get("tool_calls", ()):
                    empty = {"id": piece.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
                    for part, text in piece["function"].items():
                        calls.setdefault(piece["index"], empty)["function"][part] += text
        message |= {"tool_calls": list(calls.values())} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return reply | {"object": "chat.completion", "choices": [choice]}


@dataclass
class Conversation:
    generations: list[tuple[Json, Generation]] = field(default_factory=list)
    """Each with its request."""
    is_stale: bool = False


@dataclass
class _Replay:
    path: Path
    conversation: Conversation
    expects_control: bool
    controlled: asyncio.Event = field(default_factory=asyncio.Event)

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self.conversation.is_stale = True


class Relay(Host):
    """Tells conversations apart by `id_slot`, which every proxy passes on."""

    def __init__(
        self, server_url: str, folder: Path, slot: Callable[[Json], Awaitable[int]], patience: float = 30
    ) -> None:
        """`slot` readies a slot of the server for a request. `patience` is how many seconds a replay waits."""
        self.conversations: defaultdict[int, Conversation] = defaultdict(Conversation)
        self._server_url, self._folder, self._slot, self._patience = server_url, folder, slot, patience
        self._streams: dict[str, Generation | _Replay] = {}
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == CHAT:
            return await self._chat(request, await request.json())
        if request.path == CONTROL:
            match stream := self._streams.get((await request.json())["id"]):
                case Generation():
                    stream.thought_ended_at = len(stream.chunks)
                case _Replay():
                    stream.controlled.set()
                    if not stream.expects_control:
                        stream.forget()
                    return web.json_response({"success": True})
        url, content = self._server_url + request.path_qs, await request.read()
        async with _session() as http, http.request(request.method, url, data=content or None) as reply:
            return await _copy(reply)

    async def _chat(self, request: web.Request, body: Json) -> web.StreamResponse:
        conversation, path = self.conversations[body["id_slot"]], self._folder / f"{key(body)}.json"
        if conversation.is_stale:
            return error(503, "this conversation has to be run again")
        stream: web.StreamResponse | None = None

        async def send(chunk: Json) -> None:
            nonlocal stream
            if body.get("stream"):
                stream = await event_stream(request) if stream is None else stream
                await stream.write(event(chunk))

        generation = Generation(**json.loads(path.read_text())) if path.exists() else Generation()
        conversation.generations.append((body, generation))
        with suppress(ConnectionResetError):  # the client hung up
            if generation.chunks:
                await self._replay(generation, path, conversation, send)
            elif (refusal := await self._generate(body, generation, path, send)) is not None:
                return refusal
            if stream is not None:
                await stream.write_eof(b"data: [DONE]\n\n")
        if stream is not None:
            return stream
        reply = generation.reply()
        return web.json_response(reply, status=500 if "error" in reply else 200)

    async def _generate(self, body: Json, generation: Generation, path: Path, send: Send) -> web.Response | None:
        """Always streamed, so that a generation that fails is counted too. Returns the server's refusal, if any."""
        sent = body | _STREAMED | {"id_slot": await self._slot(body)}
        try:
            async with _session() as http, http.post(self._server_url + CHAT, json=sent) as reply:
                if not reply.ok:
                    return await _copy(reply)
                async for line in reply.content:
                    if line.startswith(b"data: {"):
                        generation.chunks.append(chunk := json.loads(line[6:]))
                        self._streams[chunk.get("id")] = generation
                        generation.is_whole |= "error" in chunk or "usage" in chunk
                        await send(chunk)
        finally:
            # Part of a generation is of use only to a client that streams.
            if generation.is_whole or (generation.chunks and body.get("stream")):
                path.with_suffix(".partial").write_text(json.dumps(asdict(generation)))
                path.with_suffix(".partial").replace(path)
        return None

    async def _replay(self, generation: Generation, path: Path, conversation: Conversation, send: Send) -> None:
        replay = _Replay(path, conversation, expects_control=generation.thought_ended_at is not None)
        self._streams[generation.chunks[0].get("id")] = replay
        try:
            for sent, chunk in enumerate(generation.chunks):
                if sent == generation.thought_ended_at:
                    await asyncio.wait_for(replay.controlled.wait(), self._patience)
                await send(chunk)
            if not generation.is_whole:
                await asyncio.wait_for(asyncio.Future(), self._patience)  # hanging up cancels this
        except TimeoutError:
            replay.forget()


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), headers={"content-type": "application/json"})


async def _copy(reply: aiohttp.ClientResponse) -> web.Response:
    return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)
