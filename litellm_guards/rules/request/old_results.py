"""Clears the oldest tool results and thoughts of a history, for a client that never compacts.

The server reads a prompt again from its first change, so many steps are cleared at a time. The places to clear up to
are worked out from the start of the history. They stay where they are as it grows, with nothing to remember.
"""

from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS
from litellm_guards.rules.request import estimate
from litellm_guards.rules.request.large_steps import step_starts

NOTE = "[{characters:,} characters left out to save room. If needed, ask again in smaller parts.]"
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking_blocks")

_STRIDE = 2 / 3  # of the room that is left beside the steps which are cleared already
_SHORT_STRIDE = 1 / 8  # of the whole room


class OldResults:
    """One history, cleared up to any `end`, which is the index of a message. `Shortenings` picks the end."""

    def __init__(self, body: Json, shortened: list[Json]) -> None:
        """`shortened` are the body's messages after `shorten_large_steps`."""
        self._kept = shortened
        self._cleared = [_cleared(message) for message in body["messages"]]
        self._tool_tokens = estimate.prompt_tokens({"tools": body.get("tools"), "messages": []})

        # Each has, at an index, the tokens of all messages before it.
        self._kept_before = [0]
        self._cleared_before = [0]
        for kept, cleared in zip(self._kept, self._cleared, strict=True):
            tokens = estimate.message_tokens(kept)
            self._kept_before.append(self._kept_before[-1] + tokens)
            if cleared != kept:
                tokens = estimate.message_tokens(cleared)
            self._cleared_before.append(self._cleared_before[-1] + tokens)

    def messages(self, end: int) -> list[Json]:
        return self._cleared[:end] + self._kept[end:]

    def tokens(self, end: int) -> int:
        """An estimate of the prompt."""
        return self._tool_tokens + self._cleared_before[end] + self._kept_before[-1] - self._kept_before[end]

    def opening(self, least_tokens: int) -> tuple[list[Json], int]:
        """The first steps that come to this many tokens, with nothing cleared, and the estimate of that prompt."""
        end = 0
        for end in step_starts(self._kept):
            if self._kept_before[end] >= least_tokens:
                break
        return self._kept[:end], self._tool_tokens + self._kept_before[end]

    def ends(self, room: int) -> list[int]:
        """The places to clear up to, for a prompt that may be estimated at `room`. The latest step stays."""
        starts = step_starts(self._kept)
        if len(starts) < 2:
            return []

        ends = [starts[0]]
        for start in starts[1:]:
            room_left = room - self._tool_tokens - self._cleared_before[ends[-1]]
            if self._tokens_between(ends[-1], start) >= _STRIDE * room_left:
                ends.append(start)

        # Where the estimate is too low, the window fills up before the history has reached the next place.
        for start in starts[1:]:
            if self._tokens_between(ends[-1], start) >= _SHORT_STRIDE * room:
                ends.append(start)

        if ends[-1] != starts[-1]:
            ends.append(starts[-1])
        return ends[1:]

    def _tokens_between(self, start: int, end: int) -> int:
        return self._kept_before[end] - self._kept_before[start]


def _cleared(message: Json) -> Json:
    if message.get("role") == "tool":
        return _cleared_result(message)
    if message.get("role") == "assistant":
        return _without_thought(message)
    return message


def _cleared_result(result: Json) -> Json:
    characters = _characters(result.get("content"))
    if characters <= len(NOTE):
        return result
    return result | {"content": NOTE.format(characters=characters)}


def _characters(content: Any) -> int:
    if isinstance(content, list):
        return sum(map(_characters, content))
    if isinstance(content, dict) and "text" in content:
        return _characters(content["text"])
    return len(str(content))


def _without_thought(reply: Json) -> Json:
    cleared = {field: value for field, value in reply.items() if field not in _THOUGHT_FIELDS}
    content = cleared.get("content")
    if isinstance(content, str) and content.lstrip().startswith(THINK_TAGS.opens) and THINK_TAGS.closes in content:
        cleared["content"] = content.partition(THINK_TAGS.closes)[2].lstrip()
    return cleared
