"""Claude Code. It is set up by variables, but the `env` in its settings files comes before those of the shell."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.address import is_same_server
from litellm_guards.cli.coding_agents.arguments import only_options, split_option
from litellm_guards.cli.coding_agents.base import NO_KEY, Agent, ProxyModel, read_settings
from litellm_guards.cli.merge import merged, merged_headers, parsed
from litellm_guards.cli.output import InputError
from litellm_guards.cli.set_up import Launch, SetUp
from litellm_guards.core import Json

Layers = dict[str, Json]
"""Settings, by where they come from. A later one overrides an earlier."""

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
# Each of these would send the requests somewhere else.
_OTHER_ROUTES = (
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
_POLICY_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_POLICY_NOTE = "with managed settings, a --settings of your own turns auto mode on again; give --permission-mode too"
_APPROVALS_NOTE = "approvals go to you: auto mode is off on this model, unless claude is given --permission-mode auto"


class ClaudeCode(Agent):
    """It compacts by itself once the room is down to 13,000 tokens plus its output limit (or 20,000 of that)."""

    program = "claude"
    least_window = 49152
    output_share = 1 / 8  # it keeps much of the window free already

    def set_up(self, target: ProxyModel) -> SetUp:
        _refuse_to_override_policy(target)
        variables = _routing(target, target.key_from_shell) | _tuning(target)
        notes = [_APPROVALS_NOTE]
        if _policy_files():
            notes.append(_POLICY_NOTE)
        notes += _override_notes(target, _users_files(os.environ))
        notes += _name_notes(target)
        return SetUp(self.program, variables, first_on_path=self.wrapper_folder, notes=notes)

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        _refuse_to_override_policy(target)
        given, others = split_option(arguments, "--settings")
        source = given[-1] if given else "{}"  # Claude Code reads only the last
        layers = _users_files(environment) | {source: _given_settings(source)}

        key = environment.get(target.key_variable or "", NO_KEY)
        variables = _routing(target, key) | _tuning(target)
        variables[_HEADERS] = merged_headers(_own_headers(environment, layers), variables[_HEADERS])

        notes = _name_notes(target)
        modes, _ = split_option(arguments, "--permission-mode")
        restrictions: Json = {}
        if modes[-1:] != ["auto"]:
            restrictions = _NO_AUTO_MODE
            notes.append(_APPROVALS_NOTE)

        if _is_json(source):
            settings = merged(layers[source], {"env": _tuning(target), **restrictions})
            return Launch(["--settings", json.dumps(settings), *others], variables, notes=notes)

        # A rule such as Read(/secrets/**) is anchored at its file's folder, so the file is passed on as it is.
        ours = ["--settings", source]
        if restrictions:
            ours += ["--managed-settings", json.dumps(restrictions)]
        # Claude Code ignores --managed-settings where an administrator has a policy.
        if not modes and _starting_mode(layers | _policy_files()) == "auto":
            ours += ["--permission-mode", "default"]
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
        "ANTHROPIC_API_KEY": "",  # or the user's own key is sent beside ours
        **dict.fromkeys(_OTHER_ROUTES, ""),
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


def _refuse_to_override_policy(target: ProxyModel) -> None:
    """Our routing comes before that of every settings file, and so would undo an administrator's choice too."""
    for path, policy in _policy_files().items():
        name = _setting_that_rules_out(target, policy)
        if name:
            raise InputError(
                f"{name} in {path} keeps Claude Code to another provider or model; "
                "ask your administrator, or use another agent"
            )


def _setting_that_rules_out(target: ProxyModel, policy: Json) -> str | None:
    variables = _variables_in(policy)
    address = variables.get("ANTHROPIC_BASE_URL")
    if address and not is_same_server(address, target.root):
        return "ANTHROPIC_BASE_URL"
    for name in _OTHER_ROUTES:
        if variables.get(name, "").lower() not in ("", "0", "false"):
            return name
    models = policy.get("availableModels")
    if isinstance(models, list) and target.model not in models:
        return "availableModels"
    return None


def _starting_mode(layers: Layers) -> str:
    mode = "auto"
    for settings in layers.values():
        permissions = settings.get("permissions")
        if isinstance(permissions, dict):
            mode = permissions.get("defaultMode") or mode
    return mode


def _own_headers(environment: Mapping[str, str], layers: Layers) -> str:
    """The headers that the user's own set-up would send."""
    headers = environment.get(_HEADERS, "")
    for settings in layers.values():
        headers = _variables_in(settings).get(_HEADERS, headers)
    return headers


def _name_notes(target: ProxyModel) -> list[str]:
    if target.model.startswith("claude-"):
        return ["Claude Code may ignore the window of a model whose name starts with claude-; give it another"]
    return []


def _override_notes(target: ProxyModel, layers: Layers) -> list[str]:
    ours = _tuning(target)
    notes = []
    for path, settings in layers.items():
        theirs = _variables_in(settings)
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


def _users_files(environment: Mapping[str, str]) -> Layers:
    """The user's own file, and then the project's."""
    home = Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    paths = (home / "settings.json", Path(".claude/settings.json"), Path(".claude/settings.local.json"))
    return {str(path.absolute()): read_settings(path) for path in paths}


def _policy_files() -> Layers:
    """An administrator's managed settings, on Linux and on macOS."""
    paths: list[Path] = []
    for folder in _POLICY_FOLDERS:
        paths += folder.glob("managed-settings.json")
        paths += sorted(folder.glob("managed-settings.d/[!.]*.json"))
    return {str(path): read_settings(path) for path in paths}
