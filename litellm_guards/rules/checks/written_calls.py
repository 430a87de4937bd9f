"""Reads the calls that an answer begins or ends with, as text. Whether they are meant is for the checks to decide."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from litellm_guards.rules.calls.echo import may_be_echo
from litellm_guards.rules.calls.finder import Passage, first_head, passages
from litellm_guards.rules.calls.shapes import TextCall
from litellm_guards.rules.calls.values import as_json
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.stream.delta import Call
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.stream.fragments import NO_ID
from litellm_guards.rules.stream.holdback import MOST_HELD

# As it ends a sentence, and not as in a URL. The others are those of Chinese and Japanese, and of Arabic.
_QUESTION_MARK = re.compile(r"\?(?!\w)|[\uff1f\u061f]")


@dataclass(frozen=True)
class WrittenCalls:
    """Calls that follow each other in an answer, with no words between them."""

    name: str
    """Of the first call's tool."""
    calls: tuple[TextCall, ...]
    """Repaired where they can be. Empty unless all of them could be read."""
    error: str | None
    """What rules out the first of them that is invalid."""
    other_text: str
    """The text that was held, without the calls."""
    is_whole_answer: bool
    """Whether the model wrote these calls and nothing else, not even a code fence, and then stopped by itself."""
    are_several: bool
    """Whether there is more than one, even if not all could be read."""
    stand_beside_a_question: bool
    """Whether the model asks something after them, or in the line before them."""
    stand_apart_from_others: bool
    """Whether the answer has different calls too, with words between."""

    @property
    def are_valid(self) -> bool:
        return bool(self.calls) and self.error is None

    def may_be_echo(self, ended: Ended) -> bool:
        return may_be_echo([ended.tools.essence(call) for call in self.calls], ended.body)


def written_calls(ended: Ended) -> WrittenCalls | None:
    """Those at the answer's start, or else those at its end."""
    text = ended.held
    found = list(passages(text, ended.tools))
    if not found:
        return None

    if found[0].start == 0 and not ended.released.strip():
        passage = found[0]
    elif found[-1].end == len(text) and ended.stopped_by_itself:
        passage = found[-1]
    else:
        return None

    before = ended.released + text[: passage.start]
    after = text[passage.end :]
    line_before = before.rstrip().rpartition("\n")[2]
    is_alone = not (before.strip() or after) and ended.stopped_by_itself
    other_text = text[: passage.start] + after
    if ended.cut and ended.cut.cause in (Cause.NO_CALL, Cause.LOOP):
        other_text = ""  # words that we cut off for leading nowhere

    calls, error = _read(passage, ended)
    return WrittenCalls(
        name=ended.tools.name_for(passage.name),
        calls=calls,
        error=error,
        other_text=other_text,
        is_whole_answer=is_alone and bool(calls) and not passage.is_fenced,
        are_several=_are_several(passage, ended),
        stand_beside_a_question=bool(_QUESTION_MARK.search(line_before) or _QUESTION_MARK.search(after)),
        stand_apart_from_others=_has_other_calls(before, passage, ended) or _has_other_calls(after, passage, ended),
    )


def as_made(call: TextCall) -> Call:
    """As if the server had parsed it."""
    return Call(call.name, as_json(call.arguments), id=NO_ID, extras={"type": "function"})


def _read(passage: Passage, ended: Ended) -> tuple[tuple[TextCall, ...], str | None]:
    tools = ended.tools
    if not passage.is_read or not all(map(_can_be_run, passage.calls)):
        return (), None

    calls = []
    first_error = None
    for written in _due_now(passage.calls, ended):
        call = tools.as_parsed(written)
        checked = tools.checked(call.name, call.arguments)
        calls.append(TextCall(call.name, checked.arguments))
        first_error = first_error or tools.error_in_name(call.name) or checked.error
    return tuple(calls), first_error


def _due_now(calls: Sequence[TextCall], ended: Ended) -> Sequence[TextCall]:
    """The calls that this turn can take. The model makes the others once it has these calls' results."""
    if ended.body.get("parallel_tool_calls") is False:
        return calls[:1]
    # A model whose thought we have cut may list its whole plan as calls, with made-up results in the later ones.
    if ended.bounds.hides_thought:
        return list(takewhile(lambda call: call.name == calls[0].name, calls))
    return calls


def _are_several(passage: Passage, ended: Ended) -> bool:
    if passage.is_read:
        return len(_due_now(passage.calls, ended)) > 1
    text = ended.held[passage.start : passage.end]
    first = first_head(text, 0, ended.tools)
    return first is not None and first_head(text, first.end(), ended.tools) is not None


def _has_other_calls(text: str, passage: Passage, ended: Ended) -> bool:
    """A model may write the same calls twice, and that is still one step."""
    for other in passages(text[-MOST_HELD:], ended.tools):
        is_the_same = other.is_read and other.calls == passage.calls
        if other.has_known_shape and not is_the_same:
            return True
    return False


def _can_be_run(call: TextCall) -> bool:
    arguments = call.arguments
    # `{"name": N, "parameters": {…}}` is also how a tool is declared.
    if isinstance(arguments, dict) and arguments.get("type") == "object" and "properties" in arguments:
        return False
    try:
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:  # a number that is too large, or half of a character, would fail the whole reply
        return False
    return True
