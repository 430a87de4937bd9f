"""Asks the server about a model's thought: whether the chat template has opened one, and to end one in place.

To end a thought in place, the server writes the wrap-up itself and goes on with the same generation. A server that
can't do that ignores the fields that are added for it, or refuses them.
"""

import asyncio
from dataclasses import replace

from litellm_guards.rules import Json, families, request
from litellm_guards.rules.moves import RenderPrompt
from litellm_guards.rules.request import history
from litellm_guards.rules.request.limit import STARVED_LIMIT
from litellm_guards.rules.stream.events import PromptEnd
from litellm_guards.rules.traits import InPlace
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.deployments.lessons import Lessons
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.servers.server import NoAnswer
from litellm_guards.telemetry.log import logger

_SLACK_TOKENS = 1024  # for the wrap-up, and for what the model writes until the server has heard us
_NO_SUCH_ROUTE = (404, 405, 501)
_KEPT_CHARACTERS = 200  # of the end of a rendered prompt
_THINKING_SWITCHES = ("chat_template_kwargs", "reasoning_effort")


# Whether the template has opened a thought


async def prompt_end(attempt: Attempt, plan: Plan, move: RenderPrompt) -> PromptEnd:
    """With no answer in time, the prompt is taken to open no thought: a late cut is better than a cut answer."""
    if attempt.deployment.watcher.hung:
        return PromptEnd()
    try:
        async with asyncio.timeout(min(move.wait, attempt.settings.probe_timeout_seconds)):
            if move.is_routine and not await _template_may_open(attempt, plan):
                return PromptEnd()
            text = await plan.backend.prompt_end(attempt.deployment.server, plan.body)
            return PromptEnd(text[-_KEPT_CHARACTERS:])
    except (TimeoutError, NoAnswer):
        return PromptEnd()
    except Exception:
        logger.exception("guards: could not read how a prompt ends")
        return PromptEnd()


async def _template_may_open(attempt: Attempt, plan: Plan) -> bool:
    """Tried on a short request that ends as this one does, so that a plain answer costs no render of its history."""
    known = attempt.lessons.opens_thought
    last_role = plan.body["messages"][-1].get("role")
    switches = [plan.body.get(name) for name in _THINKING_SWITCHES]
    ending = repr([last_role, switches])

    may_open = known.get(ending)
    if may_open is None:
        known[ending] = False  # which stands if the server gives no answer
        render = await plan.backend.prompt_end(attempt.deployment.server, _with_same_ending(plan.body))
        may_open = families.opened_by(render) is not None
        known[ending] = may_open
    return may_open


def _with_same_ending(body: Json) -> Json:
    """A user's message, and then the history's last step if it ends in one, all with next to no text."""
    messages = body["messages"]
    before_results = max(history.start_of_last_run(messages, "tool") - 1, 0)
    kept = [{"role": "user"}]
    if messages[before_results].get("role") == "assistant":
        kept += messages[before_results:]
    return history.trial_request(body, [message | {"content": "."} for message in kept])


# Ending a thought in place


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


def was_in_place_refused(plan: Plan, error_text: str) -> bool:
    """Whether the server's error names a field that `ready_to_end_thought` added."""
    if not plan.bounds.in_place:
        return False
    fields = plan.backend.ready_to_end_thought(plan.body, 1, "")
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
