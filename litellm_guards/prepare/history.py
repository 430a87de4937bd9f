"""Mends what cut turns left in a conversation, and a server would refuse for the rest of it."""

import json
from typing import Any, NoReturn

from litellm_guards.core import Json

_OUTPUT_FIELDS = (
    "tool_calls",
    "function_call",
    "reasoning_content",
    "reasoning",
    "thinking_blocks",
    "refusal",
    "audio",
)


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def repair(messages: list[Json]) -> tuple[list[Json], int]:
    """Return the messages, mended in copies, and how many needed it."""
    mended = [_mend(message) if message.get("role") == "assistant" else message for message in messages]
    return mended, sum(new is not old for new, old in zip(mended, messages, strict=True))


def without_empty_end(body: Json) -> Json:
    """The request without the empty assistant messages at its end, which clients keep after a turn with no answer.

    A server takes such a message for the start of its reply, and llama.cpp then renders a prompt that opens no turn.
    """
    if body.get("continue_final_message"):  # the client does mean it as that
        return body
    messages = body["messages"]
    end = len(messages)
    while end > 1 and _is_empty_reply(messages[end - 1]):
        end -= 1
    return body if end == len(messages) else body | {"messages": messages[:end]}


def _is_empty_reply(message: Json) -> bool:
    if message.get("role") != "assistant" or any(message.get(field) for field in _OUTPUT_FIELDS):
        return False
    content = message.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and _is_blank(part.get("text")) for part in content)
    return content is None or _is_blank(content)


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and not text.strip()


def _mend(message: Json) -> Json:
    calls = message.get("tool_calls")
    if not calls:
        is_empty = message.get("content") is None and not message.get("function_call")
        return message | {"content": ""} if is_empty else message
    if not isinstance(calls, list):
        return message
    mended = [call | {"function": call["function"] | {"arguments": "{}"}} if _is_cut(call) else call for call in calls]
    return message if mended == calls else message | {"tool_calls": mended}


def _is_cut(call: Any) -> bool:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return False
    arguments = function.get("arguments")
    return arguments is None or (isinstance(arguments, str) and not is_json(arguments))


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
