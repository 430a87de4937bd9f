"""The fewest tokens that a prompt can come to, which shows an overflow on a server that would drop part of it."""

import re
from collections.abc import Iterator

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS
from litellm_guards.rules.request import history

_MARKS = r"!-/:-@\[-`{-~"
_HAN = r"\u4e00-\u9fff"
# A word, three digits or a run of marks: tokenizers split there before they merge. Chinese has no blanks to split at.
_PIECE = re.compile(rf"[{_HAN}]{{2}}|[{_MARKS}]?[^\s\d{_MARKS}{_HAN}]{{1,24}}|\d{{1,3}}|[{_MARKS}]+")
_MOST_CHARACTERS = 2_000_000  # the rest goes uncounted, which leaves it a lower bound


def least_tokens(body: Json) -> int:
    """Only text that every template shows is counted: no old thought, no image and no tool's schema."""
    text = " ".join(_texts(body))
    _, pieces = _PIECE.subn("", text[:_MOST_CHARACTERS])
    return pieces


def _texts(body: Json) -> Iterator[str]:
    if body.get("tool_choice") != "none":
        yield from _of_functions(body.get("tools"), "description")
    for message in body["messages"]:
        for part in history.parts_of(message):
            if not isinstance(part, str):
                continue
            if message.get("role") == "assistant":
                _, _, part = part.rpartition(THINK_TAGS.closes)
            yield part
        yield from _of_functions(message.get("tool_calls"), "arguments")


def _of_functions(calls_or_tools: object, field: str) -> Iterator[str]:
    if not isinstance(calls_or_tools, list):
        return
    for entry in calls_or_tools:
        function = history.function_of(entry)
        if function and isinstance(function.get(field), str):
            yield function[field]
