"""What a model's past turns say about its thinking budget. Memory follows the distinct lengths, not the turns."""

import math
from collections import Counter
from dataclasses import dataclass, field

BUDGETS = (500, 1000, 2000, 4000, 8000, 16000, 32000, 64000)
MOST_CUT = 0.05
"""The share of turns that a recommended budget may cut."""


class Lengths(Counter[int]):
    """How many turns had each length."""

    def percentile(self, percent: int) -> int:
        left = math.ceil(self.total() * percent / 100)
        return next(length for length in sorted(self) if (left := left - self[length]) <= 0)

    def between(self, low: float, high: float = math.inf) -> int:
        return sum(turns for length, turns in self.items() if low <= length < high)

    def tokens_above(self, floor: int) -> int:
        return sum((length - floor) * turns for length, turns in self.items() if length > floor)


@dataclass(frozen=True)
class Effect:
    budget: int
    turns_cut: float
    tokens_saved: float
    turns_unknown: float
    """The share that was cut short of this budget, and so may or may not have reached it."""


@dataclass
class Traffic:
    thinking: Lengths = field(default_factory=Lengths)
    output: Lengths = field(default_factory=Lengths)
    cut_short: Lengths = field(default_factory=Lengths)
    """Thoughts that did not end by themselves. Each would have been longer, by an amount that nobody knows."""

    def add(self, thinking: int, output: int, *, was_cut_short: bool) -> None:
        self.thinking[thinking] += 1
        self.output[output] += 1
        if was_cut_short:
            self.cut_short[thinking] += 1

    def effect(self, budget: int) -> Effect:
        turns = self.thinking.total()
        saved = self.thinking.tokens_above(budget) / self.output.tokens_above(0)
        return Effect(budget, self.thinking.between(budget) / turns, saved, self.cut_short.between(0, budget) / turns)

    def recommended(self) -> int | None:
        """The lowest budget known to cut few turns. Where cuts hide that, the lowest that may, to try next."""
        if not self.thinking.between(1):
            return None
        effects = [self.effect(budget) for budget in BUDGETS]
        sure = (effect.budget for effect in effects if effect.turns_cut + effect.turns_unknown <= MOST_CUT)
        hopeful = (effect.budget for effect in effects if effect.turns_cut <= MOST_CUT)
        return next(sure, None) or next(hopeful, BUDGETS[-1])
