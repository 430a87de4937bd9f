"""An agent's set-up, and the shell script that applies it."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from litellm_guards.cli import merge

# When the script runs, and not when it is printed: what the user added may be a key.
_MERGE = shlex.join([sys.executable, "-P", merge.__file__])


class FromShell(str):
    """Our own text, for the shell to expand. Any other text is quoted, so that it stays text."""


@dataclass(frozen=True)
class SetUp:
    """What `connect` prints for one client."""

    command: str
    """What starts the agent afterwards."""
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """JSON or TOML, by its name in `folder`."""
    first_on_path: str = ""
    """A folder with a wrapper of the agent's program."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as a file of theirs that wins over the set-up."""

    def shell_lines(self) -> Iterator[str]:
        for name, value in self.variables.items():
            if name in merge.SHARED_VARIABLES:
                over_theirs = f'_guards=$(printf %s "${name}" | {_MERGE} {name} "$_guards")'
                yield f"_guards={_quoted(value)}"
                yield f'if [ -n "${{{name}-}}" ]; then {over_theirs}; fi && export {name}="$_guards" && unset _guards'
            else:
                yield f"export {name}={_quoted(value)}"
        if self.first_on_path:
            yield f'export PATH={shlex.quote(self.first_on_path)}:"$PATH"'
        if self.files:
            yield f"mkdir -p {_quoted(self.folder)}"
        for number, (name, text) in enumerate(self.files.items(), start=1):
            path = f"{_quoted(self.folder)}/{name}"
            write = f"if [ -s {path} ]; then {_MERGE} {path}; else cat >| {path}; fi"
            # No line of JSON or TOML is a bare word, so none can end the document early.
            then = " &&" if number < len(self.files) else ""
            yield f"{write} <<'END'{then}\n{text}\nEND"


@dataclass(frozen=True)
class Launch:
    """What one start of an agent needs, beside the user's own environment."""

    arguments: list[str]
    """Ours and the user's."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user is told before the agent starts."""


def _quoted(text: str) -> str:
    return f'"{text}"' if isinstance(text, FromShell) else shlex.quote(text)
