"""Reads a turn log, one line at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

from pydantic import TypeAdapter, ValidationError

from litellm_guards.cli.output import InputError
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Part
from litellm_guards.telemetry.record import Intervention, Record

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
        with _opened(self._path) as file:
            lines = iter(partial(file.readline, LONGEST_LINE), "")
            for number, text in enumerate(lines, start=1):
                if _NUL in text:
                    text = _with_nuls_shrunk(text, file)
                if len(text) >= LONGEST_LINE:
                    size = f"over {LONGEST_LINE} characters"
                    raise InputError(f"{self._path}, line {number}: {size}, too long for a turn log")
                if _NUL in text:
                    yield from self._beside_nuls(text)
                    self._note_torn(number)
                    continue
                try:
                    yield self._parse(text)
                except ValidationError:
                    yield from self._second_look(text.strip(), number)

    def _second_look(self, text: str, number: int) -> Iterator[Record]:
        """A line that is no JSON as it stands may be blank, or torn, or have blanks around it that JSON lacks."""
        if not text:
            return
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
                yield self._parse(piece.strip())
            except ValidationError:
                continue

    def _note_torn(self, number: int) -> None:
        self.torn += 1
        self.first_torn = self.first_torn or number


def logged_turns(path: Path) -> Iterator[Record]:
    """One for each attempt, each with its `cuts`, which `why` and the summary of a `run` tell of."""
    for turn in TurnFile(path):
        if turn.cause and not turn.cuts:
            yield replace(turn, cuts=_cuts_of_older_line(turn))
        else:
            yield turn


def _cuts_of_older_line(turn: Record) -> tuple[Intervention, ...]:
    """Before 0.3.0 a line had a cut's cause and action, and its figures only among those of the turn."""
    last = _with_figures(Intervention(turn.cause or "", turn.action or "", turn.cut_in), turn)
    if not turn.earlier_cause:
        return (last,)
    return _with_figures(Intervention(turn.earlier_cause, turn.earlier_action or ""), turn), last


def _with_figures(cut: Intervention, turn: Record) -> Intervention:
    if cut.cause == Cause.THINKING_BUDGET:
        return replace(cut, cut_in=Part.THOUGHT, limit=turn.budget, used=turn.thinking_tokens)
    if cut.cause == Cause.ANSWER_ROOM:
        return replace(cut, cut_in=Part.THOUGHT, used=turn.thinking_tokens)
    if cut.cause == Cause.DEADLINE:
        return replace(cut, used=turn.seconds)
    if cut.cause in (Cause.OUTPUT_CAP, Cause.CLIENT_LIMIT, Cause.CONTEXT_WINDOW):
        return replace(cut, limit=turn.limit, used=turn.output_tokens)
    return cut


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def _with_nuls_shrunk(text: str, file: TextIO) -> str:
    """The whole line that starts so, with each run of NULs as one, since a run may be far longer than any line."""
    latest = text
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
