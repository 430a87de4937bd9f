"""What a turn comes to: where it was cut, what the guard did about that, and what the client is told."""

from dataclasses import dataclass
from enum import StrEnum

from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause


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
