"""Stands between an answer and the client, and holds back text that may turn out to be a tool call."""

from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.finder import MOST_FALSE_STARTS, first_head, read_passage

MOST_HELD = 262_144
"""Characters. Past this they all go out as text, and nothing more is looked for."""
_CONTEXT = 3  # characters before a call that tell whether it stands at the start of a sentence
_LOOK_AHEAD = 64  # characters after a call
_LONGEST_CLOSING_TAG = 48


class Holdback:
    """A call that begins the answer is held to the end. A later one is held until words follow it.

    A `Transcript` feeds it the answer. What it holds at the end is what the checks may take for calls.
    A turn whose tools were put back has one too, to see that its reply is no call.
    """

    def __init__(self, tools: Tools) -> None:
        self.has_whole_call = False
        """Whether the answer has had a call that could be read."""
        self.has_sent_a_call_as_text = False
        """Whether it has let one go as text, from the middle of the answer."""
        self.has_words_after_first_call = False
        """Whether the answer began with a call, and words have followed it."""
        self._tools = tools
        self._held: list[str] = []
        self._size = 0
        # The last few characters that were let go.
        self._before = ""
        self._has_sent_words = False
        # How much must be held before it is read again.
        self._next_look = 0
        self._false_starts = 0
        self._has_given_up = False

    @property
    def is_holding(self) -> bool:
        return self._size > 0

    def feed(self, piece: str) -> str:
        """Take the next piece of the answer, and return the text that may go to the client now."""
        self._held.append(piece)
        self._size += len(piece)
        if self._size > MOST_HELD:
            self._has_given_up = True
        if self._has_given_up:
            return self.release()
        if self._size < self._next_look:
            return ""

        text = self._before + "".join(self._held)
        start = len(self._before)
        end = self._scan_for_hold(text, start)
        self._before = text[max(end - _CONTEXT, 0) : end]
        self._held = [text[end:]]
        self._size = len(text) - end
        self._next_look = self._size * 9 // 8  # ever less often, which keeps the time linear
        cleared = text[start:end]
        if cleared.strip():
            self._has_sent_words = True
        return cleared

    def release(self) -> str:
        text = "".join(self._held)
        self._held = []
        self._size = 0
        return text

    def _scan_for_hold(self, text: str, start: int) -> int:
        """Where the text that has to wait begins. It also notes each call that it passes."""
        at = start
        while self._false_starts < MOST_FALSE_STARTS:
            head = first_head(text, at, self._tools, partial=True)
            if head is None:
                break
            if head.partial or self.has_words_after_first_call:
                return head.start()

            passage = read_passage(head, self._tools)
            if passage.calls:
                self.has_whole_call = True
            # Markup of no known shape can never be read, so it is finished as soon as its end is found.
            has_end = passage.end != passage.start
            is_unfinished = not passage.is_read and (passage.has_known_shape or not has_end)
            if is_unfinished or not _goes_on_in_words(text, passage.end, self._tools):
                return head.start()
            begins_the_answer = not (self._has_sent_words or text[start : head.start()].strip())
            if begins_the_answer:
                self.has_words_after_first_call = passage.is_read and not passage.is_fenced
                return head.start()

            if not passage.is_read:
                self._false_starts += 1
            self.has_sent_a_call_as_text = True
            at = passage.end
        return len(text)


def _goes_on_in_words(text: str, at: int, tools: Tools) -> bool:
    """Whether prose follows the call. False while what follows may yet be a closing tag, a fence or another call."""
    rest = text[at : at + _LOOK_AHEAD].lstrip(",;. \n")
    if not rest or (rest[0] in "<`~" and len(rest) < _LONGEST_CLOSING_TAG):
        return False
    head = first_head(text, at, tools, partial=True)
    return head is None or bool(text[at : head.start()].strip(",; \n"))
