"""Why a turn was cut, and what to tell the model about it."""

from dataclasses import dataclass
from enum import StrEnum

from litellm_guards.core import Json

WRAP_UP = "\n\nI have thought enough, so I will stop here and give my answer now.\n"
"""Ends a thought that is carried on to an answer."""


class Cause(StrEnum):
    THINKING_BUDGET = "thinking_budget"
    LOOP = "loop"
    DEADLINE = "deadline"
    OUTPUT_CAP = "output_cap"
    CONTEXT_WINDOW = "context_window"
    CLIENT_LIMIT = "client_limit"


class Action(StrEnum):
    STOPPED = "stopped"
    ANSWERED = "answered"


class Part(StrEnum):
    """What the model was writing."""

    THOUGHT = "thought"
    ANSWER = "answer"
    CALL = "call"


@dataclass(frozen=True)
class Cut:
    cause: Cause
    limit: float
    used: float
    part: Part
    carry_on: bool = False


_ACT_NOW = "Do not start over or think at length. Give your answer, or make your next tool call, now."
_WHY = {
    Cause.THINKING_BUDGET: "it used up its thinking budget",
    Cause.LOOP: "it kept repeating itself",
    Cause.DEADLINE: "it ran out of time",
    Cause.OUTPUT_CAP: "it reached the output limit",
    Cause.CLIENT_LIMIT: "it reached the output limit",
}
_STEERS = {
    Part.THOUGHT: "Your reasoning was cut off because {why}. " + _ACT_NOW,
    Part.ANSWER: "Your reply was cut off because {why}. Continue from exactly where it stopped, and keep it short.",
    Part.CALL: (
        "Your last tool call was cut off because {why}, so it was not run. "
        "Work in smaller pieces: split it into several shorter calls."
    ),
}


def steer(cut: Cut) -> str | None:
    """None where no message can help: a full window needs compaction."""
    return _STEERS[cut.part].format(why=_WHY[cut.cause]) if cut.cause in _WHY else None


@dataclass(frozen=True)
class Report:
    cut: Cut
    action: Action

    def as_json(self) -> Json:
        got_its_answer = self.action is Action.ANSWERED and self.cut.carry_on
        return {
            "cause": self.cut.cause.value,
            "action": self.action.value,
            "limit": self.cut.limit,
            "used": self.cut.used,
            "steer": None if got_its_answer else steer(self.cut),
        }
