"""Notices a model that keeps making the same call for the same result, turn after turn.

At first it is only told so, as it may be waiting on purpose. That sentence follows from the history alone, so later
requests have it in the same place and the server's prompt cache holds. It is stopped only if it is going nowhere fast.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from litellm_guards.core import Json
from litellm_guards.prepare.notes import with_text

SENTENCE = (
    "[This same call has now had this same result {times} times in a row; "
    "unless you are waiting for it to change, try something else.]"
)
STOP = (
    "You have made the same tool calls and had the same results {times} times in a row, so no tool can be called now. "
    "Tell the user what you were trying to do, and where you are stuck."
)
QUICK_SECONDS = 2
"""An agent that takes longer to come back with a result has been waiting for something."""
_STUCK_AFTER = 6  # times `max_repeats`

# Codex begins each result with these. They are about the call, and no part of what it gave.
_HEADER = r"^(?:Chunk ID: \w+|Wall time: [\d.]+ seconds)$"
_TIME_TAKEN = r"\b(?:in|took) \d{1,9}\.\d{1,9} ?(?:m?s|seconds)\b"
_NO_NEWS_TO_THE_MODEL = re.compile(f"{_HEADER}|{_TIME_TAKEN}", re.MULTILINE)
_NO_PART_OF_THE_RESULT = re.compile(_HEADER, re.MULTILINE)

_Call = tuple[str, str]  # a tool's name and its arguments


@dataclass(frozen=True)
class _Streak:
    result: list[Any]
    times: int
    turn: int
    """The last one that made the call."""


def note_repeats(messages: list[Json], max_repeats: int) -> tuple[list[Json], int]:
    """Return the messages, in copies where changed, and how many results got the sentence."""
    if max_repeats <= 0:
        return messages, 0
    noted = {}
    for index, times in _repeated_results(messages, ignoring=_NO_NEWS_TO_THE_MODEL):
        if times % max_repeats == 0:
            content = with_text(messages[index].get("content"), SENTENCE.format(times=times))
            noted[index] = messages[index] | {"content": content}
    if not noted:
        return messages, 0
    return [noted.get(index, message) for index, message in enumerate(messages)], len(noted)


def stop_note(messages: list[Json], max_repeats: int, seconds_since_reply: float | None) -> Json | None:
    """The message that ends the task, where the latest turns have all brought nothing but repeated results.

    `seconds_since_reply` is how long the agent took over the last turn's calls. None where we didn't see that turn.
    """
    most = _STUCK_AFTER * max_repeats
    if not most or len(messages) < 2 * most:
        return None
    if seconds_since_reply is None or seconds_since_reply > QUICK_SECONDS:
        return None
    # The first turn of a streak is no repeat, but is one of the times.
    if _latest_turns_of_repeats(messages) + 1 < most:
        return None
    return {"role": "user", "content": STOP.format(times=most)}


def _latest_turns_of_repeats(messages: list[Json]) -> int:
    """How many turns at the end of the history had results, and only repeated ones, since the user last spoke."""
    repeated = {index for index, _ in _repeated_results(messages, ignoring=_NO_PART_OF_THE_RESULT)}
    last_request = max(_users_requests(messages), default=0)
    turns = 0
    has_results = False
    for index in reversed(range(last_request, len(messages))):
        role = messages[index].get("role")
        if role == "tool":
            if index not in repeated:
                break
            has_results = True
        elif role == "assistant":
            if not has_results:
                break
            turns += 1
            has_results = False
    return turns


def _repeated_results(messages: list[Json], ignoring: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """The index of each result that is its call's last one again, and how many times in a row it has come.

    Other repeated calls may come between, as in a cycle. A turn that brings news, which is a new call or a changed
    result, starts the count again: tests that pass after each of five edits are no loop. So does a user's new request.
    """
    streaks: dict[_Call, _Streak] = {}
    calls: dict[str, _Call] = {}
    pictures: list[Any] = []
    turn = 0
    last_turn_with_news = 0
    has_news = False
    for index, message in enumerate(messages):
        role = message.get("role")
        if role == "assistant":
            if has_news:
                last_turn_with_news = turn
            turn += 1
            has_news = False
            calls = dict(_calls_of(message))
            pictures = _pictures_after(messages, index)
        elif role == "user" and not calls:  # right after results, it may be a reminder that the agent added
            streaks.clear()
        elif role == "tool" and str(message.get("tool_call_id")) in calls:
            call = calls[str(message.get("tool_call_id"))]
            result = _parts(message) + pictures
            streak = streaks.get(call)
            if streak is None or not _is_same(streak.result, result, ignoring):
                has_news = True
                streaks[call] = _Streak(result, 1, turn)
            elif streak.turn < last_turn_with_news:
                streaks[call] = _Streak(result, 1, turn)
            elif streak.turn < turn:
                streaks[call] = _Streak(result, streak.times + 1, turn)
                yield index, streak.times + 1


def _pictures_after(messages: list[Json], reply: int) -> list[Any]:
    """A chat result can only be text, so agents and LiteLLM put its pictures in a user's message after it."""
    later = (messages[index] for index in range(reply + 1, len(messages)))
    step = takewhile(lambda message: message.get("role") != "assistant", later)
    parts = (part for message in step if message.get("role") == "user" for part in _parts(message))
    return [part for part in parts if not isinstance(part, str)]


def _users_requests(messages: list[Json]) -> Iterator[int]:
    """The user's own messages. Right after results, one that is in tags or comes again is the agent's reminder."""
    seen_after_results: set[str] = set()
    follows_results = False
    for index, message in enumerate(messages):
        if message.get("role") == "assistant":
            follows_results = bool(message.get("tool_calls"))
        elif message.get("role") == "user" and not follows_results:
            yield index
        elif message.get("role") == "user":
            texts = (part.strip() for part in _parts(message) if isinstance(part, str))
            words = " ".join(text for text in texts if not text.startswith("<")).strip()
            if words and words not in seen_after_results:
                yield index
            seen_after_results.add(words)


def _parts(message: Json) -> list[Any]:
    """Each text as a string, and any other part, such as a picture, as it is."""
    content = message.get("content")
    if not isinstance(content, list):
        return [content or ""]
    return [part.get("text", part) if isinstance(part, dict) else part for part in content]


def _is_same(one: list[Any], other: list[Any], ignoring: re.Pattern[str]) -> bool:
    def without_ignored(parts: list[Any]) -> list[Any]:
        return [ignoring.sub("", part) if isinstance(part, str) else part for part in parts]

    return one == other or without_ignored(one) == without_ignored(other)


def _calls_of(message: Json) -> Iterator[tuple[str, _Call]]:
    """Each with its id."""
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        function = call.get("function") if isinstance(call, dict) else None
        if isinstance(function, dict):
            yield str(call.get("id")), (str(function.get("name")), _canonical(function.get("arguments")))


def _canonical(arguments: Any) -> str:
    try:
        return json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments, sort_keys=True)
    except (ValueError, RecursionError):
        return str(arguments)
