"""Shortens the tool results of a step that fills over a quarter of the context window.

A step is one assistant message and the results of its calls. An agent that compacts keeps its last step, so it can't
get over one that is too large. What is kept depends on that step and the window alone, and so is the same on each turn.
"""

from itertools import pairwise
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import estimate

NOTE = (
    "\n\n[{characters:,} characters are left out here, as the results of this step are too large for the context "
    "window. If you need them, ask for them again in smaller parts.]\n\n"
)
_NOTE_TOKENS = estimate.text_tokens(NOTE)
_SHARE_OF_WINDOW = 1 / 4


def step_starts(messages: list[Json]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.get("role") == "assistant"]


def shorten_large_steps(messages: list[Json], window: int) -> list[Json]:
    """Return a new list, in which each message that needs no change is the same object."""
    shortened = list(messages)
    for start, end in pairwise([*step_starts(messages), len(messages)]):
        results = [index for index in range(start, end) if messages[index].get("role") == "tool"]
        texts = []
        for index in results:
            texts += _texts(messages[index].get("content"))
        most_tokens = _fair_share(texts, int(window * _SHARE_OF_WINDOW))
        if most_tokens is not None:
            for index in results:
                shortened[index] = _shorten_result(messages[index], most_tokens)
    return shortened


def _fair_share(texts: list[str], budget: int) -> int | None:
    """The tokens that each long text may keep, once the short ones have stayed whole. None if all of them fit."""
    if sum(map(len, texts)) <= budget:  # no character is estimated at more than a token
        return None
    sizes = sorted(map(estimate.sampled_tokens, texts))
    for done, size in enumerate(sizes):
        share = budget // (len(sizes) - done)
        if size > share:
            return share
        budget -= size
    return None


def _texts(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    if isinstance(content, list):
        return [part["text"] for part in content if _is_text(part)]
    return []


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _shorten_result(result: Json, most_tokens: int) -> Json:
    content = result.get("content")
    if isinstance(content, str):
        content = _shorten_text(content, most_tokens)
    elif isinstance(content, list):
        content = [_shorten_part(part, most_tokens) for part in content]

    if content == result.get("content"):
        return result
    return result | {"content": content}


def _shorten_part(part: Any, most_tokens: int) -> Any:
    if not _is_text(part):
        return part
    return part | {"text": _shorten_text(part["text"], most_tokens)}


def _shorten_text(text: str, most_tokens: int) -> str:
    tokens = estimate.sampled_tokens(text)
    if tokens <= max(most_tokens, _NOTE_TOKENS):
        return text

    kept_tokens = max(most_tokens - _NOTE_TOKENS, 0)
    each_end = len(text) * kept_tokens // tokens // 2
    note = NOTE.format(characters=len(text) - 2 * each_end)
    return text[:each_end] + note + text[len(text) - each_end :]
