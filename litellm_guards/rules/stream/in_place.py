"""The wait between cutting a thought and the server's ending it in place.

The server writes on for a moment, and then its own wrap-up and marker. The client sees none of that and pays for none.
"""

from dataclasses import replace

from litellm_guards.rules.request.estimate import delta_tokens
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.generation import Generation
from litellm_guards.rules.traits import InPlace

# A server that is told to end a thought writes on until it has heard, and then writes the wrap-up.
_SECONDS_TO_HEAR = 0.25
_TOKENS_AFTER_HEARING = 64
# A server that had the budget with the request needs no time to hear.
_TOKENS_AFTER_BUDGET = 16
_MARKER_TOKENS = 2  # the close, and the blank line after it


class InPlaceWait:
    """Tells the `TurnLoop` when to stop waiting for the answer, and to carry the thought on by a second request."""

    def __init__(self, cut_generation: Generation, now: float) -> None:
        self.is_on_demand = cut_generation.bounds.in_place is InPlace.ON_DEMAND
        self._seconds_to_hear = _SECONDS_TO_HEAR if self.is_on_demand else 0
        self._tokens_allowed = _TOKENS_AFTER_HEARING if self.is_on_demand else _TOKENS_AFTER_BUDGET
        self._tally = cut_generation.tally
        self._thinking_at_cut = self._tally.thinking
        # The wait may take half of the answer's room, and a quarter of its time.
        self._spare_tokens = self._tally.servers_tokens_left / 2
        self._longest_silence = (cut_generation.timing.deadline - now) / 4
        self.alarm = now + self._longest_silence
        """When to give up on a silent server."""
        self._first_delta_at: float | None = None
        self._is_before_answer = True

    def has_taken_too_long(self, tokens: int, now: float) -> bool:
        """Note more tokens that are no answer, and say whether they are too many."""
        self.alarm = now + self._longest_silence
        if self._first_delta_at is None:
            self._first_delta_at = now
        if now >= self._first_delta_at + self._seconds_to_hear:
            self._tokens_allowed -= tokens
        self._spare_tokens -= tokens
        return self._tokens_allowed < 0 or self._spare_tokens < 0

    def hide(self, delta: Delta, *, has_answer: bool) -> None:
        """Keep the tokens of the wait out of the turn's counts."""
        hidden = delta.tokens
        if has_answer:  # the answer's first delta is also counted for the marker before it
            hidden = max(delta.tokens - _tokens_of_answer(delta), 0)
        self._tally.hide(hidden, self._thinking_at_cut)

    def without_gap(self, released: list[Delta]) -> list[Delta]:
        """Drop the line breaks after the closing marker, which a second request would have in its prompt."""
        trimmed = []
        for delta in released:
            if self._is_before_answer and delta.content:
                delta = replace(delta, content=delta.content.lstrip("\n"))
                self._is_before_answer = not delta.content
            trimmed.append(delta)
        return trimmed


def _tokens_of_answer(first: Delta) -> int:
    if first.calls:
        return max(first.tokens - _MARKER_TOKENS, 1)
    return delta_tokens(first.content)
