"""Runs one turn: reads the server, keeps the time, feeds the `TurnLoop`, and does what each move says."""

import asyncio
import secrets
import time
from collections import deque
from math import inf
from typing import Protocol, assert_never

from litellm_guards.rules import Json
from litellm_guards.rules.moves import End, EndThought, Fail, Generate, Move, RenderPrompt
from litellm_guards.rules.request import estimate
from litellm_guards.rules.stream.delta import Delta, Frame
from litellm_guards.rules.stream.ended import OutOfTime
from litellm_guards.rules.stream.events import Event, Refused, Tick, Usage
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.thoughts import end_thought, prompt_end
from litellm_guards.runtime.wire.chunks import Ending, usage_of
from litellm_guards.runtime.wire.errors import TimedOut
from litellm_guards.runtime.wire.merge import merge_before_cut
from litellm_guards.runtime.wire.sender import Sender
from litellm_guards.telemetry import log
from litellm_guards.telemetry.record import Api

_LAST_LOOK_SECONDS = 0.05  # a slow client may have kept us from what the server sent in good time


class Client(Protocol):
    """Where the turn's deltas go: a stream's `Outbox`, or the `Collector` of a whole reply."""

    def add(self, delta: Delta) -> None: ...

    def retract(self) -> None:
        """Drop what has been added and has not gone out."""

    def finish(self, finish_reason: str) -> str:
        """No more deltas will come. Return the finish reason that goes with what the client gets."""


class Driver:
    """Does the I/O that a `TurnLoop` asks for, and decides nothing. Its owner calls `pull` until there is an `ending`.

    It reads only when it is pulled, so a slow client slows the server and nothing piles up.
    """

    def __init__(self, attempt: Attempt, sender: Sender, client: Client) -> None:
        self.turn = TurnLoop(attempt.as_declared(sender.plan.body), attempt.started, secrets.token_hex(3))
        self.first = sender
        """The sender of the first generation. The client gets its headers and its completion id."""
        self.ending: Ending | None = None
        self._attempt = attempt
        self._client = client
        self._sender = sender  # of the current generation
        self._events: deque[Event] = deque()
        self._read: asyncio.Task[list[Event]] | None = None  # it runs on where the alarm comes first
        attempt.turn = self.turn

    @property
    def plain_frame(self) -> Frame:
        """For a delta of our own making."""
        if self.first.reply is None:
            return Frame({})
        return self.first.reply.reader.plain_frame

    @property
    def report(self) -> Json | None:
        """For the client. Only chat's shapes have a place for it."""
        if self.turn.report is None or self._attempt.api is not Api.CHAT:
            return None
        report = self.turn.report.as_json()
        if self.first.plan.mends:
            report["mends"] = list(self.first.plan.mends)
        return report

    async def pull(self, *, merges: bool = False) -> None:
        """Wait for the server, or for the turn's alarm. Give the client what is released.

        A busy worker saves time if it `merges` the deltas of a read before the turn sees them.
        """
        if self._read is None:
            self._read = asyncio.create_task(self._sender.read())
        read = self._read
        alarm = self.turn.alarm
        await asyncio.wait([read], timeout=_seconds_until(alarm))

        now = time.monotonic()
        if read.done():
            self._read = None
            events = read.result()
            if merges:
                events = merge_before_cut(events, self.turn.tokens_to_cut)
            self._events += events
        elif now >= alarm:
            self._events += self._events_at_alarm()

        while self._events:
            for move in self.turn.feed(self._events.popleft(), now):
                if isinstance(move, Delta):
                    move.frame = move.frame or self.plain_frame
                    self._client.add(move)
                else:
                    await self._do(move)

    async def end(self, finish_reason: str) -> None:
        """Record the turn, unless that has been done, and close its connection."""
        prompt_tokens = self.ending.usage.get("prompt_tokens") if self.ending else None
        self._attempt.end(finish_reason, prompt_tokens)
        await self._leave_generation()

    def _events_at_alarm(self) -> list[Event]:
        reply = self._sender.reply
        # A reply that has its finish reason lacks only the usage, so it is whole and has not stalled.
        if reply and reply.reader.finish_reason and not reply.is_over:
            return reply.end()
        return [Tick()]

    async def _do(self, move: Move) -> None:
        match move:
            case RenderPrompt():
                self._events.appendleft(await prompt_end(self._attempt, self._sender.plan, move))
            case EndThought():
                await self._end_thought()
            case Generate():
                await self._generate(move)
            case End():
                finish_reason = self._client.finish(move.finish_reason)
                self.ending = self._ending(finish_reason, move.opening)
                await self.end(finish_reason)
            case Fail(error):
                if isinstance(error, OutOfTime):
                    raise TimedOut(str(error))
                raise error
            case Delta():
                pass  # `pull` passes these on itself, to spare each token an await
            case _:
                assert_never(move)

    async def _end_thought(self) -> None:
        seconds = min(self._attempt.settings.probe_timeout_seconds, self.turn.alarm - time.monotonic())
        completion_id = self._sender.reply.reader.completion_id if self._sender.reply else ""
        if not await end_thought(self._sender.plan, self._attempt.deployment, completion_id, seconds):
            self._events.appendleft(Refused())

    async def _generate(self, move: Generate) -> None:
        if move.retract:
            self._client.retract()
        if move.follows_in_place:
            log.not_ended_in_place(self._attempt.deployment.name)
        await self._leave_generation()
        self._sender = self._sender.next(move)

    def _ending(self, finish_reason: str, opening: str) -> Ending:
        """A turn that the server ended in its first generation keeps the server's own closing fields and usage."""
        assert self.first.reply is not None
        reader = self.first.reply.reader
        closing = Frame({})
        usage = self._own_usage(reader.usage)
        if self._sender is self.first and self.turn.generation.has_finish:
            closing = reader.closing
            has_same_count = reader.usage is None or reader.usage.output == self.turn.outcome.output_tokens
            if reader.final_usage and has_same_count:
                usage = reader.final_usage
        return Ending(
            frame=Frame(reader.plain_frame.envelope | closing.envelope, closing.choice),
            finish_reason=finish_reason,
            usage=usage,
            usage_is_known=bool(self.turn.report or reader.usage or reader.final_usage),
            report=self.report,
            opening=opening,
        )

    def _own_usage(self, counted: Usage | None) -> Json:
        """The first generation's prompt, by the best count there is, and the output of all generations."""
        plan = self.first.plan
        if counted and counted.prompt:
            prompt = counted.prompt
        elif plan.bounds.counted_prompt:
            prompt = plan.bounds.counted_prompt
        else:
            prompt = estimate.prompt_tokens(plan.body)
        cached = counted.cached if counted else None
        outcome = self.turn.outcome
        return usage_of(prompt, outcome.output_tokens, outcome.thinking_tokens, cached)

    async def _leave_generation(self) -> None:
        self._events.clear()
        if self._read:
            _abandon(self._read)
            self._read = None
        await self._sender.aclose()


def _seconds_until(alarm: float) -> float | None:
    if alarm == inf:
        return None
    return max(alarm - time.monotonic(), _LAST_LOOK_SECONDS)


def _abandon(read: asyncio.Task[list[Event]]) -> None:
    if not read.done():
        read.cancel()
    elif not read.cancelled():
        read.exception()  # or asyncio would log an error that no longer matters
