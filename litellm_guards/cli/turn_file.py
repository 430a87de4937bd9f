"""Reads a turn log, one line at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from litellm_guards.cli.output import Unusable
from litellm_guards.core.record import Failure
from litellm_guards.core.tuning import Traffic

LONGEST_LINE = 1_000_000
_UNFINISHED = {"length", *Failure}


class _Line(TypedDict):
    version: Literal[1]
    model: str
    mode: str
    thinking_tokens: Annotated[int, Field(ge=0)]
    output_tokens: Annotated[int, Field(ge=0)]
    finish_reason: str | None
    action: str | None
    cut_in: str | None


@dataclass
class TurnFile:
    traffic: defaultdict[str, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    without_output: int = 0
    torn: int = 0
    first_torn: int | None = None


def read_turns(path: Path) -> TurnFile:
    found, parse = TurnFile(), TypeAdapter(_Line).validator.validate_json
    for number, text in _lines(path):
        try:
            line: _Line = parse(text)
        except ValidationError as error:
            _refuse_unless_torn(error, text, f"{path}, line {number}")
            found.torn, found.first_torn = found.torn + 1, found.first_torn or number
            continue
        if output := line["output_tokens"]:
            found.traffic[line["model"]].add(line["thinking_tokens"], output, was_cut_short=_was_cut_short(line))
        else:
            found.without_output += 1
    return found


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1):
                if len(text) == LONGEST_LINE:
                    raise Unusable(f"{path}, line {number}: over {LONGEST_LINE} characters, so this is no turn log")
                if text := text.strip():
                    yield number, text
    except UnicodeDecodeError:
        raise Unusable(f"{path} is not UTF-8 text; unpack it, or save it as UTF-8") from None
    except OSError as error:
        raise Unusable(f"can't read {path}: {error.strerror}") from None


def _refuse_unless_torn(error: ValidationError, text: str, where: str) -> None:
    """A full disk or a kill leaves the start of a line. Anything else is a file that we would misread."""
    first = error.errors()[0]
    if first["type"] == "json_invalid" and text.startswith("{") and "EOF" in first["msg"]:
        return
    if first["loc"] == ("version",) and first["type"] != "missing":
        raise Unusable(f"{where}: format version {first['input']!r} is not one that this release reads")
    raise Unusable(f"{where} is no turn: {': '.join([*map(str, first['loc']), first['msg']])}")


def _was_cut_short(line: _Line) -> bool:
    if line["mode"] == "enforce" and (line["cut_in"] == "thought" or line["action"] == "answered"):
        return True
    return line["finish_reason"] in _UNFINISHED and line["thinking_tokens"] >= line["output_tokens"]
