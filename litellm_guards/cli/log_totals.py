"""Adds up a turn log for `report`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from litellm_guards.cli.rereading import Rereading
from litellm_guards.cli.selection import Selection
from litellm_guards.cli.tuning import Traffic
from litellm_guards.cli.turn_file import TurnFile
from litellm_guards.core.causes import RESCUES
from litellm_guards.core.report import Action
from litellm_guards.telemetry.record import Record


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
        if turn.cached_share is not None:
            self.rereading[turn.model].add(turn)


def add_up(path: Path, selection: Selection | None = None) -> LogTotals:
    totals = LogTotals()
    file = TurnFile(path)
    for turn in file:
        if selection is None or selection.holds(turn.model, turn.key_alias, turn.time):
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
    return "unknown" if turn.earlier_cause in RESCUES else Action.ANSWERED.value
