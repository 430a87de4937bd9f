"""Reads a request's history, and repairs what cut turns left in it, which a server would refuse on every later turn."""

import json
from typing import Any, NoReturn

from litellm_guards.rules import Json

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


def calls_in(message: Json) -> list[Any]:
    calls = message.get("tool_calls")
    return calls if isinstance(calls, list) else []


def function_of(call_or_tool: Any) -> Json | None:
    """None for one that is malformed, or is no function."""
    if not isinstance(call_or_tool, dict):
        return None
    function = call_or_tool.get("function")
    return function if isinstance(function, dict) else None


def parts_of(message: Json) -> list[Any]:
    """The message's content: each text as a string, and any other part, such as a picture, as it is."""
    content = message.get("content")
    if not isinstance(content, list):
        content = [content]
    parts = []
    for part in content:
        if isinstance(part, dict):
            parts.append(part.get("text", part))
        else:
            parts.append(part or "")
    return parts


def start_of_last_run(messages: list[Json], role: str) -> int:
    """The index at which the messages of this role that end the history begin. Its length, if it ends in another."""
    start = len(messages)
    while start and messages[start - 1].get("role") == role:
        start -= 1
    return start


def since_last_user_message(messages: list[Json]) -> list[Json]:
    start = len(messages)
    while start and messages[start - 1].get("role") != "user":
        start -= 1
    return messages[start:]


def has_thought(message: Json) -> bool:
    return bool(message.get("reasoning_content") or message.get("reasoning"))


def with_messages(body: Json, messages: list[Json]) -> Json:
    """The request with these messages. The same object where they are equal to its own."""
    if messages == body["messages"]:
        return body
    return body | {"messages": messages}


def trial_request(body: Json, messages: list[Json]) -> Json:
    """A short request, to see what the chat template does. One tool makes it render calls as all of them would."""
    trial = body | {"messages": messages}
    if body.get("tools"):
        trial["tools"] = body["tools"][:1]
        trial["tool_choice"] = "auto"
    return trial


def repair(messages: list[Json]) -> tuple[list[Json], int]:
    """Return the messages, with a repaired copy of each that needed it, and how many did."""
    repaired = [_repaired(message) for message in messages]
    count = sum(new is not old for new, old in zip(repaired, messages, strict=True))
    return repaired, count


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
    if end == len(messages):
        return body
    return body | {"messages": messages[:end]}


def _is_empty_reply(message: Json) -> bool:
    if message.get("role") != "assistant" or any(message.get(field) for field in _OUTPUT_FIELDS):
        return False
    content = message.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and _is_blank(part.get("text")) for part in content)
    return content is None or _is_blank(content)


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and not text.strip()


def _repaired(message: Json) -> Json:
    if message.get("role") != "assistant":
        return message

    has_call = message.get("tool_calls") or message.get("function_call")
    if message.get("content") is None and not has_call:
        return message | {"content": ""}

    calls = calls_in(message)
    repaired_calls = [_repaired_call(call) for call in calls]
    if repaired_calls == calls:
        return message
    return message | {"tool_calls": repaired_calls}


def _repaired_call(call: Any) -> Any:
    """A call that was cut off in its arguments gets empty ones."""
    function = function_of(call)
    if function is None:
        return call
    arguments = function.get("arguments")
    is_cut = arguments is None or (isinstance(arguments, str) and not is_json(arguments))
    if not is_cut:
        return call
    return call | {"function": function | {"arguments": "{}"}}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
