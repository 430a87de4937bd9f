"""A generation that has ended, as the checks see it."""

from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.stream.delta import Call, Delta
from litellm_guards.rules.stream.events import Broken
from litellm_guards.settings import Settings

BROKEN_OFF = ("abort", "error", "content_filter")
"""The finish reasons of a generation that the server, and not the model, ended."""


class OutOfTime(Exception):
    """The server was silent for too long. The message is for the client."""


@dataclass(frozen=True)
class Ended:
    """All that a check may go by. A `Generation` makes it, and the `TurnLoop` hands it to each check."""

    body: Json
    """The client's request."""
    tools: Tools
    bounds: Bounds
    """The limits that it ran under."""
    thought: str
    answer: str
    """All of its text but the thought."""
    held: str
    """The end of the answer, which the client has not had because it may be a call."""
    calls: tuple[Call, ...]
    """The whole calls that may be delivered. The client has had none of them."""
    part: Part
    """What the model was writing last."""
    finish_reason: str
    cut: Cut | None = None
    broken: Broken | None = None
    has_answer: bool = False
    """Whether the model wrote anything but thought and blanks."""
    has_made_calls: bool = False
    """Whether it began any call, even one that was torn or is forbidden."""
    has_sent_a_call_as_text: bool = False
    """Whether the client has had a call as text, from the middle of the answer."""
    can_carry_on: bool = False
    """Whether the server could go on from the thought."""
    was_carried_on: bool = False
    """Whether that has been tried, and brought no answer."""
    wants_answer: bool = False
    """Whether the client would rather have an answer than a cut thought."""
    thoughts_end: tuple[Delta, ...] = ()
    """The wrap-up that closes the thought for the client, should an answer follow."""

    @property
    def settings(self) -> Settings:
        return self.bounds.settings

    @property
    def stopped_by_itself(self) -> bool:
        return not (self.cut or self.broken) and self.finish_reason not in BROKEN_OFF

    @property
    def released(self) -> str:
        """The start of the answer, which was not held."""
        return self.answer.removesuffix(self.held)
