"""Forwards a reply's own bytes, and records what the turn would have done with them.

That is for observe mode, and for a request whose reply can't be made from a stream. It never holds a byte up.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

import httpx

from litellm_guards.generate.events import Broken, Event, Prepared, PromptEnd, Tick
from litellm_guards.generate.reader import Reader
from litellm_guards.moves import RenderPrompt
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.plan import Plan
from litellm_guards.planning.prompt_end import prompt_end
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Failure
from litellm_guards.turn import Turn
from litellm_guards.wire import responses
from litellm_guards.wire.errors import failure_of
from litellm_guards.wire.replay import replayed
from litellm_guards.wire.reply import Reply
from litellm_guards.wire.server_error import server_error

_LAST_WAIT_SECONDS = 0.5


class Listener(httpx.AsyncByteStream):
    def __init__(self, attempt: Attempt, plan: Plan, response: httpx.Response) -> None:
        self._attempt, self._plan, self._response = attempt, plan, response
        self._reply = Reply(response, Reader(plan.backend, plan.body), responses.as_chunk)
        self._turn = Turn(attempt.as_declared(plan.body), attempt.started, only_observes=True)
        self._turn.feed(Prepared(plan.bounds))
        attempt.turn, attempt.reader = self._turn, self._reply.reader
        self._events: deque[tuple[Event, float]] = deque()
        self._render: asyncio.Task[PromptEnd] | None = None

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
            events, now = self._reply.decode(piece), time.monotonic()
            if events and isinstance(events[-1], Broken):
                self._attempt.error = server_error(events[-1].error, self._plan.body)
            if self._reply.is_whole:
                events = replayed(events)
            elif events and self._turn.has_begun and now >= self._turn.alarm:
                events.insert(0, Tick())
            await self._play(events, now, _LAST_WAIT_SECONDS if self._reply.is_over else 0)
        except Exception:
            self._reply.is_over = True
            logger.exception("guards: could not follow a turn")
        if self._reply.is_over:
            await self._end(Failure.ERROR)

    async def _play(self, events: list[Event], now: float, patience: float) -> None:
        """While the turn waits for the rendered prompt, the events queue up."""
        self._events += ((event, now) for event in events)
        while self._events or self._render:
            if render := self._render:
                if patience:
                    await asyncio.wait([render], timeout=patience)
                elif not render.done():
                    return
                self._render, at = None, self._events[0][1] if self._events else now
                self._events.appendleft((PromptEnd() if render.cancel() else render.result(), at))
            for move in self._turn.feed(*self._events.popleft()):
                if isinstance(move, RenderPrompt):
                    self._render = asyncio.create_task(prompt_end(self._attempt, self._plan, move))

    async def _end(self, failure: Failure) -> None:
        reader = self._reply.reader
        if reader.finish_reason and not self._reply.is_over:
            await self._play(self._reply.end(), time.monotonic(), _LAST_WAIT_SECONDS)
        self._attempt.end(reader.finish_reason or failure)
        if self._render:
            self._render.cancel()
