"""Adds up a turn log for `report`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from litellm_guards.cli.monitor.selection import Selection
from litellm_guards.cli.monitor.tuning import Traffic
from litellm_guards.cli.monitor.turn_file import TurnFile
from litellm_guards.rules import Json
from litellm_guards.rules.causes import RESCUES
from litellm_guards.rules.outcome import Action
from litellm_guards.telemetry.record import Record


@dataclass
class Rereading:
    """How much of its prompts one model's server read twice, in the turns for which it told of its cache."""

    turns: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    seconds: float = 0
    misses: Counter[str] = field(default_factory=Counter)
    lost_tokens: Counter[str] = field(default_factory=Counter)
    lost_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, turn: Record) -> None:
        prompt = turn.prompt_tokens or 0
        read = max(prompt - (turn.cached_tokens or 0), 0)
        self.turns += 1
        self.prompt_tokens += prompt
        self.cached_tokens += prompt - read
        self.seconds += turn.seconds
        if not (turn.cache_miss and read):
            return
        reread = min(turn.reread_tokens or read, read)
        # After a retry, the wait for the first token began before this attempt did.
        wait = min(turn.first_token_seconds or 0, turn.seconds)
        self.misses[turn.cache_miss] += 1
        self.lost_tokens[turn.cache_miss] += reread
        self.lost_seconds[turn.cache_miss] += wait * reread / read

    def as_json(self) -> Json:
        return {
            "turns": self.turns,
            "cached_share": self.cached_tokens / self.prompt_tokens,
            "token_share": self.lost_tokens.total() / self.prompt_tokens,
            "time_share": sum(self.lost_seconds.values()) / (self.seconds or 1),
            "causes": [
                {
                    "cache_miss": miss,
                    "turns": self.misses[miss],
                    "tokens": tokens,
                    "seconds": round(self.lost_seconds[miss], 1),
                }
                for miss, tokens in self.lost_tokens.most_common()
            ],
        }


@dataclass
class LogTotals:
    """All that `report` keeps of a log. It doesn't grow with the number of turns."""

    traffic: defaultdict[str, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    rereading: defaultdict[str, Rereading] = field(default_factory=lambda: defaultdict(Rereading))
    causes: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """Cut and rescued turns, by model, cause, action and mode."""
    mends: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """Mended requests, by model, mend and mode."""
    without_output: int = 0
    not_selected: int = 0
    torn: int = 0
    first_torn: int | None = None

    def add(self, turn: Record) -> None:
        if turn.earlier_cause:
            self.causes[turn.model, turn.earlier_cause, _earlier_action(turn), turn.mode] += 1
        if turn.cause:
            self.causes[turn.model, turn.cause, turn.action or "", turn.mode] += 1
        for mend in turn.mends:
            self.mends[turn.model, mend, turn.mode] += 1
        if not turn.output_tokens:
            self.without_output += 1
            return
        self.traffic[turn.model].add(turn)
        if turn.prompt_tokens and turn.cached_tokens is not None:
            self.rereading[turn.model].add(turn)


def add_up(path: Path, selection: Selection) -> LogTotals:
    totals = LogTotals()
    file = TurnFile(path)
    wants_all = selection.is_everything
    for turn in file:
        if wants_all or selection.holds(turn):
            totals.add(turn)
        else:
            totals.not_selected += 1
    totals.torn = file.torn
    totals.first_torn = file.first_torn
    return totals


def _earlier_action(turn: Record) -> str:
    if turn.earlier_action:
        return turn.earlier_action
    # An older line lacks it. A cut thought must have been carried on, but a rescue may have failed.
    if turn.earlier_cause in RESCUES:
        return "unknown"
    return Action.ANSWERED.value
