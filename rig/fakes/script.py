"""What a fake server plays: deltas of one token each, with pauses and faults between them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Delta = dict[str, Any]


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Until:
    """Wait until `condition` is true. It is called in another thread, so it may block for a moment."""

    condition: Callable[[], object]


@dataclass(frozen=True)
class Finish:
    reason: str = "stop"


@dataclass(frozen=True)
class Raw:
    content: bytes


@dataclass(frozen=True)
class Drop:
    """Break the connection. A script that merely runs out ends the response in good order, with no finish reason."""


Step = Delta | Pause | Until | Finish | Raw | Drop


def words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


def think(text: str, field: str = "reasoning_content") -> list[Step]:
    return [{field: word} for word in words(text)]


def say(text: str) -> list[Step]:
    return think(text, "content")


def muse(tokens: int, field: str = "reasoning_content") -> list[Step]:
    """A thought that never repeats itself, in words that are estimated as one token each."""
    letters = str.maketrans("0123456789", "abcdefghij")
    return [{field: " " + str(number).translate(letters)} for number in range(tokens)]


def call(name: str, arguments: str, index: int = 0) -> list[Step]:
    head = {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
    rest = ({"index": index, "function": {"arguments": word}} for word in words(arguments))
    return [{"tool_calls": [fragment]} for fragment in (head, *rest)]


def paced(steps: list[Step], seconds: float) -> list[Step]:
    """With a pause after each step."""
    script: list[Step] = []
    for step in steps:
        script += [step, Pause(seconds)]
    return script


def in_turn(*scripts: list[Step]) -> Callable[[object], list[Step]]:
    """Plays the next script for each request."""
    remaining = iter(scripts)
    return lambda _: next(remaining)
