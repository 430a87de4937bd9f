"""Runs one turn: reads the server, keeps the time, feeds the `Turn`, and does what each move says. It decides nothing.

It reads only when it is pulled, so a slow client slows the server and nothing piles up.
"""

import asyncio
import secrets
import time
from collections import deque
from math import inf
from typing import Protocol, assert_never

from litellm_guards.core import Json
from litellm_guards.generate.delta import Delta, Frame
from litellm_guards.generate.ended import OutOfTime
from litellm_guards.generate.events import Event, Refused, Tick
from litellm_guards.moves import End, EndThought, Fail, Generate, Move, RenderPrompt
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.in_place import end_thought
from litellm_guards.planning.prompt_end import prompt_end
from litellm_guards.telemetry import log
from litellm_guards.telemetry.record import Api
from litellm_guards.turn import Turn
from litellm_guards.wire.ending import Ending
from litellm_guards.wire.errors import TimedOut
from litellm_guards.wire.sender import Sender

_LAST_LOOK_SECONDS = 0.05  # a slow client may have kept us from what the server sent in good time


class Client(Protocol):
    def add(self, delta: Delta) -> None: ...

    def retract(self) -> None: ...


class Driver:
    def __init__(self, attempt: Attempt, sender: Sender, client: Client) -> None:
        self.turn = attempt.turn = Turn(attempt.as_declared(sender.plan.body), attempt.started, secrets.token_hex(3))
        self.first = self._sender = sender
        self.ending: Ending | None = None
        self._attempt, self._client = attempt, client
        self._events: deque[Event] = deque()
        self._read: asyncio.Task[list[Event]] | None = None

    @property
    def plain_frame(self) -> Frame:
        return self.first.reply.reader.plain_frame if self.first.reply else Frame({})

    @property
    def report(self) -> Json | None:
        """For the client. Only chat's shapes have a place for it."""
        report, mends = self.turn.report, self.first.plan.mends
        if report is None or self._attempt.api is not Api.CHAT:
            return None
        return report.as_json() | ({"mends": list(mends)} if mends else {})

    async def pull(self) -> None:
        """Wait for the server, or for the turn's alarm. Give the client what is released."""
        read = self._read = self._read or asyncio.create_task(self._sender.read())
        alarm = self.turn.alarm
        seconds = max(alarm - time.monotonic(), _LAST_LOOK_SECONDS)
        await asyncio.wait([read], timeout=None if seconds == inf else seconds)
        now, reply = time.monotonic(), self._sender.reply
        if read.done():
            self._read = None
            self._events += read.result()
        elif now >= alarm:
            lacks_only_usage = reply and reply.reader.finish_reason and not reply.is_over
            self._events += reply.end() if reply and lacks_only_usage else [Tick()]
        while self._events:
            for move in self.turn.feed(self._events.popleft(), now):
                if type(move) is Delta:
                    move.frame = move.frame or self.plain_frame
                    self._client.add(move)
                else:
                    await self._do(move)

    async def end(self, finish_reason: str) -> None:
        """Record the turn, unless that has been done, and close its connection."""
        self._attempt.end(finish_reason, self.ending.usage.get("prompt_tokens") if self.ending else None)
        await self._leave_generation()

    async def _do(self, move: Move) -> None:
        attempt = self._attempt
        match move:
            case RenderPrompt():
                self._events.appendleft(await prompt_end(attempt, self._sender.plan, move))
            case EndThought():
                seconds = min(attempt.settings.probe_timeout_seconds, self.turn.alarm - time.monotonic())
                completion_id = self._sender.reply.reader.completion_id if self._sender.reply else ""
                if not await end_thought(self._sender.plan, attempt.deployment, completion_id, seconds):
                    self._events.appendleft(Refused())
            case Generate():
                if move.retract:
                    self._client.retract()
                if move.follows_in_place:
                    log.not_ended_in_place(attempt.deployment.name)
                await self._leave_generation()
                self._sender = self._sender.next(move)
            case End():
                self.ending = Ending.of(move, self.turn, self.first, self.report, is_first=self._sender is self.first)
                await self.end(move.finish_reason)
            case Fail(error):
                raise TimedOut(str(error)) if isinstance(error, OutOfTime) else error
            case Delta():
                pass
            case _:
                assert_never(move)

    async def _leave_generation(self) -> None:
        self._events.clear()
        read, self._read = self._read, None
        if read and not read.cancel() and not read.cancelled():
            read.exception()  # nobody is left to hear of it
        await self._sender.aclose()
