"""The third step of a turn. Each module's `check` looks at an ended generation, and returns a verdict or None."""

from collections.abc import Callable

from litellm_guards.rules.checks import (
    broken_call,
    cache_full,
    cut_thought,
    empty,
    forbidden_call,
    invalid_call,
    leaked_call,
    no_call,
)
from litellm_guards.rules.checks.verdicts import Question, Verdict
from litellm_guards.rules.stream.ended import Ended

Check = Callable[[Ended], Verdict | None]

OF_THE_ENDING: list[Check] = [
    cut_thought.check,
    cache_full.check,
    broken_call.check,
]
"""For a generation that never got to the end of its answer."""

OF_THE_ANSWER: list[Check] = [
    forbidden_call.check,
    leaked_call.check,
    invalid_call.check,
    no_call.check,
    empty.check,
]


def checks_for(ended: Ended, open_question: Question | None) -> list[Check]:
    """In the order in which they are run. `open_question` is the one that the generation replies to."""
    if not ended.settings.rescue:
        return [cut_thought.check]  # which `on_thinking_cut` turns on and off
    if open_question is None:
        return [*OF_THE_ENDING, *OF_THE_ANSWER]
    return [*OF_THE_ENDING, open_question.check_reply, *OF_THE_ANSWER]
