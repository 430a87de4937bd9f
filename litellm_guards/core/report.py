"""Why a turn was cut or rescued, and what to tell the model about it."""

from dataclasses import dataclass
from enum import StrEnum

from litellm_guards.core import Json
from litellm_guards.core.causes import Cause
from litellm_guards.core.request import demands_call, may_call

WRAP_UP = "\n\nI have thought enough, so I will stop here and give my answer now.\n"
WRAP_UP_WITH_TOOLS = (
    "\n\nI have thought enough. If a tool fits, I will call it now, in exactly the given format. "
    "If none fits, or I have its result, I will say so.\n"
)
"""Told only to answer, a model often describes its call. Told to call, it does so where no tool fits."""
WRAP_UP_TO_CALL = "\n\nI have thought enough. I will call the tool now, in exactly the given format.\n"
WRAP_UP_OF_A_QUESTION = "\n\nI have thought enough. I will reply with one word, yes or no, and nothing else.\n"
"""Where the model was asked whether it meant a call, its wrap-up must not decide that for it."""


def wrap_up(body: Json) -> str:
    """The words that end a thought which is carried on."""
    if demands_call(body):
        return WRAP_UP_TO_CALL
    return WRAP_UP_WITH_TOOLS if may_call(body) else WRAP_UP


class Action(StrEnum):
    STOPPED = "stopped"
    ANSWERED = "answered"
    PASSED = "passed"
    """A rescue was declined or did not work, and the turn went on as it came."""


class Part(StrEnum):
    """What the model was writing."""

    THOUGHT = "thought"
    ANSWER = "answer"
    CALL = "call"


@dataclass(frozen=True)
class Cut:
    """What went wrong with a turn, and where. `limit` and `used` are None where no limit is involved."""

    cause: Cause
    limit: float | None
    used: float | None
    part: Part
    is_unmarked: bool = False
    """Whether it was in a thought that the client got as content with no marker, and so would take for an answer."""


LOOP_NOTICE = "[This reply was cut off because the model kept repeating itself.]"
ACT_NOW = "Do not start over or think at length. Give your answer, or make your next tool call, now."
_STEERS = {
    Part.THOUGHT: "Your reasoning was cut off because {why}. " + ACT_NOW,
    Part.ANSWER: "Your reply was cut off because {why}. Continue from exactly where it stopped, and keep it short.",
    Part.CALL: (
        "Your last tool call was cut off because {why}, so it was not run. "
        "Work in smaller pieces: split it into several shorter calls."
    ),
}
_LOOP_STEERS = _STEERS | {
    Part.ANSWER: "Your reply was cut off because {why}. Leave the repeated part behind, and give a short final answer.",
    Part.CALL: "Your last tool call was cut off because {why}, so it was not run. Try again without the repeats.",
}


def steer(cut: Cut) -> str | None:
    """The message that gets a model going again after this cut, if one can."""
    why = cut.cause.facts.told_to_model
    if why is None:
        return None
    steers = _LOOP_STEERS if cut.cause is Cause.LOOP else _STEERS
    return steers[cut.part].format(why=why)


@dataclass(frozen=True)
class Report:
    """What the client is told of a turn that the guard touched, as `guards` in the reply."""

    cut: Cut
    action: Action
    steer: str | None = None

    def as_json(self) -> Json:
        fields: Json = {
            "cause": self.cut.cause.value,
            "action": self.action.value,
            "limit": self.cut.limit,
            "used": self.cut.used,
            "steer": self.steer,
        }
        if self.cut.is_unmarked and self.steer:
            fields["unmarked_thought"] = True
        return fields


class Phase(StrEnum):
    WAITING = "waiting"
    THINKING = "thinking"
    ANSWERING = "answering"
    CALLING = "calling"
    ENDED = "ended"


@dataclass(frozen=True)
class Outcome:
    """What a turn has come to."""

    thinking_tokens: int = 0
    output_tokens: int = 0
    report: Report | None = None
    earlier: Report | None = None
    """The first, where a turn had a rescue and something else as well. `report` tells of the last."""

    @classmethod
    def of(cls, thinking_tokens: int, output_tokens: int, reports: list[Report]) -> "Outcome":
        if not reports:
            return cls(thinking_tokens, output_tokens)
        last = reports[-1]
        for report in reports:
            cause = report.cut.cause
            if cause is not last.cut.cause and (cause.is_rescue or last.cut.cause.is_rescue):
                return cls(thinking_tokens, output_tokens, last, earlier=report)
        return cls(thinking_tokens, output_tokens, last)
