"""Codex. `connect` gives it a profile, and `run` gives it the same settings as `-c` options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.agents.base import (
    NAME,
    Agent,
    FromShell,
    Launch,
    ProxyModel,
    SetUp,
    as_json,
    read_settings,
)
from litellm_guards.cli.agents.codex_catalog import new_catalog, users_catalog
from litellm_guards.cli.agents.command_line import options_to_resume_with, split_option
from litellm_guards.rules import Json

_CATALOG = f"{NAME}.models.json"
_REVIEWER = "approvals_reviewer"
_NO_PATCH_NOTE = "codex gets no apply_patch tool, as it is not on the PATH or did not tell its prompt"
_APPROVALS_NOTE = "approvals go to you: automatic review is off on this model, unless codex is given --approve-for-me"


class Codex(Agent):
    program = "codex"
    least_window = 32768

    def set_up(self, target: ProxyModel) -> SetUp:
        catalog, catalog_text = _catalog(target, os.environ, _CATALOG)
        files = {f"{NAME}.config.toml": "\n".join(_settings(target, catalog))}
        if catalog_text:
            files[_CATALOG] = catalog_text

        notes = []
        if catalog is None:
            notes.append(_NO_PATCH_NOTE)
        if _has_automatic_review(os.environ, ()):
            notes.append(_APPROVALS_NOTE)
        return SetUp(
            command=f"{self.program} --profile {NAME}",
            variables={"LITELLM_GUARDS_CODEX_MODEL": as_json(target.model)},  # for the wrapper, as TOML
            folder=FromShell("${CODEX_HOME:-$HOME/.codex}"),
            files=files,
            first_on_path=self.wrapper_folder,
            notes=notes,
        )

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        catalog, catalog_text = _catalog(target, environment, str(folder / _CATALOG))
        files = {}
        if catalog_text:
            files[folder / _CATALOG] = catalog_text

        # A `-c` after a subcommand would replace all of ours, so the user's go before it too.
        given, others = split_option(arguments, "-c", "--config")
        options = []
        for setting in (*_settings(target, catalog), *given):
            options += ["-c", setting]

        notes = []
        if catalog is None:
            notes.append(_NO_PATCH_NOTE)
        asks_for_review = "--approve-for-me" in others or any(_REVIEWER in setting for setting in given)
        if not asks_for_review and _has_automatic_review(environment, others):
            notes.append(_APPROVALS_NOTE)
        return Launch([*options, *others], files=files, notes=notes)

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = options_to_resume_with(
            arguments,
            dropped="--last --all --include-non-interactive -i --image --skip-git-repo-check --trust --ephemeral "
            "--json --color -o --output-last-message --output-schema --ignore-user-config --ignore-rules "
            "--uncommitted --base --commit --title",
            flags="--approve-for-me --search --strict-config --no-alt-screen --no-daemon --worktree "
            "--dangerously-bypass-approvals-and-sandbox --dangerously-bypass-hook-trust",
        )
        return ["resume", "--last", "--include-non-interactive", *kept]


def _settings(target: ProxyModel, catalog: str | None) -> list[str]:
    """Each as a line of TOML."""
    table = f"model_providers.{NAME}"
    settings: Json = {
        "model": target.model,
        "review_model": target.model,
        "model_provider": NAME,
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
    if catalog:
        settings["model_catalog_json"] = catalog
    if target.key_variable:
        settings[f"{table}.env_key"] = target.key_variable
    # Codex has no setting for an output limit, so the guard is asked for one.
    headers = target.headers | {"x-guards-max-output-tokens": str(target.output_limit)}
    for name, value in headers.items():
        settings[f"{table}.http_headers.{name}"] = value
    return [f"{name} = {as_json(value)}" for name, value in settings.items()]


def _catalog(target: ProxyModel, environment: Mapping[str, str], our_path: str) -> tuple[str | None, str | None]:
    """The path of the model catalog that Codex is to read, and the text to write there if the catalog is ours."""
    their_path = users_catalog(_home(environment), target.model)
    if their_path:
        return their_path, None
    text = new_catalog(target.model, environment)
    if text:
        return our_path, text
    return None, None


def _home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CODEX_HOME") or Path.home() / ".codex")


def _has_automatic_review(environment: Mapping[str, str], arguments: Sequence[str]) -> bool:
    """Whether the user's config, a profile that the arguments name, or the project's config asks for it."""
    home = _home(environment)
    profiles, _ = split_option(arguments, "-p", "--profile")
    paths = [home / "config.toml", Path(".codex/config.toml")]
    paths += [home / f"{profile}.config.toml" for profile in profiles]
    return any(read_settings(path).get(_REVIEWER, "user") != "user" for path in paths)
