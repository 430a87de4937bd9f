"""Content that starts with no marker, and so may be an answer or a thought.

Where the template opens the thought and the server leaves it inline, the stream starts just as an answer does. Only the
rendered prompt tells them apart, so until it has come the content is taken for an answer.
"""

from litellm_guards.rules.families import FAMILIES, has_close
from litellm_guards.rules.stream.loops import LoopDetector

_LONGEST_CLOSE = max(len(family.closes) for family in FAMILIES)


class BareContent:
    """Kept by a `Transcript`, so that the content can be counted as a thought after all if the prompt shows that."""

    def __init__(self, *, detect_loops: bool) -> None:
        self.tokens = 0
        self.pieces: list[str] = []
        self.loops = LoopDetector(in_thought=True)
        self._detect_loops = detect_loops
        self._end = ""

    def is_closed_by(self, text: str) -> bool:
        return has_close(self._end + text)

    def add(self, text: str, tokens: int) -> None:
        self.tokens += tokens
        self.pieces.append(text)
        self._end = self._end[-_LONGEST_CLOSE:] + text
        if self._detect_loops:
            self.loops.feed(text, self.tokens)
