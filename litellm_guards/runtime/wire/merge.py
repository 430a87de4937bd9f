"""Hands LiteLLM fewer chunks. Each costs it a millisecond or two of CPU, whatever its size."""

from dataclasses import replace
from itertools import groupby

from litellm_guards.rules.stream.delta import Delta, Frame
from litellm_guards.rules.stream.events import Event
from litellm_guards.rules.stream.join import Join

BUSY_TOKENS_PER_SECOND = 400  # about half of what one worker can pass on
_SAMPLE_SECONDS = 0.1
_LONGEST_EQUAL_RUN = 50  # LiteLLM takes 100 equal chunks for a loop, and fails the turn


def merge(deltas: list[Delta], *, joins_calls: bool = True) -> list[Delta]:
    """Join each run of deltas that hold only thought, only content or only calls."""
    if len(deltas) < 2:
        return deltas
    merged: list[Delta] = []
    for kind, group in groupby(deltas, _kind):
        run = list(group)
        is_joined = kind in ("thought", "content") or (kind == "calls" and joins_calls)
        if is_joined and len(run) > 1:
            merged.append(Join(*run).total())
        else:
            merged += run
    return merged


def merge_before_cut(events: list[Event], tokens_to_cut: float) -> list[Event]:
    """Merge the text of one read, so that the rules run once for all of it. One that may hold a cut stays as it is."""
    deltas = []
    tokens = 0
    for event in events:
        if not isinstance(event, Delta) or event.is_last or not event.is_counted:
            return events
        deltas.append(event)
        tokens += event.tokens
    if tokens >= tokens_to_cut:
        return events
    return [*merge(deltas, joins_calls=False)]


def _kind(delta: Delta) -> str | None:
    """The one kind of output that it holds. None if it holds several, or anything else."""
    frame = delta.frame
    if frame and frame.is_notice:
        return None
    if frame and frame.fields and any(value for key, value in frame.fields.items() if key != "role"):
        return None
    if delta.calls:
        return None if delta.thought or delta.content else "calls"
    if delta.thought:
        return None if delta.content else "thought"
    return "content" if delta.content else None


class EqualRuns:
    """Splits a chunk now and then, so that a long run of equal ones is never an error. Merging can make such a run."""

    def __init__(self) -> None:
        self._content = ""
        self._run = 0  # how many deltas in a row have had that content

    def broken_up(self, deltas: list[Delta]) -> list[Delta]:
        passed = []
        for delta in deltas:
            if delta.content != self._content:
                self._content = delta.content
                self._run = 0
            self._run += 1
            if self._run >= _LONGEST_EQUAL_RUN and len(delta.content) > 1:
                self._run = 0
                passed += _in_two(delta)
            else:
                passed.append(delta)
        return passed


def _in_two(delta: Delta) -> list[Delta]:
    """The first part keeps all else that the delta holds, such as its logprobs."""
    first = replace(delta, content=delta.content[:1])
    second = Delta(content=delta.content[1:])
    if delta.frame:
        second.frame = Frame(delta.frame.envelope)
    return [first, second]


class Load:
    """How many tokens a second this worker's streams bring in. Each `GuardedStream` adds its own."""

    def __init__(self) -> None:
        self.streams = 0
        self._since = 0.0
        self._tokens = 0
        self._rate = 0.0

    @property
    def is_heavy(self) -> bool:
        return self.streams > 1 and self._rate >= BUSY_TOKENS_PER_SECOND

    def add(self, tokens: int, now: float) -> None:
        self._tokens += tokens
        if now - self._since >= _SAMPLE_SECONDS:
            self._rate = self._tokens / (now - self._since)
            self._since = now
            self._tokens = 0
