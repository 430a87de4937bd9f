"""Reads a turn log, one line at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from pydantic import TypeAdapter, ValidationError

from litellm_guards.cli.output import InputError
from litellm_guards.telemetry.record import Record

LONGEST_LINE = 1_000_000
_NUL = "\0"  # after a crash, the blocks that never reached the disk read as NULs
_MAX_NUL_RUNS = 4  # in one line; UTF-16 has a NUL for each letter


class TurnFile:
    """The records in a turn log, for `report`, `why` and `run`. A line that a crash or a full disk tore is skipped."""

    def __init__(self, path: Path) -> None:
        self.torn = 0
        """How many lines have been skipped so far."""
        self.first_torn: int | None = None
        self._path = path
        self._parse = TypeAdapter(Record).validator.validate_json

    def __iter__(self) -> Iterator[Record]:
        for number, text in self._numbered_lines():
            if _NUL in text:
                yield from self._beside_nuls(text)
                self._note_torn(number)
                continue
            try:
                yield self._parse(text)
            except ValidationError as error:
                _refuse_unless_truncated(error, text, f"{self._path}, line {number}")
                self._note_torn(number)

    def _beside_nuls(self, text: str) -> Iterator[Record]:
        """A whole line may sit next to the NULs."""
        pieces = text.split(_NUL)
        if len(pieces) > _MAX_NUL_RUNS + 1:
            raise _not_utf8(self._path)
        for piece in pieces:
            try:
                yield self._parse(piece)
            except ValidationError:
                continue

    def _note_torn(self, number: int) -> None:
        self.torn += 1
        self.first_torn = self.first_torn or number

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        path = self._path
        try:
            with path.open(encoding="utf-8-sig") as file:
                for number, text in enumerate(iter(lambda: _next_line(file), ""), start=1):
                    if len(text) >= LONGEST_LINE:
                        size = f"over {LONGEST_LINE} characters"
                        raise InputError(f"{path}, line {number}: {size}, too long for a turn log")
                    if not text.isspace():
                        yield number, text.strip()
        except UnicodeDecodeError:
            raise _not_utf8(path) from None
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}") from None


def _next_line(file: TextIO) -> str:
    """Read a line, shrinking each run of NULs to one, as a run may be far longer than any line."""
    text = latest = file.readline(LONGEST_LINE)
    while _NUL in latest:
        text = re.sub(f"{_NUL}+", _NUL, text)
        if text.endswith("\n") or len(text) >= LONGEST_LINE // 2:
            break
        latest = file.readline(LONGEST_LINE)
        text += latest
    return text


def _not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; unpack it, or save it as UTF-8")


def _refuse_unless_truncated(error: ValidationError, text: str, where: str) -> None:
    """A full disk or a kill leaves the start of a line. Anything else is a file that we would misread."""
    first = error.errors()[0]
    if first["type"] == "json_invalid" and text.startswith("{") and "EOF" in first["msg"]:
        return
    if first["loc"] == ("version",):
        raise InputError(f"{where}: format version {first['input']!r} is not one that this release reads")
    raise InputError(f"{where} is not a turn: {': '.join([*map(str, first['loc']), first['msg']])}")
