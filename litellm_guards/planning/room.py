"""Questions about a chat request that are asked before any turn, or without one. `size` is its length in bytes."""

from litellm_guards.core import Json
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.measure import PromptCounter
from litellm_guards.planning.planner import Planner
from litellm_guards.prepare import estimate, history
from litellm_guards.prepare.limit import Ask, Basis

_NO_ASK = Ask(client_limit=None, cap=0, min_room=0)


async def has_room(attempt: Attempt, body: Json, size: int) -> bool:
    """Whether the attempt's deployment would take it. An estimate is taken high: a wrong no costs only a wider one."""
    window = attempt.window.tokens
    most_needed = estimate.prompt_bound(body, size) + attempt.settings.min_output_tokens
    if window is None or (most_needed < window and not estimate.has_media(body["messages"])):
        return True
    plan = await Planner(attempt, body, size).plan()
    return plan.overflow is None and not plan.bounds.may_overflow


async def count(attempt: Attempt, body: Json, size: int) -> int | None:
    """The server's own count of its prompt, if it gives one in time."""
    body = body | {"messages": history.repair(body["messages"])[0]}
    for mend in attempt.lessons.mends.in_order():
        body = mend.apply(body)
    with attempt.asking() as seconds:
        counter = PromptCounter(attempt, body, size, seconds, use_memory=False)
        prompt = await counter.measure(_NO_ASK, 0, needs_length=True)
    return prompt.tokens if prompt.basis is Basis.COUNTED else None
