"""Adds entries to a config's `model_list`, and leaves every other character of the file as it is.

PyYAML's parser tells where the list ends, and the entries go in there as text. ruamel.yaml would rewrite the file: it
indents it anew, drops unused anchors and `---`, and moves comments to other keys.
"""

import codecs
import math
import textwrap
from pathlib import Path

import yaml

from litellm_guards.cli.agents.overlay import replace_file
from litellm_guards.cli.output import InputError
from litellm_guards.rules import Json


def add_entries(path: Path, entries: list[Json]) -> None:
    """The file must be one that `read_config` takes."""
    try:
        content = path.read_bytes()
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
        longer = _with_entries(text.removesuffix("\n") + "\n", entries)
        if not _differs_only_by(entries, text, longer):
            raise InputError(f"can't add to model_list as {path} writes it; write it as a plain list, one entry a dash")
        replace_file(path, _encoded_like(content, longer))
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


def _encoded_like(original: bytes, text: str) -> bytes:
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF8):
        return text.encode("utf-8-sig")
    return text.encode()


def _with_entries(text: str, entries: list[Json]) -> str:
    node = _model_list_in(text)
    if node is None:
        return f"{text}model_list:\n{_as_block(entries)}"
    if not isinstance(node, yaml.SequenceNode) or not node.value:
        return _in_place_of_empty_list(text, node, entries)
    if node.flow_style:
        return _inside_brackets(text, node, entries)
    return _after_last_entry(text, node, entries)


def _model_list_in(text: str) -> yaml.Node | None:
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        return None
    nodes: dict[str, yaml.Node] = {key.value: node for key, node in root.value}
    return nodes.get("model_list")


def _in_place_of_empty_list(text: str, node: yaml.Node, entries: list[Json]) -> str:
    """It is written as nothing, `null` or `[]`. A comment after that stays on its line."""
    before = text[: node.start_mark.index].rstrip(" ")
    comment, _, after = text[node.end_mark.index :].partition("\n")
    return f"{before}{comment}\n{_as_block(entries)}{after}"


def _inside_brackets(text: str, node: yaml.Node, entries: list[Json]) -> str:
    in_brackets = yaml.safe_dump(entries, sort_keys=False, default_flow_style=True, width=math.inf).strip()
    end_of_last = node.value[-1].end_mark.index
    return f"{text[:end_of_last]}, {in_brackets[1:-1]}{text[end_of_last:]}"


def _after_last_entry(text: str, node: yaml.Node, entries: list[Json]) -> str:
    # To the parser, the list ends where the next key starts. Comments above that key are about it, and stay with it.
    lines = text[: node.end_mark.index].splitlines(keepends=True)
    while lines[-1].startswith("#") or not lines[-1].strip():
        lines.pop()
    first_entry = next(line for line in lines[node.start_mark.line :] if line.lstrip().startswith("-"))
    indent = " " * first_entry.index("-")
    before = "".join(lines)
    return before + textwrap.indent(_as_block(entries), indent) + text.removeprefix(before)


def _as_block(entries: list[Json]) -> str:
    return yaml.safe_dump(entries, sort_keys=False)


def _differs_only_by(entries: list[Json], text: str, longer: str) -> bool:
    config = yaml.safe_load(text) or {}
    present = config.get("model_list") or []
    wanted = config | {"model_list": [*present, *entries]}
    try:
        return bool(yaml.safe_load(longer) == wanted)
    except yaml.YAMLError:
        return False
