"""Tells a thought from an answer where both come as content, with a family's markers between them."""

import re
from typing import NamedTuple

from litellm_guards.rules.families import FAMILIES, Family

# No thought starts with one of these, so a marker that is followed by one is only being mentioned.
_AFTER_A_MENTION = tuple(":,;.)`\N{EM DASH}\N{FULLWIDTH COLON}\N{FULLWIDTH COMMA}")
_MID_SENTENCE = re.compile(r" +[a-z(-]")


def continues_a_sentence(text: str) -> bool:
    """Whether the text goes on as after a sentence's subject, like the rest of "<think> is a tag"."""
    return bool(_MID_SENTENCE.match(text))


class Split(NamedTuple):
    """One piece of content, taken apart."""

    marked: str
    """The text up to the end of the last thought, markers included."""
    thought: str
    """That thought without its markers."""
    answer: str


NO_CONTENT = Split("", "", "")


class InlineThoughts:
    """Splits a generation's content as it streams. Its `Transcript` feeds it.

    A marker opens a thought only before the answer has begun. Later, it is the answer that mentions one.
    """

    def __init__(self, opened: Family | None = None) -> None:
        self.open = opened
        """The family whose thought is open."""
        self.has_seen_one = opened is not None
        """Whether there has been any inline thought."""
        self.wrote_opening = False
        """Whether the model wrote a marker that opens one, and not only its template."""
        self.undecided = ""
        """What may be the first part of an opening marker."""
        self._is_answering = False
        # What may be the first part of a closing marker.
        self._half_close = ""
        self._has_just_opened = False

    def feed(self, piece: str) -> Split:
        whole = self.undecided + piece
        self.undecided = ""
        unread = whole
        thought = ""
        marked_length = 0
        while not self._is_answering:
            if self._was_only_mentioned(unread):
                self.open = None
                self._is_answering = True
                return Split("", "", whole)
            if self.open:
                inside, unread = self._read_thought(self.open, unread)
                thought += inside
                marked_length = len(whole) - len(unread)
            if self.open:  # the thought goes on in the next piece
                break

            start = unread.lstrip()
            family = _family_opening(start)
            if family:
                self._open_thought(family)
                unread = start.removeprefix(family.opens)
            elif _may_become_opening(start):
                self.undecided = start
                unread = unread.removesuffix(start)
                break
            else:
                self._is_answering = True
        return Split(whole[:marked_length], thought, unread)

    def expect_no_more(self) -> None:
        """What is undecided, and all that follows it, is the answer."""
        self._is_answering = self.open is None

    def _open_thought(self, family: Family) -> None:
        self.open = family
        self.has_seen_one = True
        self.wrote_opening = True
        self._has_just_opened = True

    def _was_only_mentioned(self, text: str) -> bool:
        """The first text after an opening marker decides that, as in "<think>: this tag"."""
        if not self._has_just_opened or not text.strip(" "):
            return False
        self._has_just_opened = False
        return text.lstrip(" ").startswith(_AFTER_A_MENTION)

    def _read_thought(self, family: Family, text: str) -> tuple[str, str]:
        """Return what is inside the thought, and what follows its close."""
        inside, close, rest = (self._half_close + text).partition(family.closes)
        self._half_close = ""
        if close:
            self.open = None
            return inside, rest

        at = inside.rfind(family.closes[0], -len(family.closes))
        if at >= 0 and family.closes.startswith(inside[at:]):
            self._half_close = inside[at:]
            inside = inside[:at]
        return inside, rest


def _family_opening(text: str) -> Family | None:
    for family in FAMILIES:
        if text.startswith(family.opens):
            return family
    return None


def _may_become_opening(text: str) -> bool:
    return any(family.opens.startswith(text) for family in FAMILIES)
