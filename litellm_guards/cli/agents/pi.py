"""pi. `connect` gives it a folder of settings, and `run` an extension that registers the model."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.agents.base import (
    NAME,
    NO_KEY,
    Agent,
    FromShell,
    Launch,
    ProxyModel,
    SetUp,
    as_json,
    read_settings,
)
from litellm_guards.cli.agents.command_line import options_to_resume_with
from litellm_guards.rules import Json

_CONNECT_PROVIDER = "litellm"  # its folder is ours, so no provider of the user's has that name
_FOLDER = "PI_CODING_AGENT_DIR"
_USERS_FOLDER = "LITELLM_GUARDS_PI_USERS_DIR"  # what that was before `connect` changed it
_EXTENSION = Path(__file__).parents[2] / "client/pi/provider.ts"
_NPM_PACKAGE = re.compile(r"npm:(@?[^@]+)")
_GIT_PACKAGE = re.compile(r"(?:git:(?://)?(?:\w+://)?|\w+://)(?:[^@/]+@)?([^:/]+)[:/]([^@#]+?)(?:\.git)?(?:[@#].*)?$")


class Pi(Agent):
    program = "pi"
    least_window = 16384

    def set_up(self, target: ProxyModel) -> SetUp:
        users_folder = _users_folder(os.environ)
        models = {"providers": {_CONNECT_PROVIDER: _provider(target)}}
        settings = {
            "defaultProvider": _CONNECT_PROVIDER,
            "defaultModel": target.model,
            **_users_rules(users_folder),
            **_settings(target),
        }
        folder = FromShell(f"$HOME/.pi/{NAME}")
        files = {"models.json": as_json(models), "settings.json": as_json(settings)}
        variables = {
            _FOLDER: folder,
            _USERS_FOLDER: str(users_folder),
            "LITELLM_GUARDS_PI_MODEL": f"{_CONNECT_PROVIDER}/{target.model}",
        }
        return SetUp(self.program, variables, folder, files, self.wrapper_folder)

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        set_up = {"name": NAME, "provider": _provider(target), **_settings(target)}
        ours = ["--extension", str(_EXTENSION), "--provider", NAME, "--model", target.model]
        variables = {"LITELLM_GUARDS_PI": as_json(set_up)}
        if _is_connected(environment):
            variables[_FOLDER] = str(_users_folder(environment))
        return Launch([*ours, *arguments], variables)

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = options_to_resume_with(
            arguments,
            dropped="-c --continue -r --resume --session --session-id --fork --no-session -p --print --mode --api-key",
            flags="--no-tools -nt --no-builtin-tools -nbt --no-extensions -ne --no-mcp --no-skills -ns --approve -a "
            "--no-approve -na --no-prompt-templates -np --no-context-files -nc --no-themes --verbose --offline",
        )
        return [*kept, "--continue"]


def _provider(target: ProxyModel) -> Json:
    model = {"id": target.model, "reasoning": True, "contextWindow": target.window, "maxTokens": target.output_limit}
    return {
        "baseUrl": f"{target.root}/v1",
        "api": "openai-completions",
        "apiKey": f"${target.key_variable}" if target.key_variable else NO_KEY,
        "headers": target.headers,
        "compat": {"supportsStore": False},  # LiteLLM refuses that field under ollama_chat/
        "models": [model],
    }


def _settings(target: ProxyModel) -> Json:
    # By default it keeps 20,000 tokens as they are, which on a small window leaves nothing to summarise.
    compaction = {"reserveTokens": target.reserve, "keepRecentTokens": min(target.window // 8, 20000)}
    return {"compaction": compaction, "httpIdleTimeoutMs": target.timeout_ms}


def _is_connected(environment: Mapping[str, str]) -> bool:
    return Path(environment.get(_FOLDER, "")).parts[-2:] == (".pi", NAME)


def _users_folder(environment: Mapping[str, str]) -> Path:
    variable = _USERS_FOLDER if _is_connected(environment) else _FOLDER
    return Path(os.path.expanduser(environment.get(variable) or "~/.pi/agent")).absolute()


def _users_rules(folder: Path) -> Json:
    """The settings that restrict pi: its tools, and its extensions, which are loaded from where they are."""
    settings = read_settings(folder / "settings.json")
    extensions = [_extension(str(entry), folder) for entry in _listed(settings, "extensions")]
    rules: Json = {
        "extensions": [str(folder / "extensions"), *extensions],
        "packages": [_package(entry, folder) for entry in _listed(settings, "packages")],
    }
    if "defaultTools" in settings:
        rules["defaultTools"] = settings["defaultTools"]
    return rules


def _extension(entry: str, folder: Path) -> str:
    """An entry is a path, or a filter, which is a path after a sign."""
    source = entry.lstrip("!+-")
    if source.startswith("builtin:"):
        return entry
    sign = entry.removesuffix(source)
    return sign + _installed_at(source, folder)


def _package(entry: object, folder: Path) -> object:
    if isinstance(entry, dict):
        return entry | {"source": _installed_at(str(entry.get("source")), folder)}
    return _installed_at(str(entry), folder)


def _installed_at(source: str, folder: Path) -> str:
    """Given by its path, a package is not downloaded again."""
    npm = _NPM_PACKAGE.match(source)
    if npm:
        return str(folder / "npm/node_modules" / npm[1])
    git = _GIT_PACKAGE.match(source)
    if git:
        return str(folder / "git" / git[1] / git[2])
    return str(folder / os.path.expanduser(source))


def _listed(settings: Json, name: str) -> list[object]:
    entries = settings.get(name)
    return entries if isinstance(entries, list) else []
