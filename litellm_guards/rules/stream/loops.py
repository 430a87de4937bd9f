"""Finds text that has fallen into exact repetition.

Now and then we look at the end of the text. Its last characters are sought a little earlier, the distance is taken for
a period, and the text is a loop if it equals itself, shifted by that period, for long enough. Tables, lists and honest
re-checking differ somewhere, so only a verbatim loop lasts. The end is kept reversed, so all this is about prefixes.
"""

import re
from collections import deque
from typing import NamedTuple

LOOP_TOKENS = 700
LOOP_CHARACTERS = 3000  # the same length, for a server whose tokens can only be estimated
LONG_LOOP_CHARACTERS = 16_000
"""For data in a thought, and for words in an answer or a call. There, data is left to the output limit."""
LOOP_COPIES = 5
LONGEST_PERIOD = 8192

# A sample at least as long as the period can be found at no shorter distance. Five copies have room for one of these.
_SAMPLE_LENGTHS = (256, 1024, 4096, LONGEST_PERIOD)
_KEPT = LOOP_COPIES * LONGEST_PERIOD
_WORD = re.compile(r"[^\W_]+")
_DATUM = re.compile(
    r"0?x[0-9a-f]+|(?:[0-9a-f]{2})+|\d+[a-z]{0,2}\d*|([a-z])\1*|true|false|null|none|nan", re.IGNORECASE
)
_ESCAPED_BLANKS = {"\\n": "\n", "\\t": "\t", "\\r": ""}  # as a call's arguments have them
_BASE64 = re.compile(r"[A-Za-z0-9+/=]*")
_BASE64_LINE = 60  # characters, at least
_CELL_BORDER = re.compile(r"[|\t]|[,;]\S")
_HTML_CELL = re.compile(r"<t[dh]\b")


class _Look(NamedTuple):
    """How long the text was at one look."""

    tokens: int
    characters: int


class LoopDetector:
    """Watches one thought, answer or call. A `Transcript` feeds it, and reads `found`."""

    def __init__(self, *, in_thought: bool = True) -> None:
        self.found = False
        self._in_thought = in_thought
        # Characters between two looks.
        self._stride = 32 if in_thought else 1000
        self._unseen = ""
        self._reversed = ""
        self._characters = 0
        self._recent_looks: deque[_Look] = deque()

    def feed(self, text: str, tokens: int = 0) -> None:
        """`tokens` is the thinking so far, this text included."""
        self._unseen += text
        if len(self._unseen) < self._stride:
            return
        self._characters += len(self._unseen)
        self._reversed = (self._unseen[-_KEPT:][::-1] + self._reversed)[:_KEPT]
        self._unseen = ""

        length = self._length_of_thought_loop(tokens) if self._in_thought else LONG_LOOP_CHARACTERS
        if self._ends_in_loop(length):
            self.found = True

    def _length_of_thought_loop(self, tokens: int) -> int:
        """How many characters the last `LOOP_TOKENS` tokens took, or `LOOP_CHARACTERS` if that is less."""
        loop_start = _Look(tokens - LOOP_TOKENS, self._characters - LOOP_CHARACTERS)
        looks = self._recent_looks
        looks.append(_Look(tokens, self._characters))
        # Keep the last look that lies before that start, and those after it.
        while len(looks) > 1:
            second = looks[1]
            if second.tokens > loop_start.tokens and second.characters > loop_start.characters:
                break
            looks.popleft()

        oldest = looks[0]
        if oldest.tokens > loop_start.tokens:
            return LOOP_CHARACTERS
        return min(self._characters - oldest.characters, LOOP_CHARACTERS)

    def _ends_in_loop(self, length: int) -> bool:
        end = self._reversed
        if len(end) < length:
            return False
        for sample in _SAMPLE_LENGTHS:
            period = end.find(end[:sample], 1, LONGEST_PERIOD + sample)
            if period < 0:
                return False
            if not self._has_period(period, max(length, LOOP_COPIES * period)):
                continue
            if self._in_thought and self._has_period(period, LONG_LOOP_CHARACTERS):
                return True
            return not _may_be_data(end[:period][::-1])
        return False

    def _has_period(self, period: int, length: int) -> bool:
        return len(self._reversed) >= length and self._reversed.startswith(self._reversed[period:length])


def _may_be_data(period: str) -> bool:
    """Whether it is numbers, a grid of marks or letters, base64, or the rows of a table. Blanks alone are not."""
    # A period may start within an escape or a word, so take three copies and leave out their torn ends.
    text = period * 3
    for escaped, blank in _ESCAPED_BLANKS.items():
        text = text.replace(escaped, blank)
    text = text[1:-1]
    if not text.strip():
        return False

    words = _WORD.findall(text)[1:-1]
    if period.isalnum():  # the whole loop is one word
        words = [period * 2]
    return all(_DATUM.fullmatch(word) for word in words) or _is_base64(text) or _has_rows(text)


def _is_base64(text: str) -> bool:
    lines = text.split("\n")
    is_wrapped_wide = all(len(line) >= _BASE64_LINE for line in lines[1:-1])
    return is_wrapped_wide and not text.islower() and all(map(_BASE64.fullmatch, lines))


def _has_rows(text: str) -> bool:
    if _HTML_CELL.search(text):
        return True
    lines = [line.strip() for line in text.split("\n")[1:-1] if line.strip()]
    return bool(lines) and all(_CELL_BORDER.search(line) for line in lines)
