"""A piece of the reply on its way to the client, and the sum of several."""

import io
from dataclasses import dataclass
from typing import Any

from litellm_guards.core import Json

THOUGHT_FIELDS = ("reasoning_content", "reasoning")
TEXT_FIELDS = ("content", *THOUGHT_FIELDS)
_JOINED = {*TEXT_FIELDS, "refusal", "arguments"}


@dataclass(slots=True)
class Delta:
    fields: Json
    """The chunk's `delta`."""
    choice: Json
    """The rest of its choice, such as `logprobs`. Never a finish reason."""
    envelope: Json
    """The rest of the chunk, such as `id` and `model`."""
    is_notice: bool = False

    def chunk(self, finish_reason: str | None = None) -> Json:
        return self.envelope | {"choices": [self.choice | {"delta": self.fields, "finish_reason": finish_reason}]}


class Sum:
    """Adds deltas up as a client would, in time that grows with their length alone."""

    def __init__(self, *deltas: Delta) -> None:
        self._fields: Json = {}
        self._choice: Json = {}
        self._envelope: Json = {}
        for delta in deltas:
            self.add(delta)

    def add(self, delta: Delta) -> None:
        _add(self._fields, delta.fields)
        _add(self._choice, delta.choice)
        self._envelope |= delta.envelope

    def total(self) -> Delta:
        return Delta(_plain(self._fields), _plain(self._choice), self._envelope)


def continues(call: Json, fragment: Json) -> bool:
    """Some servers give every call the same index, or none. A new id is then what tells them apart."""
    is_another = fragment.get("id") and call.get("id") and fragment["id"] != call["id"]
    return fragment.get("index") == call.get("index") and not (
        is_another and (fragment.get("function") or {}).get("name")
    )


def _add(total: Json, part: Json) -> None:
    for key, value in part.items():
        if total.get(key) is None:
            total[key] = _zero(key, value)
        if key in _JOINED and isinstance(value, str):
            total[key].write(value)
        elif key == "tool_calls" and value:
            for fragment in value:
                call = next((call for call in reversed(total[key]) if continues(call, fragment)), None)
                if call is None:
                    total[key].append(call := {})
                _add(call, fragment)
        elif isinstance(value, dict):
            _add(total[key], value)
        elif isinstance(value, list):
            total[key] += value
        elif value and not total[key]:
            total[key] = value


def _zero(key: str, value: Any) -> Any:
    if key in _JOINED and isinstance(value, str):
        return io.StringIO(newline="")
    return type(value)() if isinstance(value, dict | list) else value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: [_plain(call) for call in item] if key == "tool_calls" and item else _plain(item)
            for key, item in value.items()
        }
    return value.getvalue() if isinstance(value, io.StringIO) else value
