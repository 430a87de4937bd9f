"""Finds what rules a value out under a schema that a client wrote, with no network and in bounded time.

Tools read their schemas by many drafts and libraries, so a fault is only what all of them would refuse: a wrong type,
a missing key, a value outside an `enum`, or a key that `additionalProperties: false` forbids. Patterns, formats and
bounds are the tool's own affair, and `oneOf` reads as `anyOf`.
"""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request.schemas import referred_to

MOST_STEPS = 100_000
"""For all of a turn's calls. References can make a small schema take billions."""
_ENUM_VALUES_PER_STEP = 32
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPE_NAMES = (*_TYPES.values(), "null")
_BOUNDS = {
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
}

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Fault:
    path: Path
    """The keys and indexes that lead to the value."""
    value: Any

    def problem(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        place = ".".join(map(str, self.path))
        return f"{place}: {self.problem()}" if place else self.problem()


@dataclass(frozen=True)
class WrongType(Fault):
    wanted: frozenset[str]

    def problem(self) -> str:
        return f"{reprlib.repr(self.value)} is not of type {' or '.join(map(repr, sorted(self.wanted)))}"


@dataclass(frozen=True)
class NeedlessNull(WrongType):
    """A null where the key could have been left out."""


@dataclass(frozen=True)
class NotInEnum(Fault):
    allowed: list[Any]

    def problem(self) -> str:
        return f"{reprlib.repr(self.value)} is not one of {str(self.allowed[:100])[:1000]}"


@dataclass(frozen=True)
class MissingKey(Fault):
    def problem(self) -> str:
        return f"{self.value!r} is a required property"


@dataclass(frozen=True)
class ForbiddenKey(Fault):
    def problem(self) -> str:
        return f"{reprlib.repr(self.value)} is not one of the properties that are allowed"


@dataclass(frozen=True)
class NoAlternative(Fault):
    """Several branches of an `anyOf` could be meant, so there is no one way to repair the value."""

    nearest: Fault

    def problem(self) -> str:
        return f"it fits none of the alternatives (in the nearest, {self.nearest})"


@dataclass(frozen=True)
class OutOfBounds(Fault):
    def problem(self) -> str:
        return f"{reprlib.repr(self.value)} is out of bounds"


def type_of(value: Any) -> str:
    if value is None:
        return "null"
    for kind, name in _TYPES.items():
        if isinstance(value, kind):
            return name
    return "unknown"


def is_of_type(value: Any, names: frozenset[str]) -> bool:
    name = type_of(value)
    if name == "integer" and "number" in names:
        return True
    if name == "number" and "integer" in names and value.is_integer():
        return True
    return name in names


class TooCostly(Exception):
    """The turn has used up its steps, or the schema refers to itself without end."""


class Validator:
    """One for each turn, so that all of its calls share `MOST_STEPS`. `Tools` holds it."""

    def __init__(self, steps: int = MOST_STEPS) -> None:
        self._steps_left = steps
        self._root: Json = {}

    def faults(self, value: Any, schema: Any, root: Json) -> list[Fault]:
        """`root` is the schema that references lead into. Raises `TooCostly`."""
        self._root = root
        try:
            return list(self._faults(value, schema, ()))
        except RecursionError:
            raise TooCostly from None

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooCostly

    def _faults(self, value: Any, schema: Any, path: Path) -> Iterator[Fault]:
        self._spend(1)
        if not isinstance(schema, dict):
            return
        if value is None and _expects_null(schema):
            return
        # Older drafts ignore whatever stands beside a reference.
        if "$ref" in schema:
            yield from self._faults(value, referred_to(self._root, schema["$ref"]), path)
            return

        types = self._types_in(schema)
        if types and not is_of_type(value, types):
            yield WrongType(path, value, types)
            return
        if value is None and "null" in types:
            return

        allowed = _list_at(schema, "enum")
        if allowed and value not in allowed:
            yield NotInEnum(path, value, allowed)
        for part in _list_at(schema, "allOf"):
            yield from self._faults(value, part, path)
        for keyword in ("anyOf", "oneOf"):
            yield from self._in_alternatives(value, _list_at(schema, keyword), path)
        if isinstance(value, dict):
            yield from self._in_object(value, schema, path)
        if isinstance(value, list):
            yield from self._in_array(value, schema, path)

    def _types_in(self, schema: Json) -> frozenset[str]:
        """Empty where any type will do, or where the schema names one that JSON lacks."""
        allowed = _list_at(schema, "enum")
        self._spend(len(allowed) // _ENUM_VALUES_PER_STEP)
        if "type" not in schema:
            one_of_each_kind = {type(value): value for value in allowed}
            return frozenset(map(type_of, one_of_each_kind.values()))
        names = _list_at(schema, "type") or [schema["type"]]
        self._spend(len(names) - 1)
        if all(name in _TYPE_NAMES for name in names):
            return frozenset(names)
        return frozenset()

    def _in_alternatives(self, value: Any, branches: list[Any], path: Path) -> list[Fault]:
        wanted: set[str] = set()
        of_right_type: list[list[Fault]] = []
        for branch in branches:
            faults = list(self._faults(value, branch, path))
            if not faults:
                return []
            first = faults[0]
            if isinstance(first, WrongType) and first.path == path:
                wanted |= first.wanted
            else:
                of_right_type.append(faults)

        if len(of_right_type) == 1:
            return of_right_type[0]
        if of_right_type:
            nearest = min(of_right_type, key=len)[0]
            return [NoAlternative(path, value, replace(nearest, path=nearest.path[len(path) :]))]
        if wanted:
            return [WrongType(path, value, frozenset(wanted))]
        return []

    def _in_object(self, value: Json, schema: Json, path: Path) -> Iterator[Fault]:
        required = _list_at(schema, "required")
        self._spend(len(required))
        for key in required:
            if isinstance(key, str) and key not in value:
                yield MissingKey(path, key)

        properties = schema.get("properties", {})
        if not isinstance(properties, dict):
            return
        # No pattern is ever run, so with one any other key may be a match.
        for_other_keys = None if schema.get("patternProperties") else schema.get("additionalProperties")
        for key, inner in value.items():
            if key not in properties and for_other_keys is False:
                self._spend(1)
                yield ForbiddenKey(path, key)
                continue
            for fault in self._faults(inner, properties.get(key, for_other_keys), (*path, key)):
                if inner is None and isinstance(fault, WrongType) and key not in required:
                    yield NeedlessNull(fault.path, None, fault.wanted)
                else:
                    yield fault

    def _in_array(self, value: list[Any], schema: Json, path: Path) -> Iterator[Fault]:
        leading = _list_at(schema, "prefixItems") or _list_at(schema, "items")
        for index, item in enumerate(value):
            item_schema = leading[index] if index < len(leading) else schema.get("items")
            yield from self._faults(item, item_schema, (*path, index))


def _expects_null(schema: Json) -> bool:
    """Whatever its type says. These are the spellings of OpenAPI 3, of Swagger, and of Python's optional arguments."""
    has_null_default = "default" in schema and schema["default"] is None
    return bool(schema.get("nullable") or schema.get("x-nullable")) or has_null_default


class _WithBounds(Validator):
    def _faults(self, value: Any, schema: Any, path: Path) -> Iterator[Fault]:
        yield from super()._faults(value, schema, path)
        if isinstance(schema, dict) and not _is_within_bounds(value, schema):
            yield OutOfBounds(path, value)


def meets(value: Any, schema: Json) -> bool:
    """Stricter than the check of a call: constants and bounds count, and a schema that is too costly is not met."""
    try:
        return not _WithBounds(MOST_STEPS // 5).faults(value, schema, root=schema)
    except TooCostly:
        return False


def _is_within_bounds(value: Any, schema: Json) -> bool:
    if "const" in schema:
        return bool(value == schema["const"])
    if type_of(value) not in _BOUNDS:
        return True
    size = len(value) if isinstance(value, str | list) else value
    least, most = (schema.get(keyword) for keyword in _BOUNDS[type_of(value)])
    if isinstance(least, int | float) and size < least:
        return False
    return not (isinstance(most, int | float) and size > most)


def _list_at(schema: Json, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []
