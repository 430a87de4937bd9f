"""The two steps by which a call is got from a model that has made none: its plain yes, and then a demand."""

import re
from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.calls.call_format import call_in, schema_of_one_call
from litellm_guards.rules.checks.verdicts import Decline, Question, Repair, Takes, Verdict, exchange
from litellm_guards.rules.checks.written_calls import as_made, written_calls
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.wording import WRAP_UP_TO_CALL

NOTE = "Your last message made no tool call, and one is required. Call {tool} now, with nothing before or after it."
NOTE_FOR_ALL = (
    "None of your tool calls was run. Make all of them again now, in their order and in exactly the format that you "
    "were given, with nothing before or after them."
)
ALSO_INVALID = " As you wrote it before, a call was invalid: {error}."
_PLAIN_YES = re.compile(r"""[\s*_`"']*yes[\s*_`"'.!]*""", re.IGNORECASE)


def is_plain_yes(retry: Ended) -> bool:
    """That word and no other, since whatever follows it might take it back."""
    return retry.stopped_by_itself and _PLAIN_YES.fullmatch(retry.answer) is not None


@dataclass(frozen=True)
class Demand(Question):
    """Have the server's grammar make one call. That leaves the model no way to say no, so a call must be certain."""

    names: tuple[str, ...]
    """Of the tools that it may choose from."""
    text: str = ""
    """What the client gets of the text that was held."""
    error: str | None = None
    """What was wrong with the call when the model wrote it as text."""

    takes = Takes.CALLS
    wrap_up = WRAP_UP_TO_CALL

    def messages(self, first: Ended) -> tuple[Json, ...]:
        note = self._note()
        if self.error:
            note += ALSO_INVALID.format(error=self.error)
        return exchange(first.answer, note)

    def text_before_calls(self, first: Ended) -> str:
        return self.text

    def reply_schema(self, first: Ended) -> Json | None:
        if not first.bounds.traits.holds_to_schema:
            return None
        return schema_of_one_call(first.tools, self.names)

    def check_reply(self, retry: Ended) -> Verdict | None:
        if retry.has_made_calls:
            return None
        if retry.stopped_by_itself and retry.bounds.traits.holds_to_schema:
            # Where the template has opened a thought, a server may take the forced JSON for that.
            call = call_in(retry.answer.strip() or retry.thought)
            if call and call.name in self.names:
                return Repair(self.cause, "", [as_made(call)])
        written = written_calls(retry)
        if written and written.is_whole_answer and written.name in self.names and not written.may_be_echo(retry):
            return Repair(self.cause, "", [as_made(call) for call in written.calls])
        return Decline(self.cause)

    def _note(self) -> str:
        if len(self.names) == 1:
            return NOTE.format(tool=self.names[0])
        return NOTE.format(tool="the tool that fits best")


@dataclass(frozen=True)
class DemandAll(Demand):
    """For several calls. A grammar of one call would drop the others, so the retry is held to nothing."""

    def reply_schema(self, first: Ended) -> Json | None:
        return None

    def _note(self) -> str:
        return NOTE_FOR_ALL
