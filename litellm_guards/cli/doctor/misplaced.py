"""Finds settings in the wrong section of a config. LiteLLM silently ignores keys that it doesn't know."""

from collections.abc import Iterator

from litellm_guards.cli.config_file import Config, Entry
from litellm_guards.cli.output import Problem
from litellm_guards.rules import Json
from litellm_guards.settings import Settings
from litellm_guards.spelling import meant

_ALSO_LITELLMS = {"mode", "max_output_tokens", "backend"}
_ONLY_OURS = Settings.model_fields.keys() - _ALSO_LITELLMS


def misplaced_in_config(config: Config) -> Iterator[Problem]:
    sections = {
        "": config.model_extra,
        "litellm_settings.": config.litellm_settings,
        "litellm_settings.callback_settings.": config.litellm_settings.get("callback_settings"),
        "general_settings.": config.general_settings,
        "router_settings.": config.router_settings,
        "callback_settings.": {key: value for key, value in config.callback_settings.items() if key != "guards"},
    }
    for path, section in sections.items():
        yield from _ours_in(section, path, home="callback_settings.guards")


def misplaced_in_entry(entry: Entry) -> Iterator[Problem]:
    """A `guards` that is spelt right is left to the settings' own check, which stops the proxy too."""
    sections = {"": entry.model_extra or {}, "litellm_params.": entry.litellm_params, "model_info.": entry.model_info}
    for path, section in sections.items():
        rest = {key: value for key, value in section.items() if key != "guards"}
        yield from _ours_in(rest, path, home="model_info.guards")


def _ours_in(section: Json | None, path: str, home: str) -> Iterator[Problem]:
    if not isinstance(section, dict):
        return
    for key in map(str, section):
        if key in _ONLY_OURS:
            yield Problem(f"{path}{key} is ignored there", f"move it under {home}")
        elif key.lower() != "litellm" and meant(key, ["litellm_guards"]):
            yield Problem(f"{path}{key} is ignored", f"make it {home}")
