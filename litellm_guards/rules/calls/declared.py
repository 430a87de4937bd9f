"""The tools that a request allows the model to call."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.calls.arguments import repaired, typed
from litellm_guards.rules.calls.shapes import TextCall
from litellm_guards.rules.calls.validation import Fault, TooCostly, Validator, WrongType
from litellm_guards.rules.calls.values import Untyped, strings_in

_LONGEST_NAME = 256
_MARKED_NAME = re.compile(
    r"(?:(?:functions?|tools?|default_api)[.:])?(?P<name>[\w.-]+?)(?::\d+)?(?:\s*(?:<|\[ARGS|\[CALL_ID).*)?", re.DOTALL
)
_WORD = re.compile(r"[\w-]+")
_WRAPPERS = ("properties", "arguments", "parameters")  # which small models copy from a tool's definition
_MOST_REPAIRS = 4  # one may bring up the next, as in a list that was a string and holds numbers as strings
_MOST_SPELLED_OUT = 4000  # characters
_MOST_FAULTS_TOLD = 5
_MOST_NAMES_TOLD = 100
_AN_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Checked:
    """A call's arguments, repaired if they had to be and could be. Valid ones are the very object that was given."""

    arguments: Any
    error: str | None = None
    """What rules them out all the same, in words for the model."""


class Tools:
    """Answers the checks' questions about a request's tools. A turn makes one, and all its generations share it."""

    def __init__(self, body: Json) -> None:
        self._body = body
        self._declared = _by_name(body.get("tools"))
        self._allowed = _allowed_by(body.get("tool_choice"), self._declared)
        self._validator = Validator()
        self.names = tuple(self._allowed)
        """Of the tools that `tool_choice` allows."""

    @cached_property
    def spelled_out_names(self) -> tuple[str, ...]:
        """The names for a pattern that finds calls. None of them, where they would make it slow to compile and run."""
        if sum(map(len, self.names)) > _MOST_SPELLED_OUT:
            return ()
        return self.names

    def allows(self, name: str) -> bool:
        return name in self._allowed

    def is_freeform(self, name: str) -> bool:
        return self._declared.get(name, {}).get("type") == "custom"

    def schema(self, name: str) -> Json:
        """Empty for a tool that has none, or is not declared."""
        schema = _definition(self._declared.get(name, {})).get("parameters")
        return schema if isinstance(schema, dict) else {}

    def keys_of(self, name: str) -> Json:
        properties = self.schema(name).get("properties")
        return properties if isinstance(properties, dict) else {}

    def name_for(self, written: str) -> str:
        """An allowed tool's name, where this is one in another case or with a family's marker on it."""
        if written in self._declared:
            return written
        found = _MARKED_NAME.fullmatch(written.strip()[: 2 * _LONGEST_NAME])
        if found is None:
            return written
        if self.allows(found["name"]):
            return found["name"]
        alike = self._by_lower_case.get(found["name"].lower(), [])
        return alike[0] if len(alike) == 1 else written

    def has_one_named_like(self, written: str) -> bool:
        return written.lower() in self._by_lower_case

    def error_in_name(self, name: str) -> str | None:
        """A tool need not be declared to exist: a prompt or another tool's result may have announced it."""
        if self.allows(name):
            return None
        words = _WORD.findall(name)
        if name not in self._declared and words and self._words_of_request.issuperset(words):
            return None
        allowed = ", ".join(self.names[:_MOST_NAMES_TOLD])
        if len(self.names) > _MOST_NAMES_TOLD:
            allowed += " and others"
        return f"{name[:_LONGEST_NAME]!r} is not among the tools that you may call, which are {allowed}"

    def checked(self, name: str, arguments: Any) -> Checked:
        faults = self._faults(name, arguments)
        if not faults:
            return Checked(arguments)
        candidate = self._unwrapped(name, arguments)
        for _ in range(_MOST_REPAIRS):
            remaining = self._faults(name, candidate)
            if not remaining:
                return Checked(candidate)
            if not any(isinstance(fault, WrongType) for fault in remaining):
                break
            candidate = repaired(candidate, remaining)
        # The faults that can't be repaired come first, as those are why the model is asked.
        faults.sort(key=lambda fault: isinstance(fault, WrongType))
        return Checked(arguments, "; ".join(map(str, faults[:_MOST_FAULTS_TOLD])))

    def as_parsed(self, call: TextCall) -> TextCall:
        """A call that was written as text, as a server's parser that knows the tools would have read it."""
        name = self.name_for(call.name)
        arguments = self._unwrapped(name, call.arguments)
        if isinstance(arguments, dict):
            arguments = {key: self._typed(name, key, value) for key, value in arguments.items()}
        return TextCall(name, arguments)

    def essence(self, call: TextCall) -> TextCall:
        """The call with only its required arguments, if it has any."""
        required = self.schema(call.name).get("required")
        if not (isinstance(required, list) and isinstance(call.arguments, dict)):
            return call
        essential = {key: value for key, value in call.arguments.items() if key in required}
        return TextCall(call.name, essential or call.arguments)

    def _faults(self, name: str, arguments: Any) -> list[Fault]:
        """Arguments that would cost too much to check count as valid."""
        schema = self.schema(name) if isinstance(arguments, dict) else _AN_OBJECT
        try:
            return self._validator.faults(arguments, schema, root=schema)
        except TooCostly:
            return []

    def _typed(self, name: str, key: str, value: Any) -> Any:
        if not isinstance(value, Untyped):
            return value
        # A value of no type at all makes the schema say which types it takes.
        for fault in self._faults(name, {key: object()}):
            if isinstance(fault, WrongType) and fault.path == (key,):
                return typed(value, fault.wanted)
        return typed(value, frozenset())

    def _unwrapped(self, name: str, arguments: Any) -> Any:
        if not isinstance(arguments, dict) or len(arguments) != 1:
            return arguments
        [(key, inner)] = arguments.items()
        if key in _WRAPPERS and key not in self.keys_of(name) and isinstance(inner, dict):
            return inner
        return arguments

    @cached_property
    def _by_lower_case(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[name.lower()].append(name)
        return dict(names)

    @cached_property
    def _words_of_request(self) -> set[str]:
        texts = strings_in([self._body["messages"], self._body.get("tools")])
        return set(_WORD.findall(" ".join(texts)))


def _definition(tool: Json) -> Json:
    definition = tool.get("function") or tool.get("custom")
    return definition if isinstance(definition, dict) else {}


def _by_name(tools: Any) -> dict[str, Json]:
    by_name = {}
    for tool in tools if isinstance(tools, list) else ():
        name = _definition(tool).get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME:
            by_name[name] = tool
    return by_name


def _allowed_by(choice: Any, declared: dict[str, Json]) -> dict[str, Json]:
    if choice == "none":
        return {}
    if not isinstance(choice, dict):
        return declared
    subset = choice.get("allowed_tools", choice)
    if not isinstance(subset, dict):
        return {}
    chosen = _by_name(subset.get("tools", [choice]))
    return {name: tool for name, tool in declared.items() if name in chosen}
