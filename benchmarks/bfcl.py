"""Problems in the format of the Berkeley Function Calling Leaderboard, and how a reply to one is marked."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from litellm_guards.rules import Json
from litellm_guards.rules.request.schemas import rewritten

T = TypeVar("T")

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_MAY_BE_LEFT_OUT = ""


@dataclass(frozen=True)
class Problem:
    id: str
    messages: list[Json]
    tools: list[Json]
    name: str
    allowed: dict[str, list[Any]]
    """The values that each argument of the right call may have."""


def read(path: Path, answers: Path) -> list[Problem]:
    truths = dict(_rows(answers, _truth, '{"id": ..., "ground_truth": [one call]}'))

    def problem(row: Json) -> Problem:
        if row["id"] not in truths:
            raise SystemExit(f"{answers} has no answer to {row['id']}")
        return Problem(row["id"], row["question"][0], list(map(tool, row["function"])), *truths[row["id"]])

    return _rows(path, problem, '{"id": ..., "question": [[...]], "function": [...]}')


def tool(function: Json) -> Json:
    """As the leaderboard sends it to an OpenAI API: with JSON's types, and no dot in its name."""

    def typed(schema: Json) -> Json:
        return schema | {"type": _JSON_TYPES[schema["type"]]} if schema.get("type") in _JSON_TYPES else schema

    converted = {"name": function["name"].replace(".", "_"), "parameters": rewritten(function["parameters"], typed)}
    return {"type": "function", "function": function | converted}


def is_right(calls: Sequence[Sequence[str]], problem: Problem) -> bool:
    """Exactly one call, of the right tool, with an allowed value of the right type for each argument."""
    if [name for name, _ in calls] != [problem.name]:
        return False
    try:
        return _matches(json.loads(calls[0][1]), problem.allowed)
    except ValueError:
        return False


def _matches(value: Any, allowed: Any) -> bool:
    if isinstance(allowed, dict):
        return (
            isinstance(value, dict)
            and all(any(_matches(inner, each) for each in allowed.get(key, ())) for key, inner in value.items())
            and all(key in value or _MAY_BE_LEFT_OUT in options for key, options in allowed.items())
        )
    if isinstance(allowed, list):
        return isinstance(value, list) and len(value) == len(allowed) and all(map(_matches, value, allowed))
    if isinstance(allowed, str):
        return isinstance(value, str) and _plain(value) == _plain(allowed)
    return bool(value == allowed) and (type(value) is type(allowed) or (type(value), type(allowed)) == (int, float))


def _plain(text: str) -> str:
    """The leaderboard ignores case, blanks and some punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def _truth(row: Json) -> tuple[str, tuple[str, Json]]:
    (call,) = row["ground_truth"]
    ((name, allowed),) = call.items()
    return row["id"], (name.replace(".", "_"), allowed)


def _rows(path: Path, convert: Callable[[Json], T], shape: str) -> list[T]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    rows = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                rows.append(convert(json.loads(line)))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise SystemExit(f"{path}:{number}: expected {shape}") from None
    if not rows:
        raise SystemExit(f"{path} is empty")
    return rows
