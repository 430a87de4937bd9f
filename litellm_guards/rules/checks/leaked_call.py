"""The model wrote a call as text, and the server didn't parse it.

Such text may also be a quotation, an example or a refusal, and no list of patterns tells them all apart. So it is run
only where it is the whole answer and can't be an echo. In any doubt the model is asked: that costs a second, and a
wrong call can cost a disk.
"""

from dataclasses import dataclass

from litellm_guards.rules import Json, request
from litellm_guards.rules.calls.finder import passages
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.demand import Demand, DemandAll, is_plain_yes
from litellm_guards.rules.checks.verdicts import Decline, Note, Question, Record, Repair, Takes, Verdict, exchange
from litellm_guards.rules.checks.written_calls import WrittenCalls, as_made, written_calls
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.stream.holdback import MOST_HELD
from litellm_guards.rules.wording import WRAP_UP_OF_A_QUESTION

QUESTION = (
    "This is an automatic check, not a reply from the user. Your last message has a call of {tools} written as text, "
    "so it was not run. Did you mean to run it now, without waiting for the user? Reply with one word: no if you were "
    "asking the user first, or only quoting, showing or declining it, and yes if you did."
)
IN_THOUGHT = (
    "Your last reply had only a tool call written as text in your reasoning, so it was not run. If you meant to make "
    "that call, make it now, in exactly the format that you were given. If not, give your answer."
)
_CAUSE = Cause.LEAKED_CALL
_MOST_NAMES_TOLD = 10


def check(ended: Ended) -> Verdict | None:
    if ended.broken or ended.has_made_calls or not request.is_free_to_call(ended.body):
        return None
    return _in_answer(ended) if ended.has_answer else _in_thought(ended)


def _in_answer(ended: Ended) -> Verdict | None:
    written = written_calls(ended)
    if written is None:
        has_one_in_the_middle = ended.has_sent_a_call_as_text or any(passages(ended.held, ended.tools))
        return Record(_CAUSE) if has_one_in_the_middle else None
    if written.is_whole_answer and not written.may_be_echo(ended):
        return Repair(_CAUSE, "", [as_made(call) for call in written.calls])
    if request.demands_call(ended.body):
        return Demand(_CAUSE, ended.tools.names, written.other_text, written.error)
    # A small model says yes to most questions of ours, so we never ask it to overrule its own question to the user.
    if written.stand_beside_a_question:
        return Decline(_CAUSE)
    # One yes can't tell which of the calls are meant, and to run only some of them is worse than to run none.
    if written.stand_apart_from_others:
        return Decline(_CAUSE)
    return Confirm(_CAUSE, written)


def _in_thought(ended: Ended) -> Verdict | None:
    if not ended.stopped_by_itself:
        return None
    thought = ended.thought[-MOST_HELD:]
    found = list(passages(thought, ended.tools))
    if not found or found[-1].end < len(thought):
        return None
    return Note(_CAUSE, IN_THOUGHT, said=thought[found[-1].start :])


@dataclass(frozen=True)
class Confirm(Question):
    """Ask the model whether it meant the calls that it wrote as text."""

    written: WrittenCalls

    takes = Takes.CALLS
    wrap_up = WRAP_UP_OF_A_QUESTION

    def messages(self, first: Ended) -> tuple[Json, ...]:
        names = list(dict.fromkeys(call.name for call in self.written.calls)) or [self.written.name]
        return exchange(first.answer, QUESTION.format(tools=" and ".join(names[:_MOST_NAMES_TOLD])))

    def text_before_calls(self, first: Ended) -> str:
        return self.written.other_text

    def check_reply(self, retry: Ended) -> Verdict | None:
        """There are three ways to say yes. A call with words after it is none of them, whatever the words are."""
        if retry.has_made_calls:
            is_yes = any(self._is_about(retry.tools.name_for(call.name), retry) for call in retry.calls)
            return None if is_yes else Decline(_CAUSE)
        if is_plain_yes(retry):
            return self._after_yes(retry)
        again = written_calls(retry)
        if again and again.is_whole_answer and self._is_same(again, retry) and not again.may_be_echo(retry):
            return Repair(_CAUSE, "", [as_made(call) for call in again.calls])
        return Decline(_CAUSE)

    def _after_yes(self, retry: Ended) -> Verdict:
        written = self.written
        if written.are_valid:
            return Repair(_CAUSE, "", [as_made(call) for call in written.calls])
        if written.are_several:
            return DemandAll(_CAUSE, retry.tools.names, error=written.error)
        if retry.tools.allows(written.name):
            return Demand(_CAUSE, (written.name,), error=written.error)
        return Demand(_CAUSE, retry.tools.names, error=written.error)

    def _is_about(self, name: str, retry: Ended) -> bool:
        """A call of a tool that doesn't exist can only be made with another name."""
        return name == self.written.name or not retry.tools.allows(self.written.name)

    def _is_same(self, again: WrittenCalls, retry: Ended) -> bool:
        """Any arguments will do for a call that had to be corrected."""
        if self.written.are_valid:
            return again.calls == self.written.calls
        return self._is_about(again.name, retry)
