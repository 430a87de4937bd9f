"""A guarded turn as the event stream that LiteLLM reads."""

import asyncio
import time
from collections.abc import AsyncIterator

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire.chunks import chunk_of, report_chunk
from litellm_guards.runtime.wire.driver import Driver
from litellm_guards.runtime.wire.errors import ErrorReply, failure_of
from litellm_guards.runtime.wire.merge import EqualRuns, Load, merge
from litellm_guards.runtime.wire.sender import Sender
from litellm_guards.runtime.wire.sse import DONE, encode
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.servers.upstream import for_another_body
from litellm_guards.telemetry.record import Api, Failure


class Outbox:
    """What the turn has released, and LiteLLM has yet to read."""

    def __init__(self, attempt: Attempt) -> None:
        self._deltas: list[Delta] = []
        self._merges = attempt.settings.merge_seconds > 0
        # For Messages, LiteLLM copies the whole chunk for each call in it.
        self._joins_calls = attempt.api is not Api.MESSAGES
        self._runs = EqualRuns()

    def open_if_ready(self, turn: TurnLoop) -> bool:
        """Return whether the stream may begin. Asked after each read, until it says yes or the turn ends."""
        has_notice = any(delta.frame and delta.frame.is_notice for delta in self._deltas)
        return turn.has_begun or has_notice

    def add(self, delta: Delta) -> None:
        if not _is_empty(delta):
            self._deltas.append(delta)

    def retract(self) -> None:
        self._deltas.clear()

    def finish(self, finish_reason: str) -> str:
        return finish_reason

    def take(self) -> list[Json]:
        deltas = self._deltas
        self._deltas = []
        if self._merges:
            deltas = merge(deltas, joins_calls=self._joins_calls)
        return [chunk_of(delta) for delta in self._runs.broken_up(deltas)]


class GuardedStream(httpx.AsyncByteStream):
    """The body of the response that the transport gives LiteLLM. Reading it is what drives the turn."""

    def __init__(self, attempt: Attempt, sender: Sender, outbox: Outbox, load: Load, waiting: Waiting) -> None:
        self._load = load
        self._merge_seconds = attempt.settings.merge_seconds
        self._outbox = outbox
        self._waiting = waiting
        self._driver = Driver(attempt, sender, self._outbox)

    async def response(self) -> httpx.Response:
        """The status is held back until the first token, so that LiteLLM can retry or fall back on an error."""
        driver = self._driver
        try:
            while driver.ending is None and not self._outbox.open_if_ready(driver.turn):
                await driver.pull()
        except BaseException as error:
            await driver.end(failure_of(error))
            raise
        reply = driver.first.reply
        headers = for_another_body(reply.response.headers) if reply else httpx.Headers()
        headers["content-type"] = "text/event-stream"
        return httpx.Response(200, headers=headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        driver = self._driver
        outbox = self._outbox
        self._load.streams += 1
        try:
            while driver.ending is None:
                last_read = time.monotonic()
                chunks = outbox.take()
                if chunks:
                    yield self._encode(chunks)
                merges = self._merge_seconds > 0 and self._load.is_heavy
                if merges:
                    await self._let_deltas_gather(last_read)
                tokens_before = driver.turn.generation.tally.turn_output
                await driver.pull(merges=merges)
                self._load.add(driver.turn.generation.tally.turn_output - tokens_before, time.monotonic())
            yield self._encode(outbox.take() + driver.ending.chunks()) + DONE
        except ErrorReply as error:
            await driver.end(failure_of(error))
            chunks = outbox.take()
            if driver.report:
                chunks.append(report_chunk(driver.report, driver.plain_frame))
            yield self._encode(chunks)
            yield encode([error.as_event()])
        except Exception as error:
            await driver.end(failure_of(error))
            yield self._encode(outbox.take())
            raise
        finally:
            self._load.streams -= 1
            await self.aclose()

    async def aclose(self) -> None:
        await self._driver.end(Failure.DISCONNECTED)

    def _encode(self, chunks: list[Json]) -> bytes:
        own_id = self._waiting.completion_id
        if own_id:
            chunks = [chunk | {"id": own_id} for chunk in chunks]
        return encode(chunks)

    async def _let_deltas_gather(self, last_read: float) -> None:
        """Leave them in the socket for a moment, so that they can be merged. Never if a cut would then come late."""
        wait = self._merge_seconds
        now = time.monotonic()
        # All streams wake on one beat. Served in a batch, they cost fewer wake-ups and socket reads.
        next_beat = (last_read // wait + 1) * wait
        if next_beat > now and self._driver.turn.generation.seconds_to_cut(now) > 2 * wait:
            await asyncio.sleep(next_beat - now)


def _is_empty(delta: Delta) -> bool:
    if delta.content or delta.thought or delta.calls:
        return False
    if delta.frame is None:
        return True
    return not any(delta.frame.fields.values()) and not any(delta.frame.choice.values())
