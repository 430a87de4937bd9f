"""A thought that the server leaves in the content, between its family's markers."""

import re
from dataclasses import dataclass

from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

from litellm_guards.rules.families import FAMILIES, has_close

_CLOSES = "|".join(re.escape(family.closes) for family in FAMILIES)
# A closing marker, but not one that a sentence mentions: after a quote it never counts, and after a space only at the
# end of a line.
_BARE_CLOSE = re.compile(rf"""(?<![`'" ])(?:{_CLOSES})|(?<= )(?:{_CLOSES})(?=\n)""")
_LONGEST_ENDING = max(len(family.closes + family.answer_header) for family in FAMILIES)


@dataclass(frozen=True)
class Parts:
    thought: str
    answer: str
    missing_close: str = ""
    """The marker that would close a thought that was opened in the content, and cut."""


def split(content: str, *, cut_in_thought: bool = False) -> Parts:
    """Where the template opens the thought, the content has its close alone or, after a cut, no marker at all."""
    start = content.lstrip()
    for family in FAMILIES:
        if start.startswith(family.opens):
            thought, closed, answer = start.removeprefix(family.opens).partition(family.closes)
            if not closed:
                return Parts(thought, "", missing_close=family.closes)
            return Parts(thought, _without_lead_in(answer))
    if cut_in_thought:
        return Parts(content, "")

    close = _BARE_CLOSE.search(content)
    if close is None:
        return Parts("", content)
    before = content[: close.start()]
    if any(family.opens in before for family in FAMILIES):  # an answer that quotes a pair of markers
        return Parts("", content)
    return Parts(before, _without_lead_in(content[close.end() :]))


def _without_lead_in(answer: str) -> str:
    """Less what a family writes between its close and its answer, or as much of that as has come."""
    answer = answer.lstrip("\n")
    for family in FAMILIES:
        if family.answer_header.startswith(answer):
            return ""
        answer = answer.removeprefix(family.answer_header)
    return answer


def put(parts: Parts, into: ChatCompletionMessage | ChoiceDelta) -> None:
    into.content = parts.answer
    if parts.thought:
        setattr(into, "reasoning_content", parts.thought)  # noqa: B010 (the SDK's types lack the field)


class ThoughtMover:
    """Moves a streamed turn's inline thought to `reasoning_content`. Content waits until the answer has begun."""

    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._tail = ""  # to find a close that came in pieces, and still see it until the answer has begun
        self._has_moved = False

    def move(self, delta: ChoiceDelta, *, is_last: bool, cut_in_thought: bool) -> None:
        """Change the delta in place."""
        if self._has_moved:
            return
        piece = delta.content or ""
        delta.content = None
        self._waiting.append(piece)
        latest = self._tail + piece
        self._tail = latest.rstrip()[-_LONGEST_ENDING:]
        if not (is_last or has_close(latest)):
            return
        parts = split("".join(self._waiting), cut_in_thought=cut_in_thought)
        if is_last or (parts.thought and parts.answer):
            put(parts, delta)
            self._has_moved = True
