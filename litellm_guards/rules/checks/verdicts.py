"""What a check may say of a generation. The turn decides whether there is room, time and patience left to act on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Union

from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.stream.delta import Call
from litellm_guards.rules.stream.ended import Ended

Verdict = Union["Repair", "Decline", "Record", "CarryOn", "Question"]


@dataclass(frozen=True)
class Repair:
    """Deliver this text and these calls, in place of those that were held. The later checks see them too."""

    cause: Cause
    text: str
    calls: Sequence[Call] = ()


@dataclass(frozen=True)
class Decline:
    """The generation can't be saved, so it goes on as it came. After a retry for calls, the first answer stands."""

    cause: Cause


@dataclass(frozen=True)
class Record:
    """The generation is most likely healthy, so the client gets no report. Only the log tells of the doubt."""

    cause: Cause


@dataclass(frozen=True)
class CarryOn:
    """End the thought with a wrap-up, and have the model go on to its answer."""

    cause: Cause


class Takes(Enum):
    """What the client gets of a retry. Whichever it is, it never gets a call of the generation that was asked about."""

    ANSWER = auto()
    """All of it, as it is written. Where the client has had words already, the turn takes only `CALLS` instead."""
    ANSWER_WITHOUT_THOUGHT = auto()
    """The client has had a thought that was cut. It gets the end of that, and then the retry's answer."""
    CALLS = auto()
    """Only its calls, if it ended by itself and they are all valid. The first answer's words stand."""


@dataclass(frozen=True)
class Question:
    """Send the request again, with more messages at the end of its history. The client never sees those.

    Each kind of question is a subclass, which stands beside the check that asks it. If the retry brings nothing better,
    the client gets the generation that was asked about, as it came.
    """

    cause: Cause

    takes: ClassVar[Takes] = Takes.ANSWER
    most_times: ClassVar[int] = 1
    """How often a turn may ask this kind of question for one cause."""
    wrap_up: ClassVar[str | None] = None
    """The words that end the retry's thought if that is cut, where the usual ones would decide the reply."""

    def messages(self, first: Ended) -> tuple[Json, ...]:
        """What to add to the history. `first` is the generation that is asked about."""
        return ()

    def text_before_calls(self, first: Ended) -> str:
        """Of the text that was held, what the client gets if the retry brings calls."""
        return "" if first.broken else first.held

    def reply_schema(self, first: Ended) -> Json | None:
        """A JSON schema that the server should hold the retry to."""
        return None

    def check_reply(self, retry: Ended) -> Verdict | None:
        """For a question that takes `CALLS`: judge the retry, before the usual checks of its answer.

        Return None to accept the calls that it made, a `Repair` to make calls of its words, another question, or
        `Decline`. Its text never reaches the client, and if it ends with no call, the first answer stands.
        """
        return None


@dataclass(frozen=True)
class Note(Question):
    """Tell the model what went wrong, and have it try again. After words of an answer, only calls can be added."""

    note: str
    said: str = ""
    """What the model is shown of its last reply."""

    def messages(self, first: Ended) -> tuple[Json, ...]:
        return exchange(self.said, self.note)


@dataclass(frozen=True)
class Steer(Note):
    """Show the model its thought, turn its thinking off, and have it answer."""

    takes = Takes.ANSWER_WITHOUT_THOUGHT


@dataclass(frozen=True)
class Resend(Question):
    """Send the same request again. The model is asked nothing, so this is none of a turn's two questions."""

    most_times = 4  # a turn that ran out of shared cache may meet others that are on their first try


def exchange(said: str, note: str) -> tuple[Json, ...]:
    """The model's reply, unless it is blank, and our note on it."""
    from_us = {"role": "user", "content": note}
    if not said.strip():
        return (from_us,)
    return {"role": "assistant", "content": said}, from_us
