"""Forwards a reply's own bytes, and records what the turn would have done with them.

That is for observe mode, and for a request whose reply can't be made from a stream. It never holds a byte up.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

import httpx

from litellm_guards.rules.moves import RenderPrompt
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.events import Broken, Event, Prepared, PromptEnd, Tick
from litellm_guards.rules.stream.reader import Reader
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.thoughts import prompt_end
from litellm_guards.runtime.wire import responses_as_chat
from litellm_guards.runtime.wire.errors import failure_of, server_error
from litellm_guards.runtime.wire.reply import Reply
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Failure

_LAST_WAIT_SECONDS = 0.5  # for the rendered prompt, once the reply has ended
_LEAST_STEP_CHARACTERS = 16
_MOST_STEPS = 500


class Listener(httpx.AsyncByteStream):
    """The body of a response that passes on unchanged. It plays a copy to a `TurnLoop` that only observes."""

    def __init__(self, attempt: Attempt, plan: Plan, response: httpx.Response) -> None:
        self._attempt = attempt
        self._plan = plan
        self._response = response
        self._reply = Reply(response, Reader(plan.backend, plan.body), responses_as_chat.as_chunk)
        self._events: deque[tuple[Event, float]] = deque()  # each with the time at which it came
        self._render: asyncio.Task[PromptEnd] | None = None
        self._turn = TurnLoop(attempt.as_declared(plan.body), attempt.started, only_observes=True)
        self._turn.feed(Prepared(plan.bounds))
        attempt.turn = self._turn
        attempt.reader = self._reply.reader

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._response.aiter_bytes():
                await self._overhear(piece)
                yield piece
            await self._overhear(None)
        except Exception as error:
            self._attempt.error = server_error(error, self._plan.body)
            await self._end(failure_of(error))
            raise
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        await self._end(Failure.DISCONNECTED)
        await self._response.aclose()

    async def _overhear(self, piece: bytes | None) -> None:
        """Nothing that goes wrong here may touch the reply."""
        if self._reply.is_over:
            return
        try:
            events = self._reply.decode(piece)
            now = time.monotonic()
            if events and isinstance(events[-1], Broken):
                self._attempt.error = server_error(events[-1].error, self._plan.body)
            if self._reply.is_whole:
                events = _as_if_streamed(events)
            elif events and self._turn.has_begun and now >= self._turn.alarm:
                events.insert(0, Tick())  # enforce mode's timer would have gone off before these came
            await self._play(events, now)
        except Exception:
            self._reply.is_over = True
            logger.exception("guards: could not follow a turn")
        if self._reply.is_over:
            await self._end(Failure.ERROR)

    async def _play(self, events: list[Event], now: float) -> None:
        """While the turn waits for the rendered prompt, the events queue up."""
        self._events += ((event, now) for event in events)
        while self._events or self._render:
            if self._render:
                if self._reply.is_over:
                    await asyncio.wait([self._render], timeout=_LAST_WAIT_SECONDS)
                elif not self._render.done():
                    return
                self._take_render(now)
            event, came_at = self._events.popleft()
            for move in self._turn.feed(event, came_at):
                if isinstance(move, RenderPrompt):
                    self._render = asyncio.create_task(prompt_end(self._attempt, self._plan, move))

    def _take_render(self, now: float) -> None:
        """Put the rendered prompt first in the queue, as if it had come at once. One that has not come is given up."""
        assert self._render is not None
        if self._render.done():
            rendered = self._render.result()
        else:
            self._render.cancel()
            rendered = PromptEnd()
        self._render = None

        came_at = now
        if self._events:
            _, came_at = self._events[0]
        self._events.appendleft((rendered, came_at))

    async def _end(self, failure: Failure) -> None:
        """`failure` is recorded only if the server has given no finish reason."""
        reader = self._reply.reader
        if reader.finish_reason and not self._reply.is_over:
            await self._play(self._reply.end(), time.monotonic())
        self._attempt.end(reader.finish_reason or failure)
        if self._render:
            self._render.cancel()


def _as_if_streamed(events: list[Event]) -> list[Event]:
    """A whole reply in small steps, so that the turn can tell where it would have been cut."""
    streamed: list[Event] = []
    for event in events:
        if isinstance(event, Delta):
            streamed += _steps(event)
        else:
            streamed.append(event)
    return streamed


def _steps(whole: Delta) -> list[Delta]:
    """Each step has a share of the tokens that is as large as its share of the characters."""
    length = len(whole.thought) + len(whole.content) + sum(len(call.arguments) for call in whole.calls)
    size = max(_LEAST_STEP_CHARACTERS, length // _MOST_STEPS)
    steps = [Delta(thought=whole.thought[at : at + size]) for at in range(0, len(whole.thought), size)]
    steps += [Delta(content=whole.content[at : at + size]) for at in range(0, len(whole.content), size)]

    characters = 0
    tokens = 0
    for step in steps:
        characters += len(step.thought) + len(step.content)
        step.tokens = whole.tokens * characters // length - tokens
        step.is_counted = False
        tokens += step.tokens

    last = Delta(calls=whole.calls, tokens=whole.tokens - tokens, has_other_output=whole.has_other_output, is_last=True)
    return [*steps, last]
