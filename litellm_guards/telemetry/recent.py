"""The turns that are running and the last that ended, for `GET /guards/turns`. None holds prompt or reply text."""

import asyncio
import json
import secrets
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import NamedTuple

from litellm_guards.store import Store
from litellm_guards.telemetry.record import Record

KEPT = 1000
"""How many ended turns are remembered."""
BEAT_SECONDS = 0.5
"""How often a worker with running turns tells the others of them."""
DEAD_AFTER_SECONDS = 5
"""A worker that has told nothing for this long has no running turns."""
_MOST_WORKERS = 256
_LONGEST_TEXT = 256  # users choose a call id and a key's alias
_NO_KEY = "-"

SoFar = Callable[[], Record]


class _Entry(NamedTuple):
    attempt_id: str
    owner: str
    turn: str
    """As JSON."""


def _entry(attempt_id: str, owner: str | None, record: Record) -> _Entry:
    fields = record.as_json()
    for name, value in fields.items():
        if isinstance(value, str):
            fields[name] = value[:_LONGEST_TEXT]
    return _Entry(attempt_id, owner or _NO_KEY, json.dumps(fields, separators=(",", ":")))


def _visible_to(owner: str | None, entries: list[_Entry]) -> list[str]:
    return [entry.turn for entry in entries if owner is None or entry.owner == owner]


class RecentTurns:
    """Remembers attempts with the key that owns each. `Telemetry` tells it of them, and the route lists them."""

    def __init__(self, store: Store) -> None:
        self._running: dict[str, tuple[str | None, weakref.WeakMethod[SoFar]]] = {}
        self._ended = store.table("ended turns", KEPT)
        self._running_by_worker = store.table("running turns", _MOST_WORKERS)
        self._worker = secrets.token_bytes(8)
        self._beat: asyncio.Task[None] | None = None

    def began(self, attempt_id: str, owner: str | None, so_far: SoFar) -> None:
        """`so_far` is a method of the attempt."""
        # The reference is weak, because an attempt whose reply LiteLLM drops unread never ends.
        reference = weakref.WeakMethod(so_far, lambda _: self._running.pop(attempt_id, None))
        self._running[attempt_id] = (owner, reference)
        if self._running_by_worker.is_shared and (self._beat is None or self._beat.done()):
            self._beat = asyncio.create_task(self._tell_until_idle(), context=Context())

    def ended(self, attempt_id: str, owner: str | None, record: Record) -> None:
        self._running.pop(attempt_id, None)
        # An attempt that failed before it began has no id.
        entry = _entry(attempt_id or secrets.token_hex(8), owner, record)
        self._ended.update({entry.attempt_id.encode(): f"{entry.owner} {entry.turn}".encode()})

    def listing(self, owner: str | None = None, most_ended: int = KEPT) -> list[str]:
        """As JSON: the ended turns, oldest first, and then the running ones. With no owner, everyone's."""
        running = [*self._running_elsewhere(), *self._running_here()]
        ended = self._ended_anywhere()

        # Another worker's turn may have ended since that worker last told of it.
        ended_ids = {entry.attempt_id for entry in ended}
        running = [entry for entry in running if entry.attempt_id not in ended_ids]

        latest = deque(_visible_to(owner, ended), maxlen=min(most_ended, KEPT))
        return [*latest, *_visible_to(owner, running)]

    def _ended_anywhere(self) -> list[_Entry]:
        entries = []
        for attempt_id, value in self._ended.items():
            owner, _, turn = value.decode().partition(" ")
            entries.append(_Entry(attempt_id.decode(), owner, turn))
        return entries

    def _running_here(self) -> list[_Entry]:
        entries = []
        for attempt_id, (owner, reference) in self._running.copy().items():
            so_far = reference()
            if so_far is not None:
                entries.append(_entry(attempt_id, owner, so_far()))
        return entries

    def _running_elsewhere(self) -> list[_Entry]:
        entries = []
        for worker, news in self._running_by_worker.items():
            told_at, running = json.loads(news)
            if worker != self._worker and time.monotonic() - told_at < DEAD_AFTER_SECONDS:
                entries += [_Entry(*fields) for fields in running]
        return entries

    async def _tell_until_idle(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            running = self._running_here()
            news = json.dumps([time.monotonic(), running])  # all processes have the same clock
            self._running_by_worker.update({self._worker: news.encode()})
            if not running:
                return
