"""pi. `connect` gives it a folder of settings, and `run` an extension that registers the model."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.coding_agents.arguments import only_options
from litellm_guards.cli.coding_agents.base import NAME, NO_KEY, Agent, ProxyModel, as_json, read_settings
from litellm_guards.cli.set_up import FromShell, Launch, SetUp
from litellm_guards.core import Json

_CONNECT_PROVIDER = "litellm"  # its folder is ours, so no provider of the user's has that name
_EXTENSION = Path(__file__).parents[2] / "client/pi/provider.ts"
_NPM_PACKAGE = re.compile(r"npm:(@?[^@]+)")
_GIT_PACKAGE = re.compile(r"(?:git:(?://)?(?:\w+://)?|\w+://)(?:[^@/]+@)?([^:/]+)[:/]([^@#]+?)(?:\.git)?(?:[@#].*)?$")


class Pi(Agent):
    program = "pi"
    least_window = 16384

    def set_up(self, target: ProxyModel) -> SetUp:
        models = {"providers": {_CONNECT_PROVIDER: _provider(target)}}
        settings = {
            "defaultProvider": _CONNECT_PROVIDER,
            "defaultModel": target.model,
            **_users_extensions(),
            **_settings(target),
        }
        folder = FromShell(f"$HOME/.pi/{NAME}")
        files = {"models.json": as_json(models), "settings.json": as_json(settings)}
        variables = {"PI_CODING_AGENT_DIR": folder, "LITELLM_GUARDS_PI_MODEL": f"{_CONNECT_PROVIDER}/{target.model}"}
        return SetUp(self.program, variables, folder, files, self.wrapper_folder)

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        set_up = {"name": NAME, "provider": _provider(target), **_settings(target)}
        ours = ["--extension", str(_EXTENSION), "--provider", NAME, "--model", target.model]
        return Launch([*ours, *arguments], {"LITELLM_GUARDS_PI": as_json(set_up)})

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = only_options(
            arguments,
            flags=("--no-tools", "-nt", "--no-builtin-tools", "-nbt"),
            valued=("--extension", "-e", "--tools", "-t", "--exclude-tools", "-xt", "--session-dir"),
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


def _users_extensions() -> Json:
    """pi has no deny rules but those of extensions, so the user's own are loaded from where they are."""
    folder = Path.home() / ".pi/agent"
    settings = read_settings(folder / "settings.json")
    extensions = [str(folder / "extensions")]
    for entry in _listed(settings, "extensions"):
        if isinstance(entry, str) and not entry.startswith(("!", "+", "-", "builtin:")):  # those are filters
            extensions.append(_installed_at(entry, folder))
    packages: list[object] = []
    for entry in _listed(settings, "packages"):
        if isinstance(entry, dict):
            packages.append(entry | {"source": _installed_at(str(entry.get("source")), folder)})
        else:
            packages.append(_installed_at(str(entry), folder))
    return {"extensions": extensions, "packages": packages}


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
