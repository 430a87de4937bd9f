"""Any OpenAI-compatible server, and the base of the ones that we know more about."""

import asyncio
from typing import ClassVar

import httpx

from litellm_guards.rules import Json, request
from litellm_guards.rules.stream.events import Usage
from litellm_guards.rules.traits import Traits
from litellm_guards.servers import continuation
from litellm_guards.servers.continuation import STAND_IN, NoForm
from litellm_guards.servers.quirks import Quirks
from litellm_guards.servers.refusal import Refusal, Wordings
from litellm_guards.servers.server import NoAnswer, Server, positive_int
from litellm_guards.servers.upstream import Upstream

_SHORT_TIMEOUT_SECONDS = 300


class Backend:
    """How one kind of server is asked for its window, its counts and its replies. A subclass overrides what differs.

    A deployment's `Watcher` picks the class and keeps one instance, which the planner and the `Sender` then call.
    A method that asks the server raises `NoAnswer`. It has no time-out, as its caller holds the deadline.
    """

    name: ClassVar[str] = "generic"
    owner: ClassVar[str | None] = None
    """Its `owned_by` in `/v1/models`."""
    window_at: ClassVar[tuple[str, ...]] = ()
    """The route that gives its live window, and then the keys that lead to it in the reply."""
    reads_params: ClassVar[tuple[str, ...]] = ()
    """The `litellm_params` that it looks for in `Server.params`."""
    overflows = Wordings()
    traits = Traits()
    shows_forbidden_tools: ClassVar[bool] = True
    """Whether the prompt has the tools under `tool_choice: none` too. Without them it is read again from its start."""
    cache_cure: ClassVar[str] = "Check that its prompt cache is on, and has room for all running conversations"
    """What to set where it loses a conversation's prompt."""
    _stream_options: ClassVar[tuple[str, ...]] = ("include_usage",)
    _usual_form = 0
    """Which of `continuations` to send unchecked, where none has passed a check yet."""

    @staticmethod
    def openai_base(api_base: str) -> str:
        """Where its OpenAI routes are, for a deployment with this `api_base`."""
        return api_base

    @classmethod
    def lists(cls, models: list[Json]) -> bool:
        """Whether this is its `/v1/models`. A gateway's may name it among others, so all entries must agree."""
        return {str(entry.get("owned_by")) for entry in models} == {cls.owner}

    @classmethod
    async def is_at(cls, server: Server) -> bool:
        """Make sure, where its listing alone leaves a doubt. A refusal of the question counts as a no."""
        return True

    @classmethod
    async def is_hosted(cls, server: Server, models: list[Json]) -> bool:
        """Whether it only passes this model's requests on to a hosted provider."""
        return False

    @classmethod
    def tells_window(cls) -> bool:
        return bool(cls.window_at) or cls.window is not Backend.window

    async def window(self, server: Server, models: list[Json]) -> int | None:
        """The live window. This never loads or wakes a model."""
        if not self.window_at:
            return None
        route, *keys = self.window_at
        return positive_int(await server.get(route), *keys)

    async def count(self, server: Server, body: Json) -> int | None:
        """The prompt's exact length, by the server's own template and tokenizer."""
        return None

    async def prompt_end(self, server: Server, body: Json) -> str:
        """The last of the rendered prompt, which shows whether the template opens a thought."""
        return ""

    def without_thinking(self, body: Json) -> Json:
        """The request with thinking turned off. Many servers ignore the effort `none`, and leave it to the template."""
        return request.without_thinking(body)

    def streamed(self, body: Json) -> Json:
        """The request as a stream with usage, and with a running count where there is one."""
        options = (body.get("stream_options") or {}) | dict.fromkeys(self._stream_options, True)
        return body | {"stream": True, "stream_options": options}

    async def send(self, upstream: Upstream, body: Json, quirks: Quirks) -> httpx.Response:
        """Send a chat request. The request and the response, whose body is still unread, have OpenAI's shapes."""
        timeout = upstream.read_timeout
        if timeout is not None and timeout < _SHORT_TIMEOUT_SECONDS:
            # Such a time-out is set to fall back when the first token is late, and progress would keep restarting it.
            body = {name: value for name, value in body.items() if name != "return_progress"}
        headers = {} if self.traits.keeps_alive else {"connection": "close"}
        return await upstream.send(upstream.with_body(body, headers))

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None:
        """Read it from a chunk, and remove it there unless the client's own request `asked` for it."""
        return Usage.read(chunk.pop("usage", None))

    def is_notice(self, chunk: Json) -> bool:
        """Whether a chunk is the server's own text, and not the model's."""
        return False

    def ready_to_end_thought(self, body: Json, budget: int, wrap_up: str) -> Json:
        """What to add to a request so that its thought can be ended in place. Nothing where the client sees to that."""
        return {}

    async def end_thought(self, server: Server, completion_id: str) -> bool:
        """Return whether the server says that it will. That is no proof."""
        return False

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        """Each form of request that may take `thought` as finished, best first. `prompt` is the one it followed."""
        return []

    async def carried_on(self, server: Server, body: Json, thought: str, seconds: float, quirks: Quirks) -> Json:
        """The form that renders as it should, or the usual one if no render comes in `seconds`. Raises `NoForm`.

        It is checked for each cut, since no server tells when its template has changed.
        """
        prompt = quirks.last_prompt_end
        try:
            async with asyncio.timeout(seconds):
                prompt = await self.prompt_end(server, body)
                quirks.continuation_form = await self._passing_form(server, body, prompt)
                quirks.last_prompt_end = prompt
        except NoForm:
            raise
        except (NoAnswer, TimeoutError):
            pass
        forms = self.continuations(body, thought, prompt)
        if quirks.continuation_form is None or quirks.continuation_form >= len(forms):
            return forms[self._usual_form]
        return forms[quirks.continuation_form]

    async def why_not_carried_on(self, server: Server) -> str | None:
        """None where a form passes. Raises `NoAnswer` where that can't be seen. Ask only of a model that is loaded."""
        if not self.traits.can_carry_on:
            return "its server has no way to carry a thought on"
        body = continuation.trial_request(server.model)
        try:
            await self._passing_form(server, body, await self.prompt_end(server, body))
        except NoForm as failure:
            return str(failure)
        return None

    async def _passing_form(self, server: Server, body: Json, prompt: str) -> int:
        """The index of the first of `continuations` that the server renders as it should."""
        forms = self.continuations(body, STAND_IN, prompt)
        renders = []
        for index, continued in enumerate(forms):
            try:
                render = await self.prompt_end(server, continued)
            except NoAnswer as failure:
                if failure.status in (400, 500):  # the template refuses this form
                    continue
                raise
            if await self._passes(server, continued, prompt, render):
                return index
            renders.append(render)
        if renders == [prompt] * len(forms):
            raise NoAnswer("it renders every request the same", 200)
        raise NoForm

    async def _passes(self, server: Server, continued: Json, prompt: str, render: str) -> bool:
        return continuation.holds_closed_thought(prompt, render, may_call=bool(continued.get("tools")))

    @classmethod
    def refusal(cls, error: Json) -> Refusal | None:
        """Read an error as this server's overflow."""
        return cls.overflows.read(error)
