"""Where a note to the model goes, so that the prompt cache holds.

A note is normally a user's message. But after a new user message, many templates write the earlier steps anew without
their thoughts, and the server then reads a whole tool loop again. With those, the note goes into the last tool result.
"""

from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import estimate, history

NOTE_ALONE = "[This is not part of the result. {note}]"
NOTE_ON_REPLY = "[This is not part of the result. You replied to it with this message:\n\n{said}\n\n{note}]"
_LEAST_TOKENS = 128  # of a tool loop that is worth keeping
# Texts to look for in a rendered prompt, which no template has by itself.
_QUERY = "A query (5d1c)."
_RESULT = "A result (5d1c)."
_COMPARED_BEFORE_QUERY = 32  # characters; some templates put the tools there


def with_text(content: Any, text: str) -> Any:
    if isinstance(content, list):
        return [*content, {"type": "text", "text": f"\n\n{text}"}]
    return f"{content}\n\n{text}" if content else text


def steps_at_stake(messages: list[Json]) -> list[Json]:
    """The tool loop that the history ends in. Empty where there is none, or it is too short to matter."""
    steps = history.since_last_user_message(messages)
    if not steps or steps[-1].get("role") != "tool":
        return []
    if estimate.prompt_tokens({"messages": steps}) < _LEAST_TOKENS:
        return []
    return steps


def have_thoughts(steps: list[Json]) -> bool:
    return any(history.has_thought(step) for step in steps)


def in_last_result(messages: list[Json], notes: tuple[Json, ...]) -> list[Json]:
    """`messages` end in a result. `notes` may hold calls with their results too, and those stay as they are."""
    placed = list(messages)
    said = ""  # the model's reply that the next note is about
    for message in notes:
        if message["role"] == "user":
            wording = NOTE_ON_REPLY if said else NOTE_ALONE
            text = wording.format(said=said, note=message["content"])
            placed[-1] = placed[-1] | {"content": with_text(placed[-1].get("content"), text)}
            said = ""
        elif message["role"] == "assistant" and not message.get("tool_calls"):
            said = message["content"]
        else:
            placed.append(message)
    return placed


def trial_requests(body: Json, steps: list[Json]) -> tuple[Json, Json]:
    """A short tool loop like `steps`, and the same with a reply and a note after it."""
    call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "tool", "arguments": "{}"}}
    reply: Json = {"role": "assistant", "content": "", "tool_calls": [call]}
    if have_thoughts(steps):
        reply["reasoning_content"] = "A thought."
    loop = [
        {"role": "user", "content": _QUERY},
        reply,
        {"role": "tool", "tool_call_id": call["id"], "content": _RESULT},
    ]
    noted = [*loop, {"role": "assistant", "content": "."}, {"role": "user", "content": "."}]
    return history.trial_request(body, loop), history.trial_request(body, noted)


def is_loop_rewritten(plain: str, noted: str) -> bool | None:
    """From the renders of the `trial_requests`. None where they don't show it."""
    start = plain.find(_QUERY)
    end = plain.find(_RESULT)
    if not 0 <= start < end:
        return None
    loop = plain[max(start - _COMPARED_BEFORE_QUERY, 0) : end]
    return loop not in noted
