"""Tells from a reply's usage that its server dropped part of the prompt."""

from litellm_guards.generate.usage import Usage
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.plan import Plan
from litellm_guards.prepare import estimate, truncation
from litellm_guards.prepare.limit import Basis, Prompt
from litellm_guards.servers import Refusal


async def truncated(attempt: Attempt, plan: Plan, usage: Usage | None) -> Refusal | None:
    """The refusal that the server should have given, where it read less than the prompt or more than its window."""
    if not (attempt.traits.truncates and usage and usage.prompt):
        return None
    watcher = attempt.deployment.watcher
    if not watcher.is_loaded and not watcher.hung:  # this very turn may have loaded the model
        await watcher.read_now()
    window = attempt.window.live
    if window is None:
        return None
    if usage.prompt > window:
        await watcher.read_now()  # or it has been loaded again, with a larger window
        return Refusal(window, usage.prompt) if watcher.is_loaded and attempt.window.live == window else None
    may_overflow = Prompt(estimate.prompt_tokens(plan.body), Basis.ESTIMATED).may_overflow(window)
    return Refusal(window) if may_overflow and usage.prompt < truncation.least_tokens(plan.body) else None
