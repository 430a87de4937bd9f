"""Puts a conversation's tools back into a request that leaves them out, as Codex's request for a summary does.

Templates write the tools at the top of the prompt, so without them the server reads the whole history again.
"""

import asyncio

from litellm_guards.rules import Json, request
from litellm_guards.rules.request import notes
from litellm_guards.rules.request.inline_thoughts import SPELLINGS, Spelling, thoughts_at_stake, with_inline_thoughts
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.planner import Planner
from litellm_guards.servers.server import NoAnswer


async def with_dropped_tools(attempt: Attempt, planner: Planner, plan: Plan) -> tuple[Planner, Plan] | None:
    """A planner and a plan that have the tools again and allow no call. None where the request should go as it is."""
    if not attempt.settings.mend_requests or plan.overflow or not _is_plain(plan.body):
        return None
    # Either way the server would have to read the history again.
    if not plan.backend.shows_forbidden_tools or attempt.deployment.watcher.is_down:
        return None
    tools = plan.conversation.dropped_tools(attempt.deployment.id)
    if tools is None:
        return None

    planner = planner.with_forbidden_tools(tools)
    planner = await _keeping_thoughts(attempt, planner)
    plan = await planner.plan()
    if plan.overflow:
        return None
    return planner, plan


def _is_plain(body: Json) -> bool:
    """Whether it asks for one reply in free text, so that we can tell if it got an answer."""
    if request.is_structured(body) or request.has_grammar(body) or request.is_prefilled(body):
        return False
    return request.streams_faithfully(body) and not body.get("tools") and not body.get("functions")


async def _keeping_thoughts(attempt: Attempt, planner: Planner) -> Planner:
    """The tools would save little if the template went on to write the last tool loop anew, without its thoughts."""
    messages = planner.clients_body["messages"]
    steps = [messages[index] for index in thoughts_at_stake(messages)]
    watcher = attempt.deployment.watcher
    if not steps or not watcher.backend.traits.can_render or watcher.hung:
        return planner

    try:
        async with asyncio.timeout(attempt.settings.probe_timeout_seconds):
            spelling = await _spelling_that_keeps(planner, steps)
    except (TimeoutError, NoAnswer):
        return planner
    if spelling is None:
        return planner
    return planner.with_messages(with_inline_thoughts(messages, spelling), mends=())


async def _spelling_that_keeps(planner: Planner, steps: list[Json]) -> Spelling | None:
    """Tried on a short loop. None where the template keeps its thoughts by itself, or no spelling is its own."""
    loop, followed = notes.trial_requests(planner.clients_body, steps)
    rendered_loop = await planner.render(loop)
    if not notes.is_loop_rewritten(rendered_loop, await planner.render(followed)):
        return None

    for spelling in SPELLINGS:
        inline = followed | {"messages": with_inline_thoughts(followed["messages"], spelling)}
        if not notes.is_loop_rewritten(rendered_loop, await planner.render(inline)):
            return spelling
    return None
