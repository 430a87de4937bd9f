"""Codex. `connect` gives it a profile, and `run` gives it the same settings as `-c` options."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from litellm_guards.cli.coding_agents.arguments import only_options, split_option
from litellm_guards.cli.coding_agents.base import (
    CONNECT_PROVIDER,
    NAME,
    RUN_PROVIDER,
    Agent,
    ProxyModel,
    as_json,
    read_settings,
)
from litellm_guards.cli.set_up import FromShell, Launch, SetUp
from litellm_guards.core import Json

_CATALOG = f"{NAME}.models.json"
_PROMPT = Path(__file__).with_name("codex_prompt.md")
_REVIEWER = "approvals_reviewer"
_APPROVALS_NOTE = "approvals go to you: automatic review is off on this model, unless codex is given --approve-for-me"


class Codex(Agent):
    program = "codex"
    least_window = 32768

    def set_up(self, target: ProxyModel) -> SetUp:
        settings = _settings(target, CONNECT_PROVIDER, _users_catalog(os.environ, target.model) or _CATALOG)
        return SetUp(
            command=f"{self.program} --profile {NAME}",
            folder=FromShell("${CODEX_HOME:-$HOME/.codex}"),
            files={f"{NAME}.config.toml": "\n".join(settings), _CATALOG: _catalog(target)},
            first_on_path=self.wrapper_folder,
        )

    def notes(self, target: ProxyModel) -> list[str]:
        if any(map(_has_automatic_review, _config_files(os.environ, ()))):
            return [_APPROVALS_NOTE]
        return []

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        catalog = folder / _CATALOG
        # A `-c` after a subcommand would replace all of ours, so the user's go before it too.
        given, others = split_option(arguments, "-c", "--config")
        ours = _settings(target, RUN_PROVIDER, _users_catalog(environment, target.model) or str(catalog))
        options = []
        for setting in (*ours, *given):
            options += ["-c", setting]

        notes = []
        is_asked_for = "--approve-for-me" in others or any(_REVIEWER in setting for setting in given)
        if not is_asked_for and any(map(_has_automatic_review, _config_files(environment, others))):
            notes.append(_APPROVALS_NOTE)
        return Launch([*options, *others], files={catalog: _catalog(target)}, notes=notes)

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        valued = ("-c", "--config", "-p", "--profile", "-s", "--sandbox", "-a", "--ask-for-approval", "-C", "--cd")
        return ["resume", "--last", "--include-non-interactive", *only_options(arguments, valued=valued)]


def _settings(target: ProxyModel, provider: str, catalog: str) -> list[str]:
    """Each as a line of TOML."""
    table = f"model_providers.{provider}"
    settings: Json = {
        "model": target.model,
        "review_model": target.model,
        "model_provider": provider,
        "model_catalog_json": catalog,
        "model_context_window": target.window,
        "model_auto_compact_token_limit": target.window - target.reserve,
        _REVIEWER: "user",  # or the local model would take the place of the hosted one that reviews its commands
        "web_search": "disabled",  # a tool that only OpenAI's servers run
        "tui.auto_recap": False,
        f"{table}.name": "LiteLLM",
        f"{table}.base_url": f"{target.root}/v1",
        f"{table}.wire_api": "responses",
        f"{table}.stream_idle_timeout_ms": target.timeout_ms,
    }
    if target.key_variable:
        settings[f"{table}.env_key"] = target.key_variable
    # Codex has no setting for an output limit, so the guard is asked for one.
    headers = target.headers | {"x-guards-max-output-tokens": str(target.output_limit)}
    for name, value in headers.items():
        settings[f"{table}.http_headers.{name}"] = value
    return [f"{name} = {as_json(value)}" for name, value in settings.items()]


def _catalog(target: ProxyModel) -> str:
    """Codex declares its `apply_patch` tool only for a model in its catalog, whose entry must have a prompt too."""
    model = {
        "slug": target.model,
        "display_name": target.model,
        "base_instructions": _PROMPT.read_text(encoding="utf-8"),
        "apply_patch_tool_type": "freeform",
        # The rest is required. It is what Codex assumes of a model that it doesn't know.
        "shell_type": "unified_exec",
        "truncation_policy": {"mode": "bytes", "limit": 10000},
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 0,
    }
    return as_json({"models": [model]})


def _users_catalog(environment: Mapping[str, str], model: str) -> str | None:
    """The path of their own catalog, if it describes this model already."""
    home = _home(environment)
    with suppress(OSError, ValueError, LookupError, TypeError):
        path = home / os.path.expanduser(read_settings(home / "config.toml")["model_catalog_json"])
        if any(entry["slug"] == model for entry in json.loads(path.read_bytes())["models"]):
            return str(path)
    return None


def _home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CODEX_HOME") or Path.home() / ".codex")


def _config_files(environment: Mapping[str, str], arguments: Sequence[str]) -> list[Path]:
    home = _home(environment)
    profiles, _ = split_option(arguments, "-p", "--profile")
    return [
        home / "config.toml",
        *(home / f"{profile}.config.toml" for profile in profiles),
        Path(".codex/config.toml"),
    ]


def _has_automatic_review(config: Path) -> bool:
    return read_settings(config).get(_REVIEWER) not in (None, "user")
