"""Ollama as a backend: its window, its chat route, and how it carries a thought on."""

import asyncio
import json
import time
from dataclasses import dataclass, replace

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.request import client_limit, whole_number
from litellm_guards.rules.traits import Traits
from litellm_guards.rules.wording import ACT_NOW
from litellm_guards.servers.continuation import likely_family, with_reply
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.ollama import request
from litellm_guards.servers.ollama.chat_reply import translated
from litellm_guards.servers.ollama.models import (
    Modelfile,
    full_name,
    ignores_truncate,
    is_cloud_name,
    namespace,
    running,
)
from litellm_guards.servers.quirks import Quirks
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import NoAnswer, Server, positive_int
from litellm_guards.servers.upstream import Upstream

# Without the first it drops old messages to make a prompt fit, and without the second to make room for the output.
_KEEP_THE_CONVERSATION = {"truncate": False, "shift": False}
_NOT_THIS_WAY = (400, 401, 403, 404, 405)  # a gateway in front of it may pass on /v1 alone


@dataclass(frozen=True)
class _Continuation:
    """Rides in a request under `_CONTINUATION`. No client can forge one, as JSON has no such type."""

    thinks: bool = True
    prompt: str | None = None
    """The rendered prompt, to be sent in place of the messages."""


_CONTINUATION = "continuation"


class Ollama(Backend):
    name = "ollama"
    overflows = Wordings(
        r"the input length exceeds the context length",
        r"the prompt is longer than the context length",
        r"input length \({prompt} tokens\) exceeds the model's maximum context length \({window} tokens\)",
    )
    traits = Traits(
        is_known=True,
        can_render=True,
        can_carry_on=True,
        needs_limit=True,
        fails_on_bad_calls=True,
        holds_to_schema=True,
        empty_content="",
    )
    cache_cure = "Raise OLLAMA_KEEP_ALIVE, and OLLAMA_NUM_PARALLEL to the number of running conversations"
    _stream_options = ("include_usage", "continuous_usage_stats")
    _usual_form = -1  # asking again is right on any template
    _is_ollama_chat = False
    """Whether the deployment has one of LiteLLM's own prefixes for Ollama, and not one for OpenAI's API."""

    def __init__(self) -> None:
        self._modelfile = Modelfile()
        self._digest: object = None  # of the model that was running when the Modelfile was read
        self._has_sent = False

    @classmethod
    def lists(cls, models: list[Json]) -> bool:
        """Its `owned_by` is each name's namespace. Docker Model Runner's is always `docker`, and LocalAI has none."""
        owners = [entry.get("owned_by") for entry in models]
        is_its_own = owners == [namespace(entry.get("id")) for entry in models]
        return is_its_own and all(owners) and any(owner != "docker" for owner in owners)

    @classmethod
    async def is_at(cls, server: Server) -> bool:
        await running(server)
        return True

    @classmethod
    async def is_hosted(cls, server: Server, models: list[Json]) -> bool:
        return is_cloud_name(server.model) or (await Modelfile.of(server, server.model)).is_remote

    async def window(self, server: Server, models: list[Json]) -> int | None:
        loaded = await running(server)
        runner = _entry_named(server.model, loaded)
        if runner is None or runner.get("digest") != self._digest:
            await self._read_modelfile(server, runner)
        if runner is None:
            runner = await self._shared_runner(server, loaded)

        window = positive_int(runner, "context_length")
        asked = whole_number(server.params.get("num_ctx")) if self._is_ollama_chat else None
        if window and asked:  # another client may have loaded it, and our next request loads it again
            return min(asked, self._modelfile.trained_window or window)
        return window

    async def _read_modelfile(self, server: Server, runner: Json | None) -> None:
        self._modelfile = await Modelfile.of(server, server.model)
        self._digest = runner.get("digest") if runner else None
        if runner and await ignores_truncate(server):
            self.traits = replace(self.traits, truncates=True)

    async def _shared_runner(self, server: Server, loaded: list[Json]) -> Json | None:
        for other in loaded:
            if self._modelfile.runs_as(await Modelfile.of(server, str(other.get("name")))):
                return other
        return None

    async def prompt_end(self, server: Server, body: Json) -> str:
        """This would load the model, so it is asked only in a turn, and with that turn's own options."""
        try:
            native = self._native(body, limit=1) | {"model": server.model, "stream": False, "_debug_render_only": True}
        except request.MALFORMED:
            raise NoAnswer("the request is not one that Ollama takes", 400) from None
        if not self._has_sent:  # in observe mode. Newer releases load a model again for another `shift`.
            del native["shift"]
        shown = (await server.post("/api/chat", native)).get("_debug_info")
        prompt = shown.get("rendered_template") if isinstance(shown, dict) else None
        if not isinstance(prompt, str):
            raise NoAnswer("its reply has no prompt", 200)
        return prompt

    async def send(self, upstream: Upstream, body: Json, quirks: Quirks) -> httpx.Response:
        try:
            native = self._native(body, self._limit(upstream, body))
        except request.MALFORMED:  # its own words for what is wrong are better than ours
            return await self._send_to_v1(upstream, body, quirks)
        if self._needs_logprobs(native, body) and not quirks.refuses_logprobs:
            response = await self._send_with_logprobs(upstream, native, body, quirks)
        else:
            response = await self._send_native(upstream, native, body)
        if not self._is_ollama_chat and _is_refused(response, _NOT_THIS_WAY):
            return await self._send_to_v1(upstream, body, quirks)
        return response

    def _needs_logprobs(self, native: Json, body: Json) -> bool:
        """Ollama sends nothing else while the model writes a call, so only logprobs tell a long call from a stall."""
        if not native.get("tools") or native.get("logprobs"):
            return False
        if self._modelfile.runs_on_mlx:  # there they would turn speculative decoding off
            return False
        stream_options = body.get("stream_options") or {}
        return bool(stream_options.get("continuous_usage_stats"))

    async def _send_with_logprobs(self, upstream: Upstream, native: Json, body: Json, quirks: Quirks) -> httpx.Response:
        response = await self._send_native(upstream, native | {"logprobs": True}, body)
        if not _is_refused(response, (400, 500, 501)):
            return response
        # From 0.30, a model that runs on its GGUF's own template takes no logprobs beside tools.
        response = await self._send_native(upstream, native, body)
        if response.is_success:
            quirks.refuses_logprobs = True
        return response

    async def _send_native(self, upstream: Upstream, native: Json, body: Json) -> httpx.Response:
        outgoing = upstream.with_body(native, {})
        root = outgoing.url.path.removesuffix("/chat/completions").removesuffix("/v1")
        route = "/api/generate" if "raw" in native else "/api/chat"
        outgoing.url = outgoing.url.copy_with(path=root + route)
        self._has_sent = True
        return await translated(await upstream.send(outgoing), body, splits_thought=self._is_ollama_chat)

    async def _send_to_v1(self, upstream: Upstream, body: Json, quirks: Quirks) -> httpx.Response:
        if isinstance(body.get(_CONTINUATION), _Continuation):
            body = {key: value for key, value in body.items() if key != _CONTINUATION} | {"reasoning_effort": "none"}
        response = await super().send(upstream, body, quirks)
        if response.is_success:
            quirks.truncates = True  # that route has no way to forbid it
        return response

    def _limit(self, upstream: Upstream, body: Json) -> int | None:
        """Any limit lifts the Modelfile's cap, which only the client's own may do."""
        limit = client_limit(body)
        cap = self._modelfile.num_predict
        if not (limit and cap):
            return limit
        if client_limit(json.loads(upstream.request.content)):
            return limit
        return min(limit, cap)

    def _translate(self, body: Json) -> Json:
        if self._is_ollama_chat:
            return request.as_litellm_would(body)
        return request.as_v1_would(body)

    def _native(self, body: Json, limit: int | None) -> Json:
        native: Json = self._translate(body) | {"model": body.get("model"), "stream": bool(body.get("stream"))}
        if limit is not None:
            native["options"] = native.get("options", {}) | {"num_predict": limit}
        continued = body.get(_CONTINUATION)
        if isinstance(continued, _Continuation):
            if not continued.thinks:
                native["think"] = False
            if continued.prompt is not None:
                native = _as_bare_prompt(native, continued.prompt)
        return native | _KEEP_THE_CONVERSATION

    def without_thinking(self, body: Json) -> Json:
        return body | {"reasoning_effort": "none"}

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        steered = with_reply(body, content=thought)
        steered["messages"].append({"role": "user", "content": ACT_NOW})
        return [
            # With no content, its parser would take what follows for more of the thought.
            with_reply(body, content="\n\n", reasoning=thought, reasoning_content=thought),
            with_reply(body, content=likely_family(prompt).closed(thought, is_open=False)),
            steered | {_CONTINUATION: _Continuation(thinks=False)},
        ]

    async def _passes(self, server: Server, continued: Json, prompt: str, render: str) -> bool:
        if isinstance(continued.get(_CONTINUATION), _Continuation):
            return True
        has_two_gaps = render.endswith("\n" * 3)  # a template's own, and the first form's content
        return not has_two_gaps and await super()._passes(server, continued, prompt, render)

    async def carried_on(self, server: Server, body: Json, thought: str, seconds: float, quirks: Quirks) -> Json:
        started = time.monotonic()
        continued = await super().carried_on(server, body, thought, seconds, quirks)
        if body.get("tools") or not self._has_format(body):
            return continued
        # /api/chat applies a format only after a thought that it has seen, so this one goes as a bare prompt.
        try:
            async with asyncio.timeout(started + seconds - time.monotonic()):
                return continued | {_CONTINUATION: _Continuation(prompt=await self.prompt_end(server, continued))}
        except TimeoutError:
            raise NoAnswer("it did not render in time the prompt that a format needs") from None

    def _has_format(self, body: Json) -> bool:
        try:
            return bool(self._translate(body).get("format"))
        except request.MALFORMED:  # it went to /v1
            return False

    async def why_not_carried_on(self, server: Server) -> str | None:
        """A render would load the model, or change its window or the time that it stays. So none is asked for."""
        return None


class OllamaChat(Ollama):
    """Under LiteLLM's own prefix for it, whose `api_base` is the server's root."""

    prefix = "ollama_chat"
    default_base = "http://localhost:11434"  # LiteLLM's, with no `api_base` and no `OLLAMA_API_BASE`
    reads_params = ("num_ctx",)
    _is_ollama_chat = True

    @staticmethod
    def openai_base(api_base: str) -> str:
        return api_base.rstrip("/").removesuffix("/api/chat").removesuffix("/api/generate") + "/v1"


class OllamaGenerate(OllamaChat):
    """Under the prefix for `/api/generate`, where LiteLLM makes one text of a chat. Ours goes to `/api/chat`."""

    prefix = "ollama"

    async def send(self, upstream: Upstream, body: Json, quirks: Quirks) -> httpx.Response:
        """LiteLLM describes the tools in its text, so this prefix serves a model whose template has none too."""
        response = await super().send(upstream, body, quirks)
        if response.status_code != 400 or b"does not support tools" not in await response.aread():
            return response
        # No probe has shown that yet, or this release doesn't list what a model can do.
        try:
            native = request.with_tools_as_text(self._native(body, self._limit(upstream, body)))
        except request.MALFORMED:
            return response
        return await self._send_native(upstream, native, body)

    def _translate(self, body: Json) -> Json:
        native = super()._translate(body)
        if self._modelfile.lacks_tools:
            return request.with_tools_as_text(native)
        return native


def _entry_named(model: str, loaded: list[Json]) -> Json | None:
    for entry in loaded:
        if full_name(entry.get("name")) == full_name(model):
            return entry
    return None


def _as_bare_prompt(native: Json, prompt: str) -> Json:
    """The request for `/api/generate`, with a rendered prompt in place of its messages."""
    images = []
    for message in native["messages"]:
        images += message.get("images", [])
    rest = {name: value for name, value in native.items() if name != "messages"}
    return rest | {"raw": True, "prompt": prompt, "images": images, "think": False}


def _is_refused(response: httpx.Response, statuses: tuple[int, ...]) -> bool:
    """Whether another form of the request may pass. None may where the refusal could be about the window."""
    return response.status_code in statuses and b"context" not in response.content
