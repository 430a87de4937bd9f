"""Hands LiteLLM fewer chunks. Each costs it a millisecond or two of CPU, whatever its size."""

from itertools import groupby

from litellm_guards.wire.delta import TEXT_FIELDS, Delta, Sum

BUSY_DELTAS_PER_SECOND = 400  # about half of what one worker can pass on
_SAMPLE_SECONDS = 0.1


def merge(deltas: list[Delta]) -> list[Delta]:
    """Join each run of deltas that hold the same one kind of text."""
    merged: list[Delta] = []
    for kind, group in groupby(deltas, _kind):
        run = list(group)
        merged += [Sum(*run).total()] if kind and len(run) > 1 else run
    return merged


def _kind(delta: Delta) -> tuple[str, ...] | None:
    kind = tuple(key for key, value in delta.fields.items() if value and key != "role")
    is_text = all(key in TEXT_FIELDS and isinstance(delta.fields[key], str) for key in kind)
    is_mixed = "content" in kind and len(kind) > 1
    return kind if is_text and not is_mixed and not delta.is_notice else None


class Load:
    """How many deltas a second this worker's streams bring in."""

    def __init__(self) -> None:
        self.streams = 0
        self._since = 0.0
        self._deltas = 0
        self._rate = 0.0

    @property
    def is_heavy(self) -> bool:
        return self.streams > 1 and self._rate >= BUSY_DELTAS_PER_SECOND

    def add(self, deltas: int, now: float) -> None:
        self._deltas += deltas
        if now - self._since >= _SAMPLE_SECONDS:
            self._rate, self._since, self._deltas = self._deltas / (now - self._since), now, 0
