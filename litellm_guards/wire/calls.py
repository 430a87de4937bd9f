"""Holds each tool call back until it is known to be whole. A client might run half of one."""

from dataclasses import dataclass

from litellm_guards.core import Json
from litellm_guards.core.history import is_json
from litellm_guards.wire.delta import Delta, Sum, continues


@dataclass
class _Call:
    head: Json
    parts: Sum

    @property
    def parses(self) -> bool:
        function = self.parts.total().fields["tool_calls"][0].get("function") or {}
        arguments = function.get("arguments")
        return bool(function.get("name")) and (not isinstance(arguments, str) or is_json(arguments))


class CallHolder:
    def __init__(self) -> None:
        self._held: list[_Call] = []

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def feed(self, delta: Delta) -> list[Delta]:
        """Return what may go on: the delta less its calls, and the calls that a new one shows to be whole."""
        fragments = delta.fields.get("tool_calls")
        if not fragments:
            return [delta]
        rest = {key: value for key, value in delta.fields.items() if key != "tool_calls"}
        # Logprobs stay with the call, where they would spell out the part that was withheld.
        bare = {"index": delta.choice.get("index", 0)}
        passed = [Delta(rest, bare, delta.envelope)] if any(rest.values()) else []
        for number, fragment in enumerate(fragments):
            call = next((call for call in reversed(self._held) if continues(call.head, fragment)), None)
            if call is None:
                # One that doesn't parse may yet be added to, and those behind it keep their order.
                while self._held and self._held[0].parses:
                    passed.append(self._held.pop(0).parts.total())
                self._held.append(call := _Call(fragment, Sum()))
            call.parts.add(Delta({"tool_calls": [fragment]}, bare if number else delta.choice, delta.envelope))
        return passed

    def release(self) -> list[Delta]:
        """The turn ended by itself. A call that the model got wrong is no cut, and passes."""
        held, self._held = self._held, []
        return [call.parts.total() for call in held]

    def release_whole(self, *, last_was_cut: bool) -> list[Delta]:
        """The turn was cut. Valid JSON doesn't clear the last call, as servers close it for the model."""
        held, self._held = self._held[:-1] if last_was_cut else self._held, []
        return [call.parts.total() for call in held if call.parses]
