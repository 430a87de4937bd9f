"""The model stopped with no text and no call. An agent would take that for the end of its task."""

from litellm_guards.rules import request
from litellm_guards.rules.calls.validation import meets
from litellm_guards.rules.calls.values import Unreadable, decoded
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.verdicts import CarryOn, Note, Repair, Steer, Verdict
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.wording import ACT_NOW

NOTE = "Your last reply was empty: it had no text and no tool call. Give your answer, or make your next tool call, now."


def check(ended: Ended) -> Verdict | None:
    if ended.has_answer or not ended.stopped_by_itself:
        return None
    # The client has an answer already: its own prefill, or the words of the generation that was asked about.
    if request.is_prefilled(ended.body) or ended.bounds.takes_only_calls:
        return None
    if _has_forced_json_in_thought(ended):
        return Repair(Cause.EMPTY, ended.thought.strip())

    has_thought = bool(ended.thought.strip())
    if has_thought and ended.can_carry_on:
        return CarryOn(Cause.EMPTY)
    if not ended.body.get("stop"):
        return Note(Cause.EMPTY, NOTE)
    # The client's stop string is meant for the answer. If it fired there, an empty answer is what the client asked for.
    if has_thought and not ended.was_carried_on and not ended.bounds.hides_thought:
        return Steer(Cause.EMPTY, ACT_NOW, said=ended.thought)
    return None


def _has_forced_json_in_thought(ended: Ended) -> bool:
    """A grammar forces JSON from the first token. Where the template opens a thought, servers take it for that."""
    schema = request.format_schema(ended.body)
    if schema is None:
        return False
    try:
        return meets(decoded(ended.thought), schema)
    except Unreadable:
        return False
