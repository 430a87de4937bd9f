"""Reads the values in a call that was written as text: JSON, Gemma's variant of it, and Python's literals."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, Self

DEEPEST = 100
"""Levels of nesting. Whatever walks a value that was read here can then recurse."""
GEMMA_QUOTE = '<|"|>'
_GEMMA_KEY = re.compile(r'([{,]\s*)([^\s{}\[\],:"]+)(?=\s*:)')
_PYTHON = re.compile(r"True|False|None|[\[{].*", re.DOTALL)


class Unreadable(ValueError):
    """The text is torn, malformed or ambiguous."""


class Untyped(str):
    """A value of a shape that writes all of them as text, so that only the schema gives its type."""


class Fraction(float):
    """Keeps the digits that the model wrote: version 1.10 is not 1.1."""

    digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Unreadable("a key has two values")
    return found


def _refuse(constant: str) -> NoReturn:
    raise Unreadable(f"{constant} is not JSON")


# Not strict, as models write line breaks into strings.
_JSON = json.JSONDecoder(strict=False, parse_float=Fraction, parse_constant=_refuse, object_pairs_hook=unique)


def json_at(text: str, at: int) -> tuple[Any, int]:
    """The value that starts there, and where it ends."""
    try:
        value, end = _JSON.raw_decode(text, at)
    except (ValueError, RecursionError) as error:
        raise Unreadable(str(error)) from None
    if _is_too_deep(value):
        raise Unreadable(f"it is nested more than {DEEPEST} levels deep")
    return value, end


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True


def decoded(text: str) -> Any:
    text = text.strip()
    value, end = json_at(text, 0)
    if end < len(text):
        raise Unreadable("more text follows the JSON")
    return value


def as_json(value: Any) -> str:
    """As `json.dumps` would write it, but each fraction with the digits that it came with."""
    if isinstance(value, Fraction):
        return value.digits
    if isinstance(value, list):
        return "[" + ", ".join([as_json(item) for item in value]) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join([f"{as_json(key)}: {as_json(inner)}" for key, inner in value.items()]) + "}"
    # Half of a surrogate pair has no UTF-8, so it stays an escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def strings_in(value: Any) -> Iterator[str]:
    """At any depth, in no order, and without the keys."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def literal(text: str) -> Any:
    """JSON, or a flag, a list or a dict as Python prints it. Some templates teach their models the second."""
    text = text.strip()
    try:
        return decoded(text)
    except Unreadable:
        if not _PYTHON.fullmatch(text):
            raise
    return from_python(parsed_python(text))


def parsed_python(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unreadable from None


def from_python(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # JSON's true, false or null
        return decoded(node.id)
    try:
        return decoded(json.dumps(ast.literal_eval(node)))
    except (TypeError, ValueError, RecursionError):
        raise Unreadable from None


def from_gemma(text: str) -> Any:
    """Gemma writes keys with no quotes, and strings between quote tokens with nothing escaped."""
    pieces = []
    is_string = False
    for part in text.split(GEMMA_QUOTE):
        if is_string:
            pieces.append(json.dumps(part))
        else:
            pieces.append(_GEMMA_KEY.sub(r'\1"\2"', part))
        is_string = not is_string
    return decoded("".join(pieces))
