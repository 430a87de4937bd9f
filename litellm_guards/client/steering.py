"""The client's half: what to do when a turn ends. The pi extension follows the same table of cases."""

from dataclasses import dataclass
from enum import StrEnum

from litellm_guards.rules import Json
from litellm_guards.rules.causes import RESCUES, Cause
from litellm_guards.rules.outcome import Action

MOST_STEERS = 3
NOTES_CHARACTERS = 4000
NOTES_HEADING = "Notes from the reasoning that was cut off:\n"
_CUTS = tuple(cause for cause in Cause if not cause.is_rescue)
_GAP = "\n[...]\n"


class SteeringError(Exception):
    """Steering ended without an answer."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text
        """As much of the answer as had been written."""


class GaveUp(SteeringError):
    """The turn after the last steer was cut too."""


class NeedsCompaction(SteeringError):
    """The window is full. Shorten the conversation and ask again."""


class Decision(StrEnum):
    DONE = "done"
    STEER = "steer"
    COMPACT = "compact"
    GIVE_UP = "give_up"


@dataclass
class Steering:
    """Counts the steers in a row. `SteeredRequest` asks it what to do after each turn."""

    steers: int = 0

    @property
    def asks_for_answer(self) -> bool:
        """Whether the next request follows the last steer, and so sets `on_thinking_cut` to `answer`."""
        return self.steers >= MOST_STEERS

    def turn_ended(self, finish_reason: str | None, report: Json | None) -> Decision:
        if finish_reason != "length":
            self.steers = 0
            return Decision.DONE
        if report is None or not _needs_a_decision(report):
            return Decision.DONE
        if report["cause"] == Cause.CONTEXT_WINDOW:
            return Decision.COMPACT
        if self.steers >= MOST_STEERS or not report.get("steer"):
            return Decision.GIVE_UP
        self.steers += 1
        return Decision.STEER


def _needs_a_decision(report: Json) -> bool:
    """Not where the turn was `passed` as it came, nor for a cause or an action of a later release."""
    cause = report.get("cause")
    is_known = cause in _CUTS or (cause in RESCUES and bool(report.get("steer")))
    return is_known and report.get("action", Action.STOPPED) in (Action.STOPPED, Action.ANSWERED)


def notes(thought: str) -> str:
    """What to carry forward, since templates drop earlier reasoning: how it began, and above all where it got to."""
    thought = thought.strip()
    if not thought:
        return ""
    if len(thought) > NOTES_CHARACTERS:
        head = NOTES_CHARACTERS // 4
        tail = NOTES_CHARACTERS - head - len(_GAP)
        thought = thought[:head] + _GAP + thought[-tail:]
    return NOTES_HEADING + thought
