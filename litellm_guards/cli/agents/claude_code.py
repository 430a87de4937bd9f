"""Claude Code. It is set up by variables, but the `env` in its settings files comes before those of the shell."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.address import is_same_server, loopback_bypass
from litellm_guards.cli.agents.base import NO_KEY, Agent, Launch, ProxyModel, SetUp, read_settings
from litellm_guards.cli.agents.command_line import options_to_resume_with, split_option
from litellm_guards.cli.agents.overlay import merged, merged_headers, parsed
from litellm_guards.cli.output import InputError, show_note
from litellm_guards.rules import Json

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
POLICY_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_CLAUDES_OWN = ("ANTHROPIC_", "CLAUDE_")
_FOR_CLOUDS_AND_NETWORK = re.compile(r"(AWS|GOOGLE|GCLOUD|CLOUDSDK|AZURE)_.*|.*_PROXY|.*_CERTS?", re.IGNORECASE)
_APPROVALS_NOTE = "approvals go to you: auto mode is off on this model, unless claude is given --permission-mode auto"


class ClaudeCode(Agent):
    """It compacts by itself once the room is down to 13,000 tokens plus its output limit (or 20,000 of that)."""

    program = "claude"
    least_window = 49152
    output_share = 1 / 8  # it keeps much of the window free already

    def set_up(self, target: ProxyModel) -> SetUp:
        _refuse_to_override_policy(target)
        variables = _routing(target, target.key_from_shell) | _tuning(target)
        variables["LITELLM_GUARDS_PYTHON"] = sys.executable  # with which the wrapper calls `start_connected`
        overrides = _override_notes(target, _users_file(os.environ) | _project_files())
        notes = [_APPROVALS_NOTE, *overrides, *_name_notes(target)]
        return SetUp(self.program, variables, first_on_path=self.wrapper_folder, notes=notes)

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        _refuse_to_override_policy(target)
        start = _Start(environment, arguments)
        key = environment.get(target.key_variable or "", NO_KEY)
        variables = start.dropped_variables(target.root) | _routing(target, key) | _tuning(target)
        variables[_HEADERS] = merged_headers(start.own_headers(), variables[_HEADERS])

        notes = _name_notes(target) + _project_notes()
        if not start.asks_for_auto_mode:
            notes.append(_APPROVALS_NOTE)
        if start.has_settings_file:
            notes += _override_notes(target, start.layers)
        return Launch(start.arguments({"env": _tuning(target)}), variables, notes=notes)

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = options_to_resume_with(
            arguments,
            dropped="-c --continue -r --resume --session-id --fork-session --from-pr --teleport -p --print "
            "--input-format --output-format --json-schema --max-budget-usd --no-session-persistence "
            "--include-partial-messages --include-hook-events --replay-user-messages --forward-subagent-text",
            flags="--restricted --safe-mode --bare --strict-mcp-config --disable-slash-commands --verbose --ide "
            "--chrome --no-chrome --dangerously-skip-permissions --allow-dangerously-skip-permissions",
            lists="--tools --allowedTools --allowed-tools --disallowedTools --disallowed-tools --add-dir --mcp-config",
        )
        return [*kept, "--continue"]


def start_connected() -> None:
    """Becomes Claude Code, in a shell that `connect` has set up. The wrapper calls this with the user's arguments."""
    try:
        start = _Start(os.environ, sys.argv[1:])
        for note in _project_notes():
            show_note(note)
        environment = os.environ | start.dropped_variables(os.environ.get("ANTHROPIC_BASE_URL", ""))
        os.execvpe(ClaudeCode.program, [ClaudeCode.program, *start.arguments({})], environment)
    except (InputError, OSError) as error:
        sys.exit(f"error: can't start {ClaudeCode.program}: {error}")


class _Start:
    """One start of Claude Code, by `run` or by the wrapper: the user's arguments, and the settings that it reads."""

    def __init__(self, environment: Mapping[str, str], arguments: Sequence[str]) -> None:
        self._environment = environment
        sources, self._other_arguments = split_option(arguments, "--settings")
        self._source = sources[-1] if sources else "{}"  # Claude Code reads only the last
        self._given = _given_settings(self._source)
        self._modes, _ = split_option(arguments, "--permission-mode")
        self.asks_for_auto_mode = self._modes[-1:] == ["auto"]
        self.has_settings_file = not _is_json(self._source)
        self._users_file = _users_file(environment)
        allowed_sources, _ = split_option(arguments, "--setting-sources")
        if allowed_sources and "user" not in allowed_sources[-1]:
            self._users_file = {}
        self.layers = self._users_file | _project_files() | {self._source: self._given}

    def arguments(self, our_settings: Json) -> list[str]:
        """The user's, with auto mode off unless they ask for it. A file of settings leaves no place for ours."""
        restriction = {} if self.asks_for_auto_mode else _NO_AUTO_MODE
        if not self.has_settings_file:
            settings = merged(self._given, our_settings | restriction)
            return ["--settings", json.dumps(settings), *self._other_arguments]

        # A rule such as Read(/secrets/**) is anchored at its file's folder, so the file is passed on as it is.
        ours = ["--settings", self._source]
        if restriction:
            ours += ["--managed-settings", json.dumps(restriction)]
        # Claude Code ignores --managed-settings where an administrator has a policy.
        if not self._modes and _starting_mode(self.layers | _policy_files()) == "auto":
            ours += ["--permission-mode", "default"]
        return [*ours, *self._other_arguments]

    def dropped_variables(self, proxy_url: str) -> dict[str, str]:
        """Under our routing Claude Code ignores part of each `env`, such as AWS_PROFILE, even for the model's commands.

        So it gets them as the shell's. A project's are not among them, since the user may not trust that project.
        """
        trusted = self._users_file | {self._source: self._given} | _policy_files()
        variables = {}
        for settings in trusted.values():
            for name, value in _variables_in(settings).items():
                if name.isidentifier() and not name.startswith(_CLAUDES_OWN) and "\0" not in value:
                    variables[name] = value
        return variables | loopback_bypass({**self._environment, **variables}, proxy_url)

    def own_headers(self) -> str:
        """The headers that the user's own set-up would send."""
        headers = self._environment.get(_HEADERS, "")
        for settings in self.layers.values():
            headers = _variables_in(settings).get(_HEADERS, headers)
        return headers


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


def _project_notes() -> list[str]:
    notes = []
    for path, settings in _project_files().items():
        names = ", ".join(filter(_FOR_CLOUDS_AND_NETWORK.fullmatch, _variables_in(settings)))
        if names:
            notes.append(f"{path} sets {names}, which Claude Code may ignore on this set-up; export that in the shell")
    return notes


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
    variables = {}
    for name, value in env.items():
        if isinstance(value, str):
            variables[name] = value
        elif value is not None:
            variables[name] = json.dumps(value)  # a number, true or false
    return variables


def _users_file(environment: Mapping[str, str]) -> Layers:
    home = Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    return _read_layers([home / "settings.json"])


def _project_files() -> Layers:
    return _read_layers([Path(".claude/settings.json"), Path(".claude/settings.local.json")])


def _policy_files() -> Layers:
    """An administrator's managed settings, on Linux and on macOS."""
    paths: list[Path] = []
    for folder in POLICY_FOLDERS:
        paths += folder.glob("managed-settings.json")
        paths += sorted(folder.glob("managed-settings.d/[!.]*.json"))
    return _read_layers(paths)


def _read_layers(paths: list[Path]) -> Layers:
    return {str(path.absolute()): read_settings(path) for path in paths}
