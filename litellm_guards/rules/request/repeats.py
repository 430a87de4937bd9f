"""Notices a model that keeps making the same call for the same result, turn after turn.

At first it is only told so, as it may be waiting on purpose. That sentence follows from the history alone, so later
requests have it in the same place and the server's prompt cache holds. It is stopped only if it is going nowhere fast.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from litellm_guards.rules import Json
from litellm_guards.rules.request import history
from litellm_guards.rules.request.notes import with_text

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


class _ToolCall(NamedTuple):
    name: str
    arguments: str


@dataclass(frozen=True)
class _Streak:
    """The latest result of one call, and how many times in a row it has come."""

    result: list[Any]
    times: int
    turn: int
    """The last turn that made the call."""


class _Streaks:
    """Counts how many times in a row each call has had the same result, as `_repeated_results` reads a history.

    Other repeated calls may come between, as in a cycle. A turn that brings news, which is a new call or a changed
    result, starts every count again: tests that pass after each of five edits are no loop.
    """

    def __init__(self, ignoring: re.Pattern[str]) -> None:
        self._ignoring = ignoring
        self._by_call: dict[_ToolCall, _Streak] = {}
        self._turn = 0
        self._has_news = False  # in this turn
        self._last_turn_with_news = 0  # before this turn

    def next_turn(self) -> None:
        if self._has_news:
            self._last_turn_with_news = self._turn
        self._turn += 1
        self._has_news = False

    def forget(self) -> None:
        self._by_call.clear()

    def add(self, call: _ToolCall, result: list[Any]) -> int:
        """Return how many times in a row the call has now had this result. 1 where it is no repeat."""
        streak = self._by_call.get(call)
        if streak is None or not self._is_same(streak.result, result):
            self._has_news = True
            times = 1
        elif streak.turn < self._last_turn_with_news:
            times = 1
        elif streak.turn < self._turn:
            times = streak.times + 1
        else:  # the same call twice in one turn counts once
            return 1
        self._by_call[call] = _Streak(result, times, self._turn)
        return times

    def _is_same(self, one: list[Any], other: list[Any]) -> bool:
        return one == other or self._without_ignored(one) == self._without_ignored(other)

    def _without_ignored(self, parts: list[Any]) -> list[Any]:
        kept = []
        for part in parts:
            if isinstance(part, str):
                part = self._ignoring.sub("", part)
            kept.append(part)
        return kept


def note_repeats(messages: list[Json], max_repeats: int) -> list[Json]:
    """The messages with `SENTENCE` after every `max_repeats`th repeat of a result. The same list if there is none."""
    if max_repeats <= 0:
        return messages
    noted = {}
    for index, times in _repeated_results(messages, ignoring=_NO_NEWS_TO_THE_MODEL):
        if times % max_repeats == 0:
            content = with_text(messages[index].get("content"), SENTENCE.format(times=times))
            noted[index] = messages[index] | {"content": content}
    if not noted:
        return messages
    return [noted.get(index, message) for index, message in enumerate(messages)]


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
    """The index of each result that is its call's last result again, and how many times in a row it has come."""
    streaks = _Streaks(ignoring)
    calls: dict[str, _ToolCall] = {}
    pictures: list[Any] = []
    for index, message in enumerate(messages):
        role = message.get("role")
        if role == "assistant":
            streaks.next_turn()
            calls = _calls_by_id(message)
            pictures = _pictures_after(messages, index)
        elif role == "user" and not calls:  # a new request; right after results, it may be the agent's reminder
            streaks.forget()
        elif role == "tool":
            call = calls.get(str(message.get("tool_call_id")))
            if call is None:
                continue
            times = streaks.add(call, history.parts_of(message) + pictures)
            if times > 1:
                yield index, times


def _pictures_after(messages: list[Json], reply: int) -> list[Any]:
    """A chat result can only be text, so agents and LiteLLM put its pictures in a user's message after it."""
    pictures = []
    for index in range(reply + 1, len(messages)):
        role = messages[index].get("role")
        if role == "assistant":
            break
        if role == "user":
            pictures += [part for part in history.parts_of(messages[index]) if not isinstance(part, str)]
    return pictures


def _users_requests(messages: list[Json]) -> Iterator[int]:
    """The index of each message that the user wrote, as opposed to a reminder that the agent added after results."""
    seen_after_results: set[str] = set()
    follows_results = False
    for index, message in enumerate(messages):
        role = message.get("role")
        if role == "assistant":
            follows_results = bool(message.get("tool_calls"))
        elif role == "user" and not follows_results:
            yield index
        elif role == "user":
            # A reminder is all in tags, or has come before.
            words = _words_outside_tags(message)
            if words and words not in seen_after_results:
                yield index
            seen_after_results.add(words)


def _words_outside_tags(message: Json) -> str:
    texts = [part.strip() for part in history.parts_of(message) if isinstance(part, str)]
    return " ".join(text for text in texts if not text.startswith("<")).strip()


def _calls_by_id(reply: Json) -> dict[str, _ToolCall]:
    calls = {}
    for call in history.calls_in(reply):
        function = history.function_of(call)
        if function is not None:
            arguments = _canonical(function.get("arguments"))
            calls[str(call.get("id"))] = _ToolCall(str(function.get("name")), arguments)
    return calls


def _canonical(arguments: Any) -> str:
    """One spelling for the same arguments, whatever their order and spacing."""
    try:
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        return json.dumps(value, sort_keys=True)
    except (ValueError, RecursionError):
        return str(arguments)
