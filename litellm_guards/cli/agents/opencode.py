"""opencode. Its set-up is one variable, which it lays over all of its config files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from litellm_guards.cli.agents.base import NAME, NO_KEY, Agent, Launch, ProxyModel, SetUp, as_json
from litellm_guards.cli.agents.command_line import options_to_resume_with, split_option
from litellm_guards.cli.agents.opencode_pins import CONFIG_VARIABLE, Pins, all_pins, users_pins
from litellm_guards.cli.agents.overlay import merged_config
from litellm_guards.cli.output import InputError
from litellm_guards.rules import Json

_BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "compaction")


class Opencode(Agent):
    program = "opencode"
    least_window = 32768

    def set_up(self, target: ProxyModel) -> SetUp:
        # The set-up is printed, and is used in any folder. So it has no command's text, and no agent of one project.
        own = users_pins(os.environ)
        pins = Pins(agents=own.agents, modes=own.modes)
        return SetUp(self.program, {CONFIG_VARIABLE: _config(target, pins)})

    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        ours = _config(target, all_pins(environment, _project_folder(arguments)))
        try:
            config = merged_config(environment.get(CONFIG_VARIABLE, ""), ours)
        except ValueError as error:
            raise InputError(f"can't read {CONFIG_VARIABLE}: {error}") from None
        return Launch([*arguments], {CONFIG_VARIABLE: config})

    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        kept = options_to_resume_with(
            arguments,
            dropped="-c --continue -s --session --fork --prompt --command --format -f --file --title --dir --attach "
            "-p --password -u --username --variant --thinking -i --interactive",
            flags="--pure --auto --print-logs --mini --no-replay --mdns",
        )
        project = _project_folder(arguments)
        if project != Path():
            kept.insert(0, str(project))
        return [*kept, "--continue"]


def _project_folder(arguments: Sequence[str]) -> Path:
    """It is named as in `opencode FOLDER` or `opencode run --dir FOLDER`."""
    named, _ = split_option(arguments, "--dir")
    if named:
        return Path(named[-1])
    if arguments and arguments[0] != "run" and os.path.isdir(arguments[0]):
        return Path(arguments[0])
    return Path()


def _config(target: ProxyModel, pins: Pins) -> str:
    model = f"{NAME}/{target.model}"
    # A model that the user chose for an agent or a command would win over `model`.
    agents: Json = {name: {"model": model} for name in (*_BUILT_IN_AGENTS, *sorted(pins.agents))}
    agents["title"] = {"disable": True}
    config: Json = {
        "model": model,
        "small_model": model,
        "enabled_providers": [NAME],
        "provider": {NAME: _provider(target)},
        "agent": agents,
        # Pruning rewrites old tool results, so that the server reads all that follows them again.
        "compaction": {"reserved": target.reserve, "prune": False},
    }
    if pins.modes:
        config["mode"] = {name: {"model": model} for name in sorted(pins.modes)}
    if pins.commands:
        config["command"] = {name: {"model": model, "template": text} for name, text in pins.commands.items()}

    # opencode would expand an {env:NAME} or a {file:PATH} in these too.
    text = as_json(config)
    for literal in (target.model, model, *pins.literal_templates):
        text = text.replace(as_json(literal), as_json(literal).replace("{", r"\u007b"))
    return text


def _provider(target: ProxyModel) -> Json:
    key = f"{{env:{target.key_variable}}}" if target.key_variable else NO_KEY
    options = {
        "baseURL": f"{target.root}/v1",
        "apiKey": key,
        "headers": target.headers,
        "headerTimeout": target.timeout_ms,
        "chunkTimeout": target.timeout_ms,
    }
    # opencode uses `reserved` only for a model that has an `input` limit.
    limit = {"context": target.window, "input": target.window, "output": target.output_limit}
    return {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {target.model: {"limit": limit}}}
