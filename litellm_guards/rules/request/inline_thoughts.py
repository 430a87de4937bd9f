"""Keeps the thoughts of the last tool loop in the prompt once a user's message follows it.

Qwen's templates drop those thoughts at that point, and the server then reads the whole loop again. They do write a
reply's text as it is, so each thought goes there, spelt as the template spelt it on the turn before.
"""

from collections.abc import Callable

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS
from litellm_guards.rules.request import history

Spelling = Callable[[str, str], str]
"""Joins a thought and a reply's text."""

# With no thought of its own, a template would look for one in the text and take it out.
_BLANK_THOUGHT = " "


def _as_qwen3(thought: str, text: str) -> str:
    thought = thought.strip("\n")
    closed = f"{THINK_TAGS.opens}\n{thought}\n{THINK_TAGS.closes}\n"
    if not text:
        return closed  # the template adds the second line break before a call
    return closed + "\n" + text.lstrip("\n")


def _as_qwen3_5(thought: str, text: str) -> str:
    return THINK_TAGS.closed(thought, is_open=False) + text.strip()


SPELLINGS = (_as_qwen3, _as_qwen3_5)
"""Use one only where a render has shown that it is the template's."""


def thoughts_at_stake(messages: list[Json]) -> list[int]:
    """The index of each reply with a thought in the last tool loop, if a user's message now follows that loop."""
    end = history.start_of_last_run(messages, "user")
    if end == len(messages):
        return []
    start = end - len(history.since_last_user_message(messages[:end]))
    return [index for index in range(start, end) if _has_plain_thought(messages[index])]


def with_inline_thoughts(messages: list[Json], spelling: Spelling) -> list[Json]:
    changed = list(messages)
    for index in thoughts_at_stake(messages):
        reply = messages[index]
        text = spelling(reply["reasoning_content"], reply.get("content") or "")
        changed[index] = reply | {"content": text, "reasoning_content": _BLANK_THOUGHT}
    return changed


def _has_plain_thought(message: Json) -> bool:
    thought = message.get("reasoning_content")
    text = message.get("content") or ""
    return isinstance(thought, str) and thought != "" and isinstance(text, str)
