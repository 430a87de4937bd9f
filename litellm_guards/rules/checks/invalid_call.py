"""The model made a call that the declared tools rule out. It is repaired if it has one reading, or else sent back."""

from dataclasses import dataclass, replace

from litellm_guards.rules import Json
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.values import Unreadable, as_json, decoded
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.verdicts import Question, Repair, Takes, Verdict
from litellm_guards.rules.request.history import is_json
from litellm_guards.rules.stream.delta import Call
from litellm_guards.rules.stream.ended import Ended

ERROR = "This call was not run: {error}. Make it again, corrected."
WITH_THE_OTHERS = " None of the calls in your message was run, so make all of them again, in their order."
VALID = "This call is valid, but was not run, because another is not. Make it again with the others."
_LONGEST_QUOTE = 2000


def check(ended: Ended) -> Verdict | None:
    if not (ended.calls and ended.tools.names and ended.stopped_by_itself):
        return None
    calls, errors = zip(*(_repaired(call, ended.tools) for call in ended.calls), strict=True)
    if any(errors):
        return Correct(Cause.INVALID_CALL, errors)
    if calls != ended.calls:
        return Repair(Cause.INVALID_CALL, ended.held, calls)
    return None


@dataclass(frozen=True)
class Correct(Question):
    """Give each call a result that says that none was run, and what was wrong. The retry's calls replace them all."""

    errors: tuple[str | None, ...]
    """For each call, in order. None for a valid one."""

    takes = Takes.CALLS
    most_times = 2  # each error is news to the model

    def messages(self, first: Ended) -> tuple[Json, ...]:
        made = []
        results = []
        for index, (call, error) in enumerate(zip(first.calls, self.errors, strict=True)):
            call_id = call.id or f"invalid{index:02}"
            # Servers refuse a history with arguments that are no object.
            is_object = call.arguments.lstrip().startswith("{") and is_json(call.arguments)
            function = {"name": call.name, "arguments": call.arguments if is_object else "{}"}
            made.append({"id": call_id, "type": "function", "function": function})

            result = self._result(error)
            if not is_object and call.arguments.strip():
                result += f" Its arguments were: {call.arguments[:_LONGEST_QUOTE]}"
            results.append({"role": "tool", "tool_call_id": call_id, "content": result})
        return {"role": "assistant", "content": first.answer, "tool_calls": made}, *results

    def _result(self, error: str | None) -> str:
        if error is None:
            return VALID
        if len(self.errors) == 1:
            return ERROR.format(error=error)
        return ERROR.format(error=error) + WITH_THE_OTHERS


def _repaired(call: Call, tools: Tools) -> tuple[Call, str | None]:
    """The call, and what is still wrong with it."""
    call = replace(call, name=tools.name_for(call.name))
    error = tools.error_in_name(call.name)
    if error or not tools.allows(call.name) or tools.is_freeform(call.name):
        return call, error

    text = call.arguments.strip() or "{}"
    try:
        arguments = decoded(text)
    except Unreadable as problem:
        # JSON that only we find too deep, or that has a key twice, is left to the client.
        return call, None if is_json(text) else f"its arguments are not valid JSON ({problem})"

    checked = tools.checked(call.name, arguments)
    has_raw_line_break = not is_json(text)
    if checked.arguments is not arguments or has_raw_line_break:
        call = replace(call, arguments=as_json(checked.arguments))
    return call, checked.error
