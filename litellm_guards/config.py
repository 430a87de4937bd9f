"""Reads settings from where they are set, and says what is wrong with those that can't be used.

The operator uses the environment, `callback_settings.guards` and `model_info.guards`; the later overrides the earlier.
A request also gets settings from its team's `metadata.guards`, from its key's, and from its headers.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from litellm_guards import spelling
from litellm_guards.rules import Json
from litellm_guards.servers import known
from litellm_guards.settings import HEADER_SETTINGS, STEERS, Settings
from litellm_guards.text import shown

ENV_PREFIX = "GUARDS_"
HEADER_PREFIX = "x-guards-"

_MODEL_SETTINGS = [name for name in Settings.model_fields if name != "turn_log"]
_PARSERS: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(field.rebuild_annotation()) for name, field in Settings.model_fields.items()
}
_PARSERS[STEERS] = TypeAdapter(bool)
# What LiteLLM, the servers and the clients call the same things.
_OTHER_NAMES = {
    "max_output_tokens": ("max_tokens", "max_completion_tokens", "output_cap", "n_predict"),
    "max_thinking_tokens": ("budget", "budget_tokens", "thinking_budget", "reasoning_budget", "max_reasoning_tokens"),
    "context_cap": ("window", "context_window", "max_context_tokens", "max_input_tokens", "max_model_len", "n_ctx"),
    "max_turn_seconds": ("deadline", "timeout", "timeout_seconds"),
}
# Kubernetes sets variables such as GUARDS_PORT for a service that is called "guards".
_KUBERNETES_LINK = re.compile(r"(^|_)(service_host|port)(_|$)")


class SettingError(ValueError):
    """A setting that can't be used. The message names it, its value and where it was set."""


def base_settings(callback_settings: object) -> tuple[Settings, list[SettingError], list[str]]:
    """What every deployment starts from: the environment, and then `guards` in a config's `callback_settings`.

    Also returns the problems, and the `GUARDS_` variables that resemble no setting.
    """
    values, problems, unknown_variables = _read_environment()
    if isinstance(callback_settings, Mapping):
        guards = _expand_boolean(callback_settings.get("guards"))
        more_values, more_problems = _read_section(guards, "callback_settings.guards", Settings.model_fields)
        values |= more_values
        problems += more_problems
    return Settings().model_copy(update=values), problems, unknown_variables


def entry_settings(base: Settings, entry: Json) -> tuple[Settings, list[SettingError]]:
    """The settings of one entry of `model_list`. A bad one is returned as a problem, and left out."""
    name = str(entry.get("model_name"))
    model_info = entry.get("model_info") or {}
    guards = _expand_boolean(model_info.get("guards"))
    values, problems = _read_section(guards, f"model_info.guards of {name!r}", _MODEL_SETTINGS)

    wrong_places = {"litellm_params": entry.get("litellm_params") or {}, "the entry itself": entry}
    for place, section in wrong_places.items():
        if "guards" in section:
            problems.append(SettingError(f"guards of {name!r} is under {place}: it belongs under model_info"))
    return base.model_copy(update=values), problems


def setting_problems(base: Settings, model_list: Iterable[Json]) -> list[SettingError]:
    problems = []
    for entry in model_list:
        _, found = entry_settings(base, entry)
        problems += found
    return problems


def read_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that a request asks for, or raise `SettingError`."""
    values: dict[str, Any] = {}
    for header, value in headers.items():
        if header.lower().startswith(HEADER_PREFIX):
            name = header.lower().removeprefix(HEADER_PREFIX).replace("-", "_")
            values |= _parse(name, value, f"header {header[:80]}={shown(value)}", (*HEADER_SETTINGS, STEERS))
    return values


def read_metadata(guards: object, owner: str) -> tuple[dict[str, Any], list[SettingError]]:
    """Return the settings in the `metadata.guards` of a team or a key, and the problems with those left out."""
    return _read_section(guards, f"metadata.guards of {owner}", HEADER_SETTINGS)


def _read_environment() -> tuple[dict[str, Any], list[SettingError], list[str]]:
    values: dict[str, Any] = {}
    problems = []
    unknown = []
    for typed, value in os.environ.items():
        variable = typed.upper()
        if not variable.startswith(ENV_PREFIX):
            continue
        name = variable.removeprefix(ENV_PREFIX).lower()
        if _KUBERNETES_LINK.search(name) or not spelling.resembles(name, Settings.model_fields):
            unknown.append(variable)
            continue
        try:
            values |= _parse(name, value, f"{variable}={shown(value)} in the environment", Settings.model_fields)
        except SettingError as problem:
            problems.append(problem)
    return values, problems, unknown


def _expand_boolean(guards: object) -> object:
    """An operator's `guards: true` opts in with no setting of its own, and `guards: false` opts out."""
    if isinstance(guards, bool):
        return {} if guards else {"mode": "off"}
    return guards


def _read_section(guards: object, where: str, allowed: Collection[str]) -> tuple[dict[str, Any], list[SettingError]]:
    if guards is None:
        return {}, []
    if not isinstance(guards, Mapping):
        return {}, [SettingError(f"{where} is {shown(guards)}: it should be a mapping of settings")]
    values: dict[str, Any] = {}
    problems = []
    for name, value in guards.items():
        try:
            values |= _parse(str(name), value, f"{str(name)[:80]}={shown(value)} in {where}", allowed)
        except SettingError as problem:
            problems.append(problem)
    return values, problems


def _parse(name: str, value: object, label: str, allowed: Collection[str]) -> dict[str, Any]:
    """The setting by its name, or nothing if its value is blank. `label` begins the message of a `SettingError`."""
    if name not in allowed:
        raise SettingError(f"{label}: {_why_not_allowed(name, allowed)}")
    if isinstance(value, str):
        value = value.strip().strip("\"'")  # `docker run --env-file` keeps quotes and carriage returns
    if value is None or value == "":
        return {}

    try:
        parsed = _PARSERS[name].validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SettingError(f"{label}: {reason.replace('Input', name, 1)}") from None
    if name == "backend":
        parsed = _known_backend(parsed, label)
    if isinstance(parsed, Path):
        parsed = _writable_file(parsed, label)
    return {name: parsed}


def _why_not_allowed(name: str, allowed: Collection[str]) -> str:
    if name == "turn_log" and allowed is _MODEL_SETTINGS:
        return f"set it in callback_settings.guards, or in the environment as {ENV_PREFIX}TURN_LOG"
    if name in Settings.model_fields:
        return f"only the proxy's operator can set {name}"
    meant = _setting_meant_by(name)
    if meant in allowed:
        return f"no such setting; did you mean {meant}?"
    return "no such setting"


def _setting_meant_by(typed: str) -> str | None:
    for name, other_names in _OTHER_NAMES.items():
        if typed.lower().replace("-", "_") in other_names:
            return name
    return spelling.meant(typed, Settings.model_fields)


def _known_backend(typed: str, label: str) -> str:
    names = ("auto", *known.NAMES)
    for name in names:
        if name.replace("_", "") == re.sub("[_ ]", "", typed):  # as in `LM Studio` and `llamacpp`
            return name
    *most, last = map(repr, names)
    raise SettingError(f"{label}: backend should be {', '.join(most)} or {last}")


def _writable_file(typed: Path, label: str) -> Path:
    path = Path(os.path.expanduser(typed))
    if os.path.exists(path):
        is_writable = not path.is_dir() and os.access(path, os.W_OK)
    else:
        is_writable = os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)
    if not is_writable:
        raise SettingError(f"{label}: can't write a file there")
    return path
