"""A guarded turn as the event stream that LiteLLM reads."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import httpx

from litellm_guards.core import Json
from litellm_guards.core.record import Failure
from litellm_guards.wire.delta import Delta
from litellm_guards.wire.driver import Driver
from litellm_guards.wire.encode import DONE, encode
from litellm_guards.wire.leg import ErrorEvent
from litellm_guards.wire.merge import Load, merge

HEARTBEAT_SECONDS = 1.0


class GuardedStream(httpx.AsyncByteStream):
    def __init__(
        self,
        driver: Driver,
        load: Load,
        merge_seconds: float,
        reword: Callable[[Json], Json | None],
        ready: list[Delta],
    ) -> None:
        """`ready` is what was pulled before the response began. `reword` gives our wording for an overflow."""
        self._driver = driver
        self._load = load
        self._merge_seconds = merge_seconds
        self._reword = reword
        self._ready = ready

    async def __aiter__(self) -> AsyncIterator[bytes]:
        driver, deltas = self._driver, self._ready
        last_sent = time.monotonic()
        self._load.streams += 1
        try:
            while driver.ending is None:
                now = time.monotonic()
                if not deltas and driver.calls.holding and now - last_sent >= HEARTBEAT_SECONDS:
                    deltas = [driver.heartbeat()]
                if deltas:
                    last_sent = now
                    yield encode(self._chunks(deltas))
                if pause := self._pause(now):
                    await asyncio.sleep(pause)
                deltas = await driver.pull()
                self._load.add(len(deltas), time.monotonic())
            yield encode(self._chunks(deltas) + driver.ending.chunks()) + DONE
        except ErrorEvent as event:
            reworded = self._reword(event.body)
            await driver.fail(Failure.ERROR)
            yield encode([reworded or (event.body if "error" in event.body else {"error": event.body})])
        except Exception as error:
            await driver.fail(failure_of(error))
            raise
        finally:
            self._load.streams -= 1
            await self.aclose()

    async def aclose(self) -> None:
        await self._driver.fail(Failure.DISCONNECTED)

    def _chunks(self, deltas: list[Delta]) -> list[Json]:
        return [delta.chunk() for delta in (merge(deltas) if self._merge_seconds else deltas)]

    def _pause(self, last_read: float) -> float:
        """Under load, leave the next deltas to gather in the socket, unless that would delay a first token or a cut."""
        turn, wait = self._driver.turn, self._merge_seconds
        if not wait or not self._load.is_heavy or not turn.is_writing:
            return 0
        now = time.monotonic()
        to_cut = min(turn.tokens_to_cut * self._driver.seconds_per_token, (turn.alarm or float("inf")) - now)
        # All streams wake on one beat. Served in a batch, they cost fewer wake-ups and socket reads.
        next_beat = (last_read // wait + 1) * wait
        return max(next_beat - now, 0) if to_cut > 2 * wait else 0


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, asyncio.CancelledError):
        return Failure.DISCONNECTED
    return Failure.TIMEOUT if isinstance(error, httpx.TimeoutException) else Failure.ERROR
