"""Finds reasoning that repeats itself exactly, at a constant cost for each character.

Every few characters, the last `_GRAM` of them are noted with their position. When such a gram comes round again, the
distance is a candidate period, and it stands for as long as each new character equals the one a period back. Tables,
lists and honest re-checking differ somewhere and so start again from nothing; only a verbatim loop lasts.
"""

LOOP_TOKENS = 700
LOOP_CHARACTERS = 3000  # the same length, for a server whose tokens can only be estimated
LOOP_COPIES = 5
LONGEST_PERIOD = 8192

_GRAM = 16
_STRIDE = 8


class LoopDetector:
    def __init__(self) -> None:
        self.found = False
        self._recent: list[str] = []
        self._dropped = 0  # characters that have left `_recent`
        self._grams: dict[str, tuple[int, int]] = {}  # where each ended, in characters and in tokens
        self._older_grams: dict[str, tuple[int, int]] = {}
        self._period = 0
        self._began = (0, 0)

    def feed(self, text: str, tokens: int) -> None:
        """`tokens` is the thinking so far, this text included."""
        recent = self._recent
        for character in text:
            recent.append(character)
            position = self._dropped + len(recent)
            if self._period and recent[-1 - self._period] != character:
                self._period = 0
            if self._period:
                self.found |= self._has_lasted(position, tokens)
            if not self._period or position % _STRIDE == 0:
                self._note_gram(position, tokens)

    def _has_lasted(self, position: int, tokens: int) -> bool:
        characters = position - self._began[0] + _GRAM
        long_enough = characters >= LOOP_CHARACTERS or tokens - self._began[1] >= LOOP_TOKENS
        return long_enough and characters >= LOOP_COPIES * self._period

    def _note_gram(self, position: int, tokens: int) -> None:
        gram = "".join(self._recent[-_GRAM:])
        if not self._period:
            earlier = self._grams.get(gram) or self._older_grams.get(gram)
            if earlier and position - earlier[0] <= LONGEST_PERIOD:
                self._period, self._began = position - earlier[0], earlier
        if position % _STRIDE == 0:
            self._grams[gram] = (position, tokens)
        if position % LONGEST_PERIOD == 0:
            self._grams, self._older_grams = {}, self._grams
            stale = max(len(self._recent) - LONGEST_PERIOD - 1, 0)
            del self._recent[:stale]
            self._dropped += stale
