"""The guard's part of a LiteLLM config."""

from collections.abc import Iterable

from litellm_guards.core import Json
from litellm_guards.settings import SettingError, Settings


def entry_settings(base: Settings, entry: Json) -> tuple[Settings, list[SettingError]]:
    """The settings of one entry of `model_list`. A bad one is returned as a problem, and left out."""
    name = str(entry.get("model_name"))
    settings, problems = base.with_model_info((entry.get("model_info") or {}).get("guards"), name)
    for place, section in (("litellm_params", entry.get("litellm_params") or {}), ("the entry itself", entry)):
        if "guards" in section:
            problems.append(SettingError(f"guards of {name!r} is under {place}: it belongs under model_info"))
    return settings, problems


def setting_problems(base: Settings, model_list: Iterable[Json]) -> list[SettingError]:
    return [problem for entry in model_list for problem in entry_settings(base, entry)[1]]
