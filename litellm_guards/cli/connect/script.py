"""Writes the shell script that applies a set-up."""

import shlex
import sys
from collections.abc import Iterator

from litellm_guards.cli.agents import overlay
from litellm_guards.cli.agents.base import FromShell, SetUp

# The user's own settings are read when the script runs, and not when it is printed, as they may hold a key.
_OVERLAY = shlex.join([sys.executable, "-P", overlay.__file__])


def shell_lines(set_up: SetUp) -> Iterator[str]:
    for name, value in set_up.variables.items():
        yield from _export(name, value)
    if set_up.first_on_path:
        yield f'export PATH={shlex.quote(set_up.first_on_path)}:"$PATH"'
    if set_up.files:
        yield from _write_files(set_up)


def _export(name: str, value: str) -> Iterator[str]:
    if name not in overlay.SHARED_VARIABLES:
        yield f"export {name}={_quoted(value)}"
        return
    over_theirs = f'_guards=$(printf %s "${name}" | {_OVERLAY} {name} "$_guards")'
    yield f"_guards={_quoted(value)}"
    yield f'if [ -n "${{{name}-}}" ]; then {over_theirs}; fi && export {name}="$_guards" && unset _guards'


def _write_files(set_up: SetUp) -> Iterator[str]:
    folder = _quoted(set_up.folder)
    yield f"mkdir -p {folder}"
    for number, (name, text) in enumerate(set_up.files.items(), start=1):
        path = f"{folder}/{name}"
        write = f"if [ -s {path} ]; then {_OVERLAY} {path}; else cat >| {path}; fi <<'END'"
        if number < len(set_up.files):
            write += " &&"
        # No line of JSON or TOML is a bare word, so none can end the document early.
        yield f"{write}\n{text}\nEND"


def _quoted(text: str) -> str:
    if isinstance(text, FromShell):
        return f'"{text}"'
    return shlex.quote(text)
