"""A generation's pace, its deadlines, and how long it may be silent."""

from math import inf

from litellm_guards.rules.request.bounds import Bounds

THINKING_SHARE = 0.7
"""Of the time left at the first token. Time in the queue is not thinking time."""
_MOST_SILENCES = 12  # the longest wait for a call that the server may be buffering


class Timing:
    """The clock of one generation. The `Generation` tells it of each token, and asks it when to cut."""

    def __init__(self, bounds: Bounds, started: float) -> None:
        """`started` is when the turn began, which all its generations share."""
        self.started = started
        self.deadline = started + (bounds.settings.max_turn_seconds or inf)
        self.thought_deadline = self.deadline
        """For a thought that will be carried on."""
        self.last_token_at: float | None = None
        """None until the first token."""
        self.seconds_per_token = 0.0
        """Zero until the second delta."""
        self._silence = bounds.settings.max_silence_seconds or inf
        self._first_token_at = started
        self._tokens_after_first = 0

    def add(self, tokens: int, now: float) -> None:
        if self.last_token_at is None:
            self._first_token_at = now
            self.thought_deadline = now + THINKING_SHARE * (self.deadline - now)
        else:
            self._tokens_after_first += tokens
            self.seconds_per_token = (now - self._first_token_at) / self._tokens_after_first
        self.last_token_at = now

    def stalls_at(self, unseen_tokens: float) -> float:
        """`unseen_tokens` is how many the model may write while its server says nothing."""
        if self.last_token_at is None:
            return inf
        pace = self.seconds_per_token
        if not self._tokens_after_first:  # the wait for the first token is all that there is to go by
            pace = self._first_token_at - self.started

        silence = self._silence
        if pace and unseen_tokens:
            writing = min(pace * unseen_tokens, _MOST_SILENCES * self._silence)
            silence = max(silence, writing)
        return self.last_token_at + silence
