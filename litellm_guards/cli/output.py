"""How the commands print. Names from a config, a log or a server stay text: no markup, no control characters."""

import json
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from litellm_guards.text import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class InputError(Exception):
    """Input that a command can't work with. The message names the cause."""


@dataclass
class Problem(Exception):
    """Something wrong in a config, and its cure. It is raised where it ends a deployment's check."""

    problem: str
    fix: str


@contextmanager
def exit_on_input_error(as_json: bool, *, script: bool = False) -> Iterator[None]:
    """Print the error and exit 1. With `script`, print `false` too, as `eval` of no output would succeed."""
    try:
        yield
    except InputError as error:
        if as_json:
            show_json({"error": str(error)})
        else:
            Console(stderr=True).print(Text(f"error: {printable(str(error))}", "red"), soft_wrap=True)
            if script:
                print("false")
        raise typer.Exit(1) from None


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show(line: str, style: str = "") -> None:
    Console().print(Text(printable(line), style), soft_wrap=True)


def show_note(line: str) -> None:
    """On stderr, for a command whose output may be saved or run."""
    Console(stderr=True).print(Text(f"note: {printable(line)}", "yellow"), soft_wrap=True)


def show_aside(line: str) -> None:
    """On stderr and under our name, beside the output of a program that we run."""
    Console(stderr=True).print(Text(f"litellm-guards: {printable(line)}", "dim"), soft_wrap=True)


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Gives a way to say what is being waited for: beside a spinner and a clock, or with no terminal in a line each."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield cache(show_aside)  # each step once
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cursor is put back
    try:
        with Progress(*columns, console=console, transient=True) as display:
            task = display.add_task(first)
            yield lambda step: display.update(task, description=printable(step))
    finally:
        signal.signal(signal.SIGTERM, before)


def show_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    Console().print(table)


def _cell(value: object) -> Text:
    if value is None:
        return Text("-")
    return Text(printable(str(value)))


def program_as_typed(name: str) -> str:
    """A program of our installation, by its bare name if the user's shell finds that, and otherwise by its path.

    `uv tool install` and pipx put only our own command on the PATH, and a `litellm` there may be one without the guard.
    """
    ours = shutil.which(name, path=sysconfig.get_path("scripts"))
    if ours is None:
        return name
    # uv sets UV for what it starts. It has then put our folder on the PATH, but only for this process.
    on_path = None if "UV" in os.environ else shutil.which(name)
    if on_path and Path(on_path).samefile(ours):
        return name
    return ours
