"""Reshapes the calls and results of a history that a chat template refuses."""

import itertools
import json
from collections import defaultdict, deque
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request.history import calls_in, is_json

RESULT = "A tool gave this result:"
NOT_RUN = "(This call was not run.)"


def each_call_answered(messages: list[Json]) -> list[Json]:
    """Give a result to each call that has none, as after a user has interrupted the agent."""
    mended: list[Json] = []
    unanswered: dict[str, Json] = {}  # the result to add for each call, by its id
    for message in messages:
        if _is_result(message):
            unanswered.pop(str(message.get("tool_call_id")), None)
        else:
            mended += unanswered.values()
            unanswered = {call_id: _not_run(call_id) for call_id in _call_ids(message)}
        mended.append(message)
    return mended


def results_with_no_call_as_text(messages: list[Json]) -> list[Json]:
    """For results where the assistant's last message made no call, as after a compaction."""
    mended = []
    has_called = False
    for message in messages:
        if message.get("role") == "assistant":
            has_called = bool(message.get("tool_calls"))
        elif _is_result(message) and not has_called:
            message = _as_user_text(message)
        mended.append(message)
    return mended


def results_out_of_turn_as_text(messages: list[Json]) -> list[Json]:
    """For results that follow neither the assistant nor another result."""
    mended = []
    last_role = None
    for message in messages:
        if _is_result(message) and last_role not in ("assistant", "tool"):
            message = _as_user_text(message)
        mended.append(message)
        last_role = message.get("role")
    return mended


def one_call_each(messages: list[Json]) -> list[Json]:
    """Split a message with several calls. Each call is followed by its own result, as such a template shows no ids."""
    mended: list[Json] = []
    starts = [index for index, message in enumerate(messages) if index == 0 or not _is_result(message)]
    for start, end in itertools.pairwise([*starts, len(messages)]):
        message, *results = messages[start:end]
        if len(calls_in(message)) > 1:
            mended += _paired(message, results)
        else:
            mended += [message, *results]
    return mended


def arguments_as_objects(messages: list[Json], *, empty_too: bool) -> list[Json]:
    """For arguments that are JSON but no object. Most templates pass over an empty value, such as `null`."""
    mended = []
    for message in messages:
        calls = [_with_object_arguments(call, empty_too=empty_too) for call in calls_in(message)]
        if calls:
            message = message | {"tool_calls": calls}
        mended.append(message)
    return mended


def _with_object_arguments(call: Any, *, empty_too: bool) -> Any:
    try:
        text = call["function"]["arguments"]
        value = json.loads(text)
    except (LookupError, TypeError, ValueError, RecursionError):
        return call
    if isinstance(value, dict):
        return call
    if not value and not empty_too:
        return call
    return call | {"function": call["function"] | {"arguments": _as_object(text, value)}}


def _as_object(text: str, value: Any) -> str:
    if value is None:
        return "{}"
    if isinstance(value, str) and value.lstrip().startswith("{") and is_json(value):  # it was encoded twice
        return value
    return f'{{"arguments": {text}}}'


def _paired(message: Json, results: list[Json]) -> list[Json]:
    unpaired: defaultdict[str, deque[Json]] = defaultdict(deque)
    for result in results:
        unpaired[str(result.get("tool_call_id"))].append(result)

    paired = []
    for call in calls_in(message):
        paired.append(message | {"tool_calls": [call]})
        message = {"role": "assistant", "content": ""}  # only the first call keeps the message's text
        if isinstance(call, dict):
            own_results = unpaired[str(call.get("id"))]
            if own_results:
                paired.append(own_results.popleft())

    for left_over in unpaired.values():
        paired += left_over
    return paired


def _call_ids(message: Json) -> list[str]:
    return [str(call["id"]) for call in calls_in(message) if isinstance(call, dict) and "id" in call]


def _not_run(call_id: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": NOT_RUN}


def _as_user_text(result: Json) -> Json:
    content = result.get("content") or ""
    if isinstance(content, list):
        return {"role": "user", "content": [{"type": "text", "text": RESULT}, *content]}
    return {"role": "user", "content": f"{RESULT}\n{content}"}


def _is_result(message: Json) -> bool:
    return message.get("role") == "tool"
