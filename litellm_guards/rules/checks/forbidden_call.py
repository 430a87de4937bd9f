"""The model made a call where the client can take none. Some servers ignore `tool_choice: none`, or parse calls always.

The generation has left out the calls that were forbidden. What is left to do is to give the client something to read.
"""

from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.finder import passages
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.verdicts import Decline, Note, Repair, Verdict
from litellm_guards.rules.request import takes_calls
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.stream.holdback import MOST_HELD

NOTE = "Your last reply was a tool call, but no tool can be called now, so it was not run. Give your answer as text."
NOTICE = "I have stopped: I kept making the same tool call and getting the same result. Please tell me how to go on."


def check(ended: Ended) -> Verdict | None:
    if takes_calls(ended.body) or not (ended.stopped_by_itself and ended.has_answer):
        return None
    if ended.bounds.is_stuck:
        return _tell_the_user(ended)
    if not ended.has_made_calls:
        return None
    if not ended.answer.strip():
        return Note(Cause.EMPTY, NOTE)
    return None if ended.calls else Decline(Cause.INVALID_CALL)


def _tell_the_user(ended: Ended) -> Repair:
    """The model was asked to say where it is stuck. If it tried another call instead, we say so for it."""
    all_tools = Tools(ended.body | {"tool_choice": "auto"})
    has_tried = ended.has_made_calls or any(passages(ended.answer[-MOST_HELD:], all_tools))
    if not has_tried:
        return Repair(Cause.LOOP, ended.held)
    gap = "\n\n" if ended.answer.strip() else ""
    return Repair(Cause.LOOP, ended.held + gap + NOTICE)
