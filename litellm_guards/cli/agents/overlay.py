"""Lays a set-up over a JSON or TOML file, or over a variable, and keeps all else that is in it.

`connect`'s script runs this as `python overlay.py FILE`, with the set-up as its input, or as
`python overlay.py VARIABLE SET_UP`, with the variable's value as its input and the new one as its output.
It imports nothing of ours, to be quick. `run` and `init` import its functions.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

_SOMETIMES_SET = ("x-guards-max-thinking-tokens", "env_key", "model_catalog_json")
"""Optional keys of ours. If this set-up omits one, its old value is deleted."""
_ADDED_TO = ("extensions", "packages")
"""pi's lists, in which the user's own entries stay beside ours."""
_KEY_HEADER = re.compile(r"auth(?!or\b)|key|secret|cookie|passw|credential|signature|jwt|token\b")
# Each pattern matches a string first, so that what stands inside one is kept.
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|(//[^\n]*|/\*.*?\*/)", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


def parsed(text: str) -> dict[str, Any]:
    """A JSON object as the agents take it: with comments, or a comma after the last item."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(r"\1", text)
    value = json.loads(text.strip("\ufeff \t\r\n") or "{}")
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def merged(theirs: Any, ours: Any, name: str = "") -> Any:
    """Ours wins where both have a value. `name` is the key that the two stand under."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        kept = {key: value for key, value in theirs.items() if key not in _SOMETIMES_SET}
        for key, value in ours.items():
            kept[key] = merged(theirs.get(key), value, key)
        return kept
    if name in _ADDED_TO and isinstance(theirs, list) and isinstance(ours, list):
        return theirs + [entry for entry in ours if entry not in theirs]
    if _is_list_of_models(theirs) and _is_list_of_models(ours):
        return list(merged(_by_id(theirs), _by_id(ours)).values())
    return ours


def _by_id(models: list[dict[str, Any]]) -> dict[str, Any]:
    return {model["id"]: model for model in models}


def _is_list_of_models(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) and isinstance(one.get("id"), str) for one in value)


def merged_headers(theirs: str, ours: str) -> str:
    """Both hold one `Name: value` to a line. A header that carries a key of the user's is left out."""
    replaced = {*map(_header_name, ours.splitlines()), *_SOMETIMES_SET}
    kept = []
    for line in theirs.splitlines():
        name = _header_name(line)
        if name and name not in replaced and not _KEY_HEADER.search(name):
            kept.append(line)
    return "\n".join([*kept, *ours.splitlines()])


def _header_name(line: str) -> str:
    return line.partition(":")[0].strip().lower()


def merged_config(theirs: str, ours: str) -> str:
    """An escaped brace stays escaped, or opencode would expand the {file:PATH} that it opens."""
    brace = r"\u007b"
    stand_in = r"\ue07b"  # a private-use character, which is still escaped after the round trip
    config = merged(parsed(theirs.replace(brace, stand_in)), parsed(ours.replace(brace, stand_in)))
    return json.dumps(config, indent=2).replace(stand_in, brace)


SHARED_VARIABLES: dict[str, Callable[[str, str], str]] = {
    "ANTHROPIC_CUSTOM_HEADERS": merged_headers,
    "OPENCODE_CONFIG_CONTENT": merged_config,
}
"""Those that may hold the user's settings beside ours."""


def replace_file(path: Path, content: bytes) -> None:
    """All at once, so that a full disk loses nothing. A link stays a link."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(content)
        shutil.copymode(path, new)
        os.replace(new, path)


def _merged_toml(text: str, set_up: str) -> str:
    """Replace only our own lines. If that would not give the right values, rewrite it with its comments on top."""
    wanted = merged(tomllib.loads(text), tomllib.loads(set_up))
    our_keys = {_key_of(line) for line in set_up.splitlines()}
    their_lines = []
    for line in text.split("\n"):
        key = _key_of(line)
        if key not in our_keys and not key.endswith(_SOMETIMES_SET):
            their_lines.append(line)
    by_line = set_up + "\n".join(their_lines)
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(by_line) == wanted:
            return by_line
    comments = [line for line in text.split("\n") if line.lstrip().startswith("#")]
    return "\n".join([*comments, tomlkit.dumps(wanted)])


def _key_of(line: str) -> str:
    return line.partition("=")[0].strip()


def _merged_json(text: str, set_up: str) -> str:
    """A file that has to change gets its comments at the top."""
    wanted = merged(parsed(text), json.loads(set_up))
    if wanted == parsed(text):
        return text
    comments = (comment for _, comment in _COMMENT.findall(text) if comment)
    return "\n".join([*comments, json.dumps(wanted, indent=2, ensure_ascii=False)])


def _merge_into(path: Path, set_up: str) -> None:
    merge = _merged_toml if path.suffix == ".toml" else _merged_json
    text = merge(path.read_text("utf-8-sig"), set_up)
    replace_file(path, text.rstrip("\n").encode() + b"\n")


def _main(name: str, set_up: str | None = None) -> None:
    try:
        given = sys.stdin.buffer.read().decode()
        if set_up is None:
            _merge_into(Path(name), given)
        else:
            merge = SHARED_VARIABLES[name]
            sys.stdout.buffer.write(merge(given, set_up).encode())
    except (OSError, ValueError) as error:
        sys.exit(f"error: can't update {name}, so it is left as it was: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
