"""Finds the agents and commands of opencode's that are pinned to a model. Each has to be overridden by its name.

A file that can't be read is passed over: opencode tells of it.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from litellm_guards.cli.agents.base import read_settings
from litellm_guards.cli.agents.overlay import parsed
from litellm_guards.rules import Json

CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_CONFIG_FILES = ("opencode.json", "opencode.jsonc")
_FRONT_MATTER = re.compile(r"---\s*\n(.*?)\n---(.*)", re.DOTALL)
# Not read as YAML, since opencode takes front matter that no YAML parser does, such as a description with a colon.
_FIELD = re.compile(r"""^(name|model) *:[ \t]*["']?(.*?)["']?(?:[ \t]+#.*)?[ \t]*$""", re.MULTILINE)
_RELATIVE_FILE = re.compile(r"\{file:(?![/~])")


@dataclass
class Pins:
    """What the configs that were read so far have pinned. A later config overrides an earlier."""

    agents: set[str] = field(default_factory=set)
    modes: set[str] = field(default_factory=set)
    """Agents under the older key `mode`, which opencode lays over `agent`."""
    commands: dict[str, str] = field(default_factory=dict)
    """The template of each, as opencode takes no override without it."""
    literal_templates: list[str] = field(default_factory=list)
    """Those from Markdown files, in which opencode expands no {env:NAME} or {file:PATH}."""

    def read_config(self, path: Path) -> None:
        self.add(read_settings(path), path.parent)

    def add(self, config: Json, folder: Path) -> None:
        """`folder` is where the config's {file:PATH} start from."""
        for name, agent in _entries(config, "agent"):
            if "model" in agent:
                self.agents.add(name)
        for name, mode in _entries(config, "mode"):
            if "model" in mode:
                self.modes.add(name)
        for name, command in _entries(config, "command"):
            if "model" in command or name in self.commands:
                template = str(command.get("template", ""))
                self.commands[name] = _RELATIVE_FILE.sub(lambda _: f"{{file:{folder}/", template)

    def read_folder(self, folder: Path) -> None:
        for name in _CONFIG_FILES:
            self.read_config(folder / name)
        for name, is_pinned, _ in _markdown_files(folder, "agent", "agents", "mode", "modes"):
            if is_pinned:
                self.agents.add(name)
        for name, is_pinned, template in _markdown_files(folder, "command", "commands"):
            if is_pinned or name in self.commands:
                self.commands[name] = template
                self.literal_templates.append(template)


def users_pins(environment: Mapping[str, str]) -> Pins:
    """Those that hold in every project."""
    pins = Pins()
    config_home = Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    pins.read_config(config_home / "opencode/config.json")
    pins.read_folder(config_home / "opencode")
    if environment.get("OPENCODE_CONFIG"):
        pins.read_config(Path(environment["OPENCODE_CONFIG"]))
    pins.read_folder(Path.home() / ".opencode")
    if environment.get("OPENCODE_CONFIG_DIR"):
        pins.read_folder(Path(environment["OPENCODE_CONFIG_DIR"]))
    with suppress(ValueError):
        pins.add(parsed(environment.get(CONFIG_VARIABLE, "")), Path())
    return pins


def all_pins(environment: Mapping[str, str], project: Path) -> Pins:
    pins = users_pins(environment)
    for folder in reversed(_up_to_the_repository(project)):
        for name in _CONFIG_FILES:
            pins.read_config(folder / name)
        pins.read_folder(folder / ".opencode")
    return pins


def _up_to_the_repository(start: Path) -> list[Path]:
    folders = []
    with suppress(OSError):
        for folder in (start.resolve(), *start.resolve().parents):
            folders.append(folder)
            if (folder / ".git").exists():
                break
    return folders


def _entries(config: Json, section: str) -> list[tuple[str, Json]]:
    entries = config.get(section)
    if not isinstance(entries, dict):
        return []
    return [(name, entry) for name, entry in entries.items() if isinstance(entry, dict)]


def _markdown_files(folder: Path, *subfolders: str) -> Iterator[tuple[str, bool, str]]:
    """The name that each file defines, whether it names a model, and its body."""
    for subfolder in subfolders:
        for path in sorted((folder / subfolder).rglob("*.md")):
            try:
                body = path.read_text("utf-8-sig", errors="replace")
            except OSError:
                continue
            fields = {}
            parts = _FRONT_MATTER.match(body)
            if parts:
                fields = dict(_FIELD.findall(parts[1]))
                body = parts[2]
            name = path.relative_to(folder / subfolder).with_suffix("").as_posix()
            yield fields.get("name", name), "model" in fields, body.strip()
