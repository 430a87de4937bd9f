"""Measures a prompt by the cheapest means that settles its limit: a bound, memory, a count, or else an estimate."""

import asyncio
import time

from litellm_guards.core import Json
from litellm_guards.planning.attempt import Attempt
from litellm_guards.prepare import estimate, memory, truncation
from litellm_guards.prepare.limit import ESTIMATE_MARGIN, Ask, Basis, Prompt, fits_unseen
from litellm_guards.servers.server import NoAnswer

_MEMORY_DOUBT = 64  # a count made from memory is trusted only this far from a refusal


class PromptCounter:
    """Measures one request's prompt, for the planner and for the routes that count tokens."""

    def __init__(self, attempt: Attempt, body: Json, size: int, seconds: float, *, use_memory: bool = True) -> None:
        """`size` is the request's length in bytes. All that is asked of the server shares the `seconds`."""
        self.used_memory = False
        self._deployment = attempt.deployment
        self._backend = attempt.deployment.watcher.backend
        self._traits = attempt.traits
        self._memory = attempt.lessons.prompts
        self._body = body
        self._size = size
        self._deadline = time.monotonic() + seconds
        self._use_memory = use_memory
        self._digests: list[bytes] = []

    @property
    def digest(self) -> bytes | None:
        """What to remember this prompt's count by. None where memory was never needed, as hashing takes time."""
        return self._digests[-1] if self._digests else None

    async def measure(self, ask: Ask, window: int, *, needs_length: bool = False) -> Prompt:
        """With `needs_length`, an upper bound won't do."""
        if self._body["messages"] and not needs_length and self._traits.can_count:
            bound = estimate.prompt_bound(self._body, self._size)
            if fits_unseen(ask, bound, window) and not estimate.has_media(self._body["messages"]):
                return Prompt(bound, Basis.UPPER_BOUND)
        if self._body["messages"] and self._traits.can_count:
            tokens = await self._recall()
            self.used_memory = tokens is not None and window - tokens >= ask.least_room + _MEMORY_DOUBT
            if tokens := (tokens if self.used_memory else await self._count(self._body)):
                if self.digest:
                    self._memory.remember(self.digest, tokens)
                return Prompt(tokens, Basis.COUNTED)
        estimated = Prompt(estimate.prompt_tokens(self._body), Basis.ESTIMATED)
        may_be_cut = self._traits.truncates and self._deployment.watcher.is_loaded
        if may_be_cut and estimated.may_overflow(window) and (least := truncation.least_tokens(self._body)) >= window:
            return Prompt(least, Basis.LOWER_BOUND)
        return estimated

    def likely_room(self, estimated: Prompt, window: int) -> int | None:
        """For a server that counts a prompt only as a turn ends. None where an estimate is too near the edge to say."""
        if recalled := self._recalled():
            added = estimate.prompt_tokens(recalled.after) - estimate.prompt_tokens(recalled.before)
            room = window - recalled.tokens - round(added * ESTIMATE_MARGIN)
            return room if room > 0 else None
        return None if estimated.may_overflow(window) else window - estimated.tokens

    def _recalled(self) -> memory.Recalled | None:
        if self._size < memory.SMALLEST_BYTES or not self._body["messages"]:
            return None
        self._digests = memory.digests(self._body)
        return self._memory.recall(self._body, self._digests) if self._use_memory else None

    async def _recall(self) -> int | None:
        recalled = self._recalled()
        if recalled is None or recalled.before == recalled.after:
            return recalled.tokens if recalled else None
        before, after = await asyncio.gather(self._count(recalled.before), self._count(recalled.after))
        return recalled.tokens + after - before if before and after else None

    async def _count(self, body: Json) -> int | None:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0 or self._deployment.watcher.hung:
            return None
        try:
            async with asyncio.timeout(seconds):
                return await self._backend.count(self._deployment.server, body)
        except (TimeoutError, NoAnswer):
            return None
