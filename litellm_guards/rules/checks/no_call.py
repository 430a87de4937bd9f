"""The model announced a step and stopped, or gave words where `tool_choice` demands a call."""

from dataclasses import dataclass

from litellm_guards.rules import Json, request
from litellm_guards.rules.calls.announcement import announces_a_step
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.demand import Demand, is_plain_yes
from litellm_guards.rules.checks.verdicts import Decline, Question, Repair, Takes, Verdict, exchange
from litellm_guards.rules.checks.written_calls import as_made, written_calls
from litellm_guards.rules.outcome import Part
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.wording import WRAP_UP_OF_A_QUESTION

QUESTION = (
    "This is an automatic check, not a reply from the user. Your last message announced a step, but made no tool call. "
    "Did you mean to take that step now, with a tool? Reply with one word: yes if you did, or no if you are finished "
    "or waiting for the user."
)
_CAUSE = Cause.NO_CALL


def check(ended: Ended) -> Verdict | None:
    if ended.has_made_calls or not ended.answer.strip() or ended.bounds.takes_only_calls:
        return None
    if not (ended.tools.names and request.is_free_to_call(ended.body)):
        return None
    if request.demands_call(ended.body):
        has_rambled = ended.cut and ended.cut.cause in (Cause.NO_CALL, Cause.LOOP) and ended.cut.part is Part.ANSWER
        if ended.stopped_by_itself or has_rambled:
            return Demand(_CAUSE, ended.tools.names, ended.held)
        return None
    # The client's own stop string may have ended the answer just before the step, on purpose.
    if ended.stopped_by_itself and not ended.body.get("stop") and announces_a_step(ended.answer, ended.tools):
        return Nudge(_CAUSE)
    return None


@dataclass(frozen=True)
class Nudge(Question):
    """Ask the model whether it meant to take the step that it announced."""

    takes = Takes.CALLS
    wrap_up = WRAP_UP_OF_A_QUESTION

    def messages(self, first: Ended) -> tuple[Json, ...]:
        return exchange(first.answer, QUESTION)

    def check_reply(self, retry: Ended) -> Verdict | None:
        if retry.has_made_calls:
            return None
        if is_plain_yes(retry):
            return Demand(_CAUSE, retry.tools.names)
        written = written_calls(retry)
        if written and written.is_whole_answer and not written.may_be_echo(retry):
            return Repair(_CAUSE, "", [as_made(call) for call in written.calls])
        return Decline(_CAUSE)
