"""Asks the server how a request's prompt ends, which shows whether its template has opened a thought."""

import asyncio

from litellm_guards.core import Json, families
from litellm_guards.generate.events import PromptEnd
from litellm_guards.moves import RenderPrompt
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.plan import Plan
from litellm_guards.servers.server import NoAnswer
from litellm_guards.telemetry.log import logger

_KEPT_CHARACTERS = 200
_SWITCHES = ("chat_template_kwargs", "reasoning_effort")


async def prompt_end(attempt: Attempt, plan: Plan, move: RenderPrompt) -> PromptEnd:
    """With no answer in time, the prompt is taken to open no thought: a late cut is better than a cut answer."""
    try:
        async with asyncio.timeout(min(move.wait, attempt.settings.probe_timeout_seconds)):
            if not attempt.deployment.watcher.hung and (not move.is_routine or await _template_may_open(attempt, plan)):
                text = await plan.backend.prompt_end(attempt.deployment.server, plan.body)
                return PromptEnd(text[-_KEPT_CHARACTERS:])
    except (TimeoutError, NoAnswer):
        pass
    except Exception:
        logger.exception("guards: could not read how a prompt ends")
    return PromptEnd()


async def _template_may_open(attempt: Attempt, plan: Plan) -> bool:
    """By a short request that ends as this one does, so that a plain answer doesn't cost a render of its history."""
    known = attempt.lessons.opens_thought
    switches = [plan.body.get(name) for name in _SWITCHES]
    ending = repr([plan.body["messages"][-1].get("role"), switches])
    may_open = known.get(ending)
    if may_open is None:
        known[ending] = False  # which stands if the server gives no answer
        render = await plan.backend.prompt_end(attempt.deployment.server, _shortened(plan.body))
        may_open = families.opened_by(render) is not None
        known[ending] = may_open
    return may_open


def _shortened(body: Json) -> Json:
    messages = body["messages"]
    last_step = next((at for at in range(len(messages) - 1, 0, -1) if messages[at].get("role") != "tool"), 0)
    kept = messages[last_step:] if messages[last_step].get("role") == "assistant" else []
    tools = {"tools": body["tools"][:1], "tool_choice": "auto"} if body.get("tools") else {}
    return body | tools | {"messages": [message | {"content": "."} for message in ({"role": "user"}, *kept)]}
