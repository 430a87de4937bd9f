"""Claude Code. It is set up by variables, but the `env` in its settings files comes before those of the shell."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from litellm_guards.cli.coding_agents.arguments import only_options, split_option
from litellm_guards.cli.coding_agents.base import NO_KEY, Agent, ProxyModel
from litellm_guards.cli.merge import merged, merged_headers, parsed
from litellm_guards.cli.output import InputError
from litellm_guards.cli.set_up import Launch, SetUp
from litellm_guards.core import Json

_MODELS = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "CLAUDE_CODE_WORKFLOW_SUBAGENT_MODEL",
    "CLAUDE_CODE_AUTO_MODE_MODEL",
    "CLAUDE_CODE_BG_CLASSIFIER_MODEL",
    "CLAUDE_CODE_WEB_SEARCH_MODEL",
)
# Any of these in the shell would send the requests, or the user's own key, somewhere else.
_CLEARED = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
)
_TIMEOUTS = (
    "API_TIMEOUT_MS",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS",
)
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_NO_AUTO_MODE = {"permissions": {"disableAutoMode": "disable"}}
_APPROVALS_NOTE = "approvals go to you: auto mode is off on this model, unless claude is given --permission-mode auto"


class ClaudeCode(Agent):
    """It compacts by itself once the room is down to 13,000 tokens plus its output limit (or 20,000 of that)."""

    program = "claude"
    least_window = 49152
    output_share = 1 / 8  # it keeps much of the window free already

    def set_up(self, target: ProxyModel) -> SetUp:
        variables = _routing(target, target.key_from_shell) | _tuning(target)
        return SetUp(self.program, variables, first_on_path=self.wrapper_folder)

    def notes(self, target: ProxyModel) -> list[str]:
        overrides = _override_notes(target, _variables_by_file(os.environ))
        return [_APPROVALS_NOTE, *overrides, *_name_notes(target)]

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        given, others = split_option(arguments, "--settings")
        source = given[-1] if given else "{}"  # Claude Code reads only the last
        theirs = _given_settings(source)
        layers = _variables_by_file(environment) | {source: _variables_in(theirs)}

        key = environment.get(target.key_variable or "", NO_KEY)
        variables = _routing(target, key) | _tuning(target)
        variables[_HEADERS] = merged_headers(_own_headers(environment, layers), variables[_HEADERS])

        notes = _name_notes(target)
        restrictions: Json = {}
        if not _asks_for_auto_mode(arguments):
            restrictions = _NO_AUTO_MODE
            notes.append(_APPROVALS_NOTE)

        if _is_json(source):
            settings = merged(theirs, {"env": _tuning(target), **restrictions})
            return Launch(["--settings", json.dumps(settings), *others], variables, notes=notes)

        # A rule such as Read(/secrets/**) is anchored at its file's folder, so the file is passed on as it is.
        ours = ["--settings", source]
        if restrictions:
            ours += ["--managed-settings", json.dumps(restrictions)]
        return Launch([*ours, *others], variables, notes=notes + _override_notes(target, layers))

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = only_options(
            arguments,
            valued=("--settings", "--setting-sources", "--permission-mode", "--agent"),
            lists=("--disallowedTools", "--disallowed-tools", "--tools"),
        )
        return [*kept, "--continue"]


def _routing(target: ProxyModel, key: str) -> dict[str, str]:
    """Where the requests go, for which model, and with which key."""
    headers = [f"{name}: {value}" for name, value in target.headers.items()]
    return {
        # With this, it takes none of these from its settings files, and runs no `apiKeyHelper`.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        "ANTHROPIC_BASE_URL": target.root,
        "ANTHROPIC_AUTH_TOKEN": key,
        _HEADERS: "\n".join(headers),
        **dict.fromkeys(_MODELS, target.model),
        **dict.fromkeys(_CLEARED, ""),
    }


def _tuning(target: ProxyModel) -> dict[str, str]:
    """The sizes, the time-outs and the side requests. A settings file can override these."""
    return {
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(target.window),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(target.output_limit),
        "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",  # or it rewrites `opus` in the user's settings to `opus[1m]`
        **dict.fromkeys(_TIMEOUTS, str(target.timeout_ms)),
        "API_FORCE_IDLE_TIMEOUT": "0",  # turns off a five-minute timer that can't be raised
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # the prompt's first line, which differs in each conversation
        "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "0",
        "CLAUDE_CODE_ENABLE_AWAY_SUMMARY": "0",
    }


def _asks_for_auto_mode(arguments: Sequence[str]) -> bool:
    modes, _ = split_option(arguments, "--permission-mode")
    return modes[-1:] == ["auto"]


def _own_headers(environment: Mapping[str, str], layers: Mapping[str, Mapping[str, str]]) -> str:
    """The headers that the user's own set-up would send."""
    headers = environment.get(_HEADERS, "")
    for variables in layers.values():
        headers = variables.get(_HEADERS, headers)
    return headers


def _name_notes(target: ProxyModel) -> list[str]:
    if target.model.startswith("claude-"):
        return ["Claude Code may ignore the window of a model whose name starts with claude-; give it another"]
    return []


def _override_notes(target: ProxyModel, layers: Mapping[str, Mapping[str, str]]) -> list[str]:
    ours = _tuning(target)
    notes = []
    for path, theirs in layers.items():
        names = ", ".join(name for name in theirs if name in ours and theirs[name] != ours[name])
        if names:
            notes.append(f"{path} sets {names}, which Claude Code puts before this set-up; take that out of its env")
    return notes


def _is_json(source: str) -> bool:
    return source.lstrip().startswith("{")


def _given_settings(source: str) -> Json:
    """What a `--settings` holds: JSON, or the path of a file of it."""
    try:
        if _is_json(source):
            return parsed(source)
        return parsed(Path(source).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        what = "the JSON" if _is_json(source) else source
        why = getattr(error, "strerror", None) or error
        raise InputError(f"can't read {what} of --settings: {why}") from None


def _variables_in(settings: Json) -> dict[str, str]:
    env = settings.get("env")
    if not isinstance(env, dict):
        return {}
    return {name: str(value) for name, value in env.items()}


def _variables_by_file(environment: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The `env` of the user's file and then of the project's. A later one overrides an earlier."""
    users_folder = Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    layers = {}
    for path in (users_folder / "settings.json", Path(".claude/settings.json"), Path(".claude/settings.local.json")):
        with suppress(OSError, ValueError):  # Claude Code tells of a damaged one itself
            layers[str(path.absolute())] = _variables_in(parsed(path.read_text("utf-8-sig")))
    return layers
