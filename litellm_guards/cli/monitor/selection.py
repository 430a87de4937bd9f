"""Which turns of a log `report` is asked about."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from litellm_guards.cli.output import InputError
from litellm_guards.telemetry.record import Record

_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
_AGE = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+)(?: +ago)?")


@dataclass(frozen=True)
class Selection:
    """The filters of `report`. An empty set, or None, lets every turn through."""

    models: frozenset[str]
    aliases: frozenset[str]
    since: datetime | None
    until: datetime | None

    @classmethod
    def typed(cls, models: list[str], aliases: list[str], since: str | None, until: str | None) -> "Selection":
        start = _moment("--since", since)
        end = _moment("--until", until)
        if start and end and start >= end:
            raise InputError("--since must be before --until")
        return cls(frozenset(map(_folded, models)), frozenset(map(_folded, aliases)), start, end)

    @property
    def is_everything(self) -> bool:
        return not (self.models or self.aliases or self.since or self.until)

    def holds(self, turn: Record) -> bool:
        if self.models and _folded(turn.model) not in self.models:
            return False
        if self.aliases and _folded(turn.key_alias or "") not in self.aliases:
            return False
        time = turn.time
        if time is None:
            return not (self.since or self.until)
        if time.tzinfo is None:
            time = time.replace(tzinfo=UTC)
        if self.since and time < self.since:
            return False
        return self.until is None or time < self.until


def _folded(name: str) -> str:
    return name.strip().casefold()


def _age(typed: str) -> timedelta | None:
    """The start of a unit's name is enough, as in 90m or 2 days."""
    found = _AGE.fullmatch(_folded(typed))
    if found is None:
        return None
    number, letters = found.groups()
    for unit in _UNITS:
        if unit.startswith(letters):
            return timedelta(**{unit: float(number)})
    return None


def _moment(option: str, typed: str | None) -> datetime | None:
    """A time with no zone is a local one."""
    if typed is None:
        return None
    try:
        age = _age(typed)
        if age is not None:
            return datetime.now(UTC) - age
        return datetime.fromisoformat(typed.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} {typed!r} is neither a time, such as 2026-12-01 or 2026-12-01T09:00, nor an age, such as 12h"
        ) from None
