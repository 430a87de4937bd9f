"""What a model's past turns say about its thinking budget. Memory grows only with distinct lengths."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from litellm_guards.cli.limits import budget_within
from litellm_guards.rules.causes import RESCUES, Cause
from litellm_guards.rules.outcome import Action, Part
from litellm_guards.telemetry.record import Failure, Record

BUDGETS = (500, 1000, 2000, 4000, 8000, 16000, 32000, 64000)
MAX_SHARE_CUT = 0.05
"""The share of turns that a recommended budget may cut."""
FEWEST_TURNS = 30
"""With fewer, a single long thought decides whether a budget cuts more than that share."""
_MIN_ANSWER_TOKENS = 256  # the default of min_output_tokens, which `doctor` wants beside a budget
_UNFINISHED = {"length", *Failure}
_ROOM_LIMITS = (Cause.ANSWER_ROOM, Cause.OUTPUT_CAP, Cause.CLIENT_LIMIT, Cause.CONTEXT_WINDOW)


class Lengths(defaultdict[int, int]):
    """How many turns had each length. A `Counter` is slower to add to."""

    def __init__(self) -> None:
        super().__init__(int)

    def total(self) -> int:
        return sum(self.values())

    def percentile(self, percent: int) -> int:
        left = math.ceil(self.total() * percent / 100)
        for length in sorted(self):
            left -= self[length]
            if left <= 0:
                return length
        return 0

    def between(self, low: float, high: float = math.inf) -> int:
        return sum(turns for length, turns in self.items() if low <= length < high)

    def tokens_above(self, floor: int) -> int:
        return sum((length - floor) * turns for length, turns in self.items() if length > floor)


@dataclass(frozen=True)
class Effect:
    """What a budget would do, in shares of the turns that did not loop and of their output."""

    budget: int
    turns_cut: float
    tokens_saved: float
    turns_unknown: float
    """The share that was cut short of this budget, and so may or may not have reached it."""


@dataclass
class Traffic:
    """How long one model thought and wrote. `report` adds each of its turns, and asks what a budget would do."""

    thinking: Lengths = field(default_factory=Lengths)
    output: Lengths = field(default_factory=Lengths)
    window: int | None = None
    """As of the latest turn that had one."""
    thoughts_cut_short: int = 0
    loops: int = 0
    """Thoughts that repeated themselves. More room would not have helped them, so the recommendation ignores them."""
    out_of_room: int = 0
    """Thoughts that the output limit or the window ended. A higher budget would not have helped them."""
    cut_lengths: Lengths = field(default_factory=Lengths)
    """The other thoughts that were cut short. Each would have been longer, by an amount that nobody knows."""
    cut_by_guard: int = 0
    """How many of those the guard cut in enforce mode. Observe mode would have let them run."""
    _looped_thinking: Lengths = field(default_factory=Lengths)
    _looped_output: int = 0

    def add(self, turn: Record) -> None:
        self.thinking[turn.thinking_tokens] += 1
        self.output[turn.output_tokens] += 1
        self.window = turn.window or self.window
        if turn.cause or turn.action or turn.finish_reason in _UNFINISHED:
            self._add_unfinished(turn)

    def _add_unfinished(self, turn: Record) -> None:
        was_cut_short = _was_cut_by_guard(turn) or _ended_in_thinking(turn)
        if was_cut_short:
            self.thoughts_cut_short += 1
        if _looped(turn):
            self.loops += 1
            self._looped_thinking[turn.thinking_tokens] += 1
            self._looped_output += turn.output_tokens
            return
        if not was_cut_short:
            return
        if _ran_out_of_room(turn):
            self.out_of_room += 1
            return
        self.cut_lengths[turn.thinking_tokens] += 1
        if _was_cut_by_guard(turn):
            self.cut_by_guard += 1

    @property
    def useful_turns(self) -> int:
        """Those that a recommendation rests on."""
        return self.thinking.total() - self.loops

    def effect(self, budget: int) -> Effect:
        turns = self.useful_turns or 1
        output = self.output.tokens_above(0) - self._looped_output
        saved = self.thinking.tokens_above(budget) - self._looped_thinking.tokens_above(budget)
        return Effect(
            budget=budget,
            turns_cut=self._useful_turns_reaching(budget) / turns,
            tokens_saved=saved / (output or 1),
            turns_unknown=self.cut_lengths.between(0, budget) / turns,
        )

    def _useful_turns_reaching(self, thinking_tokens: int) -> int:
        return self.thinking.between(thinking_tokens) - self._looped_thinking.between(thinking_tokens)

    def recommended(self) -> int | None:
        """The lowest budget known to cut few turns. Where cuts hide that, the lowest that may, to try next.

        Where no such budget fits the window, it is the highest that does.
        """
        if self.useful_turns < FEWEST_TURNS or not self._useful_turns_reaching(1):
            return None
        budgets = [budget for budget in BUDGETS if budget + _MIN_ANSWER_TOKENS <= (self.window or math.inf)]
        if not budgets:
            return budget_within(self.window or 0)
        effects = [self.effect(budget) for budget in budgets]
        for effect in effects:
            if effect.turns_cut + effect.turns_unknown <= MAX_SHARE_CUT:
                return effect.budget
        for effect in effects:
            if effect.turns_cut <= MAX_SHARE_CUT:
                return effect.budget
        return budgets[-1]


def _had_earlier_cut(turn: Record) -> bool:
    """Whether its thinking was cut and carried on, and it then needed a rescue too."""
    return turn.earlier_cause is not None and turn.earlier_cause not in RESCUES


def _was_cut_by_guard(turn: Record) -> bool:
    if turn.observed:
        return False
    if _had_earlier_cut(turn):
        return True
    if turn.cause in RESCUES or turn.action == Action.PASSED:
        return False
    return turn.cut_in == Part.THOUGHT or turn.action == Action.ANSWERED


def _ended_in_thinking(turn: Record) -> bool:
    return turn.finish_reason in _UNFINISHED and turn.thinking_tokens >= turn.output_tokens


def _looped(turn: Record) -> bool:
    return turn.earlier_cause == Cause.LOOP or (turn.cause == Cause.LOOP and turn.cut_in == Part.THOUGHT)


def _ran_out_of_room(turn: Record) -> bool:
    cause = turn.earlier_cause if _had_earlier_cut(turn) else turn.cause
    return cause in _ROOM_LIMITS and not turn.observed
