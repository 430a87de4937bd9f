"""What the prompt that continues a cut thought must be: the first prompt, the thought once, and its closing marker.

A server accepts a wrong form, and renders an empty thought, two of them or another family's tag. So we check a render.
"""

import re

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS, Family, family_of, opened_by
from litellm_guards.servers.server import NoAnswer

STAND_IN = "A thought that stands in for the real one (5d1c)."
"""Rendered in the thought's place, so that it is short and can't be mistaken for the template's own text."""
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
# Only the end of the first prompt is compared: some templates rightly drop older thoughts once a reply follows.
_COMPARED_CHARACTERS = 32


class NoForm(NoAnswer):
    def __init__(self) -> None:
        super().__init__("its chat template renders no form of a finished thought once and closed", 200)


def holds_closed_thought(first: str, second: str, *, may_call: bool) -> bool:
    """Whether `second` is `first`, then `STAND_IN` as a finished thought. Blanks are each template's own affair."""
    family = family_of(first)
    first = _without_blanks(first)
    second = _without_blanks(second)
    thought = _without_blanks(STAND_IN)
    if second.count(thought) != 1:
        return False
    before, _, after = second.partition(thought)
    if family is None:
        return _is_between_any_tags(first, before, after)

    end_of_first = first.removesuffix(family.opens)[-_COMPARED_CHARACTERS:]
    if not before.endswith(end_of_first + family.opens):
        return False
    if after == family.closes:
        return True
    # A prompt that also begins the answer leaves no place for a call.
    return not may_call and after == family.closes + family.answer_header


def _is_between_any_tags(first: str, before: str, after: str) -> bool:
    """For a prompt that names no family. `before` and `after` are the second prompt, on each side of the thought."""
    end_of_first = first[-_COMPARED_CHARACTERS:]
    if not end_of_first or end_of_first not in before:
        return False
    opening = before.rpartition(end_of_first)[2]
    if opening and not _TAG.fullmatch(opening):  # with none, the first prompt has written the opening tag
        return False
    return _TAG.fullmatch(after) is not None


def _without_blanks(text: str) -> str:
    return "".join(text.split())


def likely_family(prompt: str) -> Family:
    return family_of(prompt) or THINK_TAGS


def closing_text(prompt: str, thought: str) -> str:
    """The text that finishes a thought when it is put straight after the prompt."""
    return likely_family(prompt).closed(thought, is_open=opened_by(prompt) is not None)


def with_reply(body: Json, **message: object) -> Json:
    return body | {"messages": [*body["messages"], {"role": "assistant", **message}]}


def trial_request(model: str) -> Json:
    """A first turn with thinking switched on, in each way that templates spell that."""
    switches = {"enable_thinking": True, "thinking": True}
    return {"model": model, "messages": [{"role": "user", "content": "Hello"}], "chat_template_kwargs": switches}
