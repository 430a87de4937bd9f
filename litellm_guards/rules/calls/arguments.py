"""Gives a value the type that its schema asks for, where it has only one reading. No value is invented or rounded."""

import re
from typing import Any

from litellm_guards.rules.calls.validation import Fault, NeedlessNull, Path, WrongType, is_of_type, type_of
from litellm_guards.rules.calls.values import Unreadable, Untyped, as_json, literal

_ONE_WORD = re.compile(r"[^\s,\[{][^\s,]*")  # any other string may be a command line, several items or a torn list


def repaired(arguments: Any, faults: list[Fault]) -> Any:
    """A copy in which each value of a wrong type is converted, if it can be. All other values stay as they are."""
    wrong_types = {fault.path: fault for fault in faults if isinstance(fault, WrongType)}
    parents = {path[:depth] for path in wrong_types for depth in range(len(path))}

    def visit(value: Any, path: Path) -> Any:
        if path in wrong_types:
            return _converted(value, wrong_types[path].wanted)
        if path not in parents:
            return value
        if isinstance(value, list):
            return [visit(item, (*path, index)) for index, item in enumerate(value)]
        kept = [key for key in value if not isinstance(wrong_types.get((*path, key)), NeedlessNull)]
        return {key: visit(value[key], (*path, key)) for key in kept}

    return visit(arguments, ())


def typed(text: Untyped, wanted: frozenset[str]) -> Any:
    """The value that a model wrote between tags. `wanted` is empty where the schema allows any type."""
    try:
        value = literal(text)
    except Unreadable:
        return str(text)
    if isinstance(value, str):
        return str(text)
    if not wanted:
        return value
    # Where a string would do too, a number stays one, so that it keeps its digits.
    if "string" in wanted and _is_number(value):
        return str(text)
    return value if is_of_type(value, wanted) else str(text)


def _converted(value: Any, wanted: frozenset[str]) -> Any:
    if isinstance(value, str):
        try:
            decoded = literal(value)
        except Unreadable:
            decoded = value
        if is_of_type(decoded, wanted):
            return decoded
    if _is_number(value) and "string" in wanted:
        return as_json(value)
    if wanted - {"null"} == {"array"} and _is_one_item(value):
        return [value]
    return value


def _is_number(value: Any) -> bool:
    return type_of(value) in ("integer", "number")


def _is_one_item(value: Any) -> bool:
    if isinstance(value, str):
        return _ONE_WORD.fullmatch(value) is not None
    return value is not None
