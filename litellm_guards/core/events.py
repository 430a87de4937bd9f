"""What a `Turn` is fed. `output` is always the turn's output so far, in tokens."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Thought:
    text: str
    tokens: int
    output: int


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    output: int


@dataclass(frozen=True, slots=True)
class Call:
    output: int


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str
    output: int
    context: int | None = None
    """The prompt plus the output, where the server said."""


Event = Thought | Answer | Call | Finish
