"""Adds deltas up as a client would, in time that grows with their length alone."""

import io
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.stream.delta import Call, Delta, Frame

# The fields whose text comes in pieces. Any other field keeps its first value that isn't empty.
_STREAMED_TEXT = ("refusal", "arguments", "data", "transcript")


class Join:
    """Joins a stream into a whole reply, several chunks into one, or the frames of a call's fragments into one.

    Calls are told apart by their `index` alone, which the generation has given to each by now.
    """

    def __init__(self, *deltas: Delta) -> None:
        self._thought: list[str] = []
        self._content: list[str] = []
        self._calls: dict[int | None, list[Call]] = {}
        self._tokens = 0
        self._choice: Json = {}
        self._fields: Json = {}
        self._frame: Frame | None = None
        self._thought_frame: Frame | None = None
        for delta in deltas:
            self.add(delta)

    def add(self, delta: Delta) -> None:
        self._tokens += delta.tokens
        if delta.thought:
            self._thought.append(delta.thought)
            self._thought_frame = delta.frame
        if delta.content:
            self._content.append(delta.content)
        for call in delta.calls:
            self._calls.setdefault(call.index, []).append(call)
        frame = delta.frame
        if frame:
            self._frame = frame
            if frame.choice:
                _add(self._choice, frame.choice)
            if frame.fields:
                _add(self._fields, frame.fields)

    def total(self) -> Delta:
        calls = tuple(_whole_call(fragments) for fragments in self._calls.values())
        return Delta("".join(self._thought), "".join(self._content), calls, self._tokens, frame=self._total_frame())

    def _total_frame(self) -> Frame | None:
        if self._frame is None:
            return None
        thought_frame = self._thought_frame or self._frame
        return Frame(self._frame.envelope, _as_json(self._choice), _as_json(self._fields), thought_frame.thought_fields)


def _whole_call(fragments: list[Call]) -> Call:
    first = fragments[0]
    arguments = "".join(fragment.arguments for fragment in fragments)
    return Call(first.name, arguments, first.index, first.id, first.extras)


def _add(total: Json, part: Json) -> None:
    for key, value in part.items():
        if not value:
            is_container = isinstance(value, dict | list)
            total.setdefault(key, None if is_container else value)
        elif key in _STREAMED_TEXT and isinstance(value, str):
            _collector(total, key, io.StringIO).write(value)
        elif isinstance(value, dict):
            _add(_collector(total, key, dict), value)
        elif isinstance(value, list):
            _collector(total, key, list).extend(value)
        elif not total.get(key):
            total[key] = value


def _collector(total: Json, key: str, kind: type) -> Any:
    """What gathers the pieces of this field. It is made for the first of them."""
    if not isinstance(total.get(key), kind):
        total[key] = kind()
    return total[key]


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, io.StringIO):
        return value.getvalue()
    return value
