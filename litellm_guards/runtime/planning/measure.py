"""Measures a prompt before it is sent, and tells from a reply's usage that the server dropped part of it."""

import asyncio
import time

from litellm_guards.rules import Json
from litellm_guards.rules.request import estimate, history, memory, truncation
from litellm_guards.rules.request.limit import ESTIMATE_MARGIN, Ask, Basis, Prompt, fits_unseen
from litellm_guards.rules.stream.events import Usage
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.servers import Refusal
from litellm_guards.servers.server import NoAnswer

_MEMORY_DOUBT = 64  # tokens; a count made from memory is trusted only this far from an overflow
_NO_ASK = Ask(client_limit=None, cap=0, min_room=0)


class PromptCounter:
    """Measures one request's prompt by the cheapest means that settles its limit. The planner makes one for each plan.

    In order, those are an upper bound, the remembered count of an earlier turn, the server's count, and an estimate.
    """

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
        if not self._body["messages"] or not self._traits.can_count:
            return self._estimate(window)

        if not needs_length:
            bound = estimate.prompt_bound(self._body, self._size)
            if fits_unseen(ask, bound, window) and not estimate.has_media(self._body["messages"]):
                return Prompt(bound, Basis.UPPER_BOUND)

        tokens = await self._count_from_memory()
        self.used_memory = tokens is not None and window - tokens >= ask.least_room + _MEMORY_DOUBT
        if not self.used_memory:
            tokens = await self._count(self._body)
        if not tokens:
            return self._estimate(window)
        if self.digest:
            self._memory.remember(self.digest, tokens)
        return Prompt(tokens, Basis.COUNTED)

    def likely_room(self, estimated: Prompt, window: int) -> int | None:
        """For a server that counts a prompt only as a turn ends. None where an estimate is too near the edge to say."""
        recalled = self._recall()
        if recalled:
            added = estimate.prompt_tokens(recalled.after) - estimate.prompt_tokens(recalled.before)
            room = window - recalled.tokens - round(added * ESTIMATE_MARGIN)
            return room if room > 0 else None
        if estimated.may_overflow(window):
            return None
        return window - estimated.tokens

    def _estimate(self, window: int) -> Prompt:
        estimated = Prompt(estimate.prompt_tokens(self._body), Basis.ESTIMATED)
        # A server that drops part of a long prompt won't refuse it, so a certain overflow has to be found here.
        may_be_cut = self._traits.truncates and self._deployment.watcher.is_loaded
        if may_be_cut and estimated.may_overflow(window):
            least = truncation.least_tokens(self._body)
            if least >= window:
                return Prompt(least, Basis.LOWER_BOUND)
        return estimated

    def _recall(self) -> memory.Recalled | None:
        if self._size < memory.SMALLEST_BYTES or not self._body["messages"]:
            return None
        self._digests = memory.digests(self._body)
        if not self._use_memory:
            return None
        return self._memory.recall(self._body, self._digests)

    async def _count_from_memory(self) -> int | None:
        """An earlier turn's count, plus the server's count of the messages that are new."""
        recalled = self._recall()
        if recalled is None:
            return None
        if recalled.before == recalled.after:
            return recalled.tokens
        before, after = await asyncio.gather(self._count(recalled.before), self._count(recalled.after))
        if not before or not after:
            return None
        return recalled.tokens + after - before

    async def _count(self, body: Json) -> int | None:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0 or self._deployment.watcher.hung:
            return None
        try:
            async with asyncio.timeout(seconds):
                return await self._backend.count(self._deployment.server, body)
        except (TimeoutError, NoAnswer):
            return None


async def servers_count(attempt: Attempt, body: Json, size: int) -> int | None:
    """For the route that counts tokens: the server's own count of this chat request, if it gives one in time."""
    messages, _ = history.repair(body["messages"])
    body = body | {"messages": messages}
    for mend in attempt.lessons.mends.in_order():
        body = mend.apply(body)
    with attempt.asking() as seconds:
        counter = PromptCounter(attempt, body, size, seconds, use_memory=False)
        prompt = await counter.measure(_NO_ASK, 0, needs_length=True)
    return prompt.tokens if prompt.basis is Basis.COUNTED else None


async def truncated(attempt: Attempt, plan: Plan, usage: Usage | None) -> Refusal | None:
    """The refusal that the server should have given, where it read less than the prompt or more than its window."""
    if not attempt.traits.truncates or usage is None or not usage.prompt:
        return None
    watcher = attempt.deployment.watcher
    if not watcher.is_loaded and not watcher.hung:  # this very turn may have loaded the model
        await watcher.read_now()
    window = attempt.window.live
    if window is None:
        return None

    if usage.prompt > window:
        await watcher.read_now()  # the model may have been loaded again, with a larger window
        if watcher.is_loaded and attempt.window.live == window:
            return Refusal(window, usage.prompt)
        return None

    estimated = Prompt(estimate.prompt_tokens(plan.body), Basis.ESTIMATED)
    if estimated.may_overflow(window) and usage.prompt < truncation.least_tokens(plan.body):
        return Refusal(window)
    return None
