"""The turns that are running and the last that ended, for `GET /guards/turns`. None holds prompt or reply text."""

import asyncio
import json
import sqlite3
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context
from pathlib import Path

from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Record
from litellm_guards.telemetry.shared_turns import BEAT_SECONDS, KEPT, Entry, SharedTurns

_LONGEST_TEXT = 256  # users choose a call id and a key's alias

SoFar = Callable[[], Record]


def _entry(owner: str | None, record: Record) -> Entry:
    fields = record.as_json()
    for name, value in fields.items():
        if isinstance(value, str):
            fields[name] = value[:_LONGEST_TEXT]
    return owner, json.dumps(fields, separators=(",", ":"))


def _visible_to(owner: str | None, entries: list[Entry]) -> list[str]:
    return [text for whose, text in entries if owner is None or whose == owner]


class RecentTurns:
    """Remembers attempts with the key that owns each. `Telemetry` tells it of them, and the route lists them."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[str | None, weakref.WeakMethod[SoFar]]] = {}
        self._ended: deque[Entry] = deque(maxlen=KEPT)
        """With several workers, only those that the others have yet to be told of."""
        self._shared: SharedTurns | None = None
        self._beat: asyncio.Task[None] | None = None
        self._is_failing = False

    def share_in(self, folder: Path) -> None:
        """With the other workers that are given this folder."""
        self._shared = SharedTurns(folder)

    def began(self, attempt_id: str, owner: str | None, so_far: SoFar) -> None:
        """`so_far` is a method of the attempt."""
        # The reference is weak, because an attempt whose reply LiteLLM drops unread never ends.
        reference = weakref.WeakMethod(so_far, lambda _: self._running.pop(attempt_id, None))
        self._running[attempt_id] = (owner, reference)
        self._keep_others_told()

    def ended(self, attempt_id: str, owner: str | None, record: Record) -> None:
        self._running.pop(attempt_id, None)
        self._ended.append(_entry(owner, record))
        self._keep_others_told()

    async def listing(self, owner: str | None = None, most_ended: int = KEPT) -> list[str]:
        """As JSON: the ended turns, oldest first, and then the running ones. With no owner, everyone's."""
        if self._shared:
            running, ended = await self._exchange(self._shared)
        else:
            running = self._running_now()
            ended = list(self._ended)
        latest = deque(_visible_to(owner, ended), maxlen=min(most_ended, KEPT))
        return [*latest, *_visible_to(owner, running)]

    def _running_now(self) -> list[Entry]:
        entries = []
        for owner, reference in self._running.copy().values():
            so_far = reference()
            if so_far is not None:
                entries.append(_entry(owner, so_far()))
        return entries

    async def _exchange(self, shared: SharedTurns, *, listens: bool = True) -> tuple[list[Entry], list[Entry]]:
        """Swap news with the other workers. If that fails, keep ours for the next try and give what we know."""
        running = self._running_now()
        ended = list(self._ended)
        self._ended.clear()
        try:
            both = await shared.exchange(running, ended, listens=listens)
        except (OSError, sqlite3.Error) as error:
            self._ended = deque([*ended, *self._ended], maxlen=KEPT)
            if not self._is_failing:
                logger.error("guards: workers can't share their turns, so each lists its own: %s", error)
            self._is_failing = True
            return self._running_now(), [*shared.ended, *self._ended][-KEPT:]
        self._is_failing = False
        return both

    def _keep_others_told(self) -> None:
        if self._shared and (self._beat is None or self._beat.done()):
            self._beat = asyncio.create_task(self._tell_until_idle(self._shared), context=Context())

    async def _tell_until_idle(self, shared: SharedTurns) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            was_idle = not self._running
            await self._exchange(shared, listens=False)
            if was_idle and not self._running and (self._is_failing or not self._ended):
                return
