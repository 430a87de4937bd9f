"""Plans a request that overflows again, with less of its tool results."""

from litellm_guards.rules import Json
from litellm_guards.rules.request.shortening import Shortenings
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.planner import Planner


class Shortener:
    """The last resort before the overflow error, for a turn's first generation.

    The transport calls `after_overflow` where the prompt was counted, and the sender where the server has refused it.
    """

    def __init__(self, attempt: Attempt, planner: Planner) -> None:
        """`planner` is that of the whole request."""
        self._attempt = attempt
        self._planner = planner
        self._first_overflow: Plan | None = None
        self._shortenings: Shortenings | None = None

    async def after_overflow(self, plan: Plan) -> tuple[Planner, Plan]:
        """The next plan that is worth sending, and its planner. If there is none, the whole request's overflow."""
        self._first_overflow = self._first_overflow or plan
        await self._prepare_for(plan)

        while self._shortenings:
            shortening = await self._shortenings.next(self._count)
            if shortening is None:
                break
            planner = self._planner.with_messages(shortening.messages, shortening.mends)
            plan = await planner.plan()
            if plan.overflow is None:
                return planner, plan
        return self._planner, self._first_overflow

    async def _prepare_for(self, plan: Plan) -> None:
        settings = self._attempt.settings
        # With no known window, the one in the overflow is only a guess from this prompt's length.
        if not settings.mend_requests or plan.overflow is None or plan.window is None:
            return
        # Start again only if a refusal has shown that the window is smaller than we thought.
        if self._shortenings and self._shortenings.window <= plan.overflow.window:
            return
        if await self._attempt.has_fallback_for(plan.overflow.needed):
            return
        may_clear = settings.on_overflow == "trim"
        self._shortenings = Shortenings(self._planner.clients_body, plan.overflow.window, may_clear=may_clear)

    async def _count(self, messages: list[Json]) -> int | None:
        plan = await self._planner.with_messages(messages, mends=()).plan()
        return plan.bounds.counted_prompt
