"""The shorter forms of a request that overflows, in the order in which to try them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.request.large_steps import shorten_large_steps
from litellm_guards.rules.request.limit import ESTIMATE_MARGIN
from litellm_guards.rules.request.old_results import OldResults

LARGE_STEP = "large_step"
OLD_RESULTS = "old_results"

_PROMPT_SHARE = 7 / 8  # of the window, once old results are cleared; the rest is for the reply
_LEAST_MESSAGE_TOKENS = 4
_TOO_LONG_TO_COUNT = 2  # windows, by our estimate
_MOST_GUESSES = 3  # that a server which can't count may refuse, before all but the latest step is cleared

Count = Callable[[list[Json]], Awaitable[int | None]]
"""The tokens of the prompt with these messages, or None where the server can't say."""


@dataclass(frozen=True)
class Shortening:
    """One shorter history, and the names of the mends that made it."""

    messages: list[Json]
    mends: tuple[str, ...]


class Shortenings:
    """For one request. `Shortener` takes the next one until the server has room for it."""

    def __init__(self, body: Json, window: int, *, may_clear: bool) -> None:
        self._body = body
        self.window = window
        self._shortened = shorten_large_steps(body["messages"], window)
        self._may_shorten = self._has_large_step(start=0)
        self._old_results: OldResults | None = None
        # A cleared result keeps its place, so a history can have too many messages for any clearing to help.
        if may_clear and len(self._shortened) * _LEAST_MESSAGE_TOKENS < window:
            self._old_results = OldResults(body, self._shortened)
        self._ends_to_try: list[int] | None = None

    async def next(self, count: Count) -> Shortening | None:
        """Call it again if this one overflows too. None when nothing more can be left out."""
        old_results = self._old_results
        if self._may_shorten:
            self._may_shorten = False
            if old_results is None or self._is_worth_counting(old_results.tokens(0)):
                return Shortening(self._shortened, (LARGE_STEP,))

        if old_results is None:
            return None
        if self._ends_to_try is None:
            self._ends_to_try = await self._ends_with_room(old_results, count)
        if not self._ends_to_try:
            return None

        end = self._ends_to_try.pop(0)
        if self._has_large_step(start=end):
            return Shortening(old_results.messages(end), (LARGE_STEP, OLD_RESULTS))
        return Shortening(old_results.messages(end), (OLD_RESULTS,))

    async def _ends_with_room(self, old_results: OldResults, count: Count) -> list[int]:
        """From the first that leaves room for a reply. The last is tried even if it leaves less."""
        room = int(self.window * _PROMPT_SHARE)
        scale = await self._tokens_per_estimated(old_results, count)
        ends = old_results.ends(int(room / scale))
        if not ends:
            return []
        last = ends.pop()
        ends = [end for end in ends if self._is_worth_counting(old_results.tokens(end))]

        # Search by halves, as each count is a question to the server.
        low = 0
        high = len(ends)
        while low < high:
            middle = (low + high) // 2
            counted = await count(old_results.messages(ends[middle]))
            tokens = counted or old_results.tokens(ends[middle]) * ESTIMATE_MARGIN
            if tokens <= room:
                high = middle
            else:
                low = middle + 1
        return [*ends[low : low + _MOST_GUESSES], last]

    async def _tokens_per_estimated(self, old_results: OldResults, count: Count) -> float:
        """How far off our estimate is for this model. It is taken from the history's start, which never changes."""
        opening, estimated = old_results.opening(self.window // 3)
        counted = await count(opening) if opening else None
        if counted is None:
            return ESTIMATE_MARGIN
        return counted / estimated

    def _is_worth_counting(self, estimated_tokens: int) -> bool:
        return estimated_tokens <= _TOO_LONG_TO_COUNT * self.window

    def _has_large_step(self, start: int) -> bool:
        whole: list[Json] = self._body["messages"]
        return self._shortened[start:] != whole[start:]
