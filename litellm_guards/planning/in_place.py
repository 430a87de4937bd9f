"""Has a server end a cut thought in place. One that can't ignores what is added to the request, or refuses it."""

import asyncio
from dataclasses import replace

from litellm_guards.core import request
from litellm_guards.core.traits import InPlace
from litellm_guards.deployments.deployment import Deployment
from litellm_guards.deployments.lessons import Lessons
from litellm_guards.planning.plan import Plan
from litellm_guards.prepare.limit import STARVED_LIMIT
from litellm_guards.servers.server import NoAnswer

_SLACK_TOKENS = 1024  # for the wrap-up, and for what the model writes until the server has heard us
_NO_SUCH_ROUTE = (404, 405, 501)


def ready_to_end_thought(plan: Plan, lessons: Lessons, unwanted: set[str]) -> Plan:
    """The plan, with the fields that let the server end its thought, where it has one and the server takes them."""
    bounds = plan.bounds
    in_place = bounds.traits.ends_thoughts
    if not in_place or lessons.ends_thoughts is False:
        return plan
    if not bounds.wants_answer or bounds.hides_thought or request.is_prefilled(plan.body):
        return plan
    fields = plan.backend.ready_to_end_thought(plan.body, bounds.budget_with_answer(), bounds.wrap_up)
    if not fields or fields.keys() & unwanted:
        return plan

    outgoing = plan.outgoing | fields
    bounds = replace(bounds, in_place=in_place)
    # The server counts its wrap-up against the limit, and that would come out of the answer's room.
    writes_wrap_up = lessons.ends_thoughts and in_place is InPlace.ON_DEMAND
    limit = bounds.limit
    if writes_wrap_up and limit and limit.sent and limit.tokens > STARVED_LIMIT:
        outgoing = request.with_limit(outgoing, limit.tokens + _SLACK_TOKENS)
        bounds = replace(bounds, limit_has_slack=True)
    return replace(plan, outgoing=outgoing, bounds=bounds)


def was_refused_for_that(plan: Plan, error_text: str) -> bool:
    """Whether the server's error names a field that was added here."""
    fields = plan.backend.ready_to_end_thought(plan.body, 1, "") if plan.bounds.in_place else {}
    return any(field in error_text for field in fields)


async def end_thought(plan: Plan, deployment: Deployment, completion_id: str, seconds: float) -> bool:
    """Return whether the server says that it will."""
    try:
        async with asyncio.timeout(seconds):
            will = await plan.backend.end_thought(deployment.server, completion_id)
    except TimeoutError:
        return False
    except NoAnswer as failure:
        if failure.status in _NO_SUCH_ROUTE:
            deployment.lessons(plan.owner).ends_thoughts = False
        return False
    if will:
        deployment.lessons(plan.owner).ends_thoughts = True
    return will
