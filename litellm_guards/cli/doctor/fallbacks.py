"""Checks where LiteLLM's fallbacks lead. It falls back on an overflow too, unless the config says otherwise."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from litellm_guards.cli.config_file import Config
from litellm_guards.cli.doctor.findings import Diagnosis
from litellm_guards.cli.output import Problem

_ANY_MODEL = "*"
_FORM = "write it as fallbacks: [{MODEL: [OTHER_MODEL]}]"


def check_fallbacks(config: Config, local: Collection[str], hosted: Collection[str], diagnosis: Diagnosis) -> None:
    """`local` and `hosted` are model names. One with a deployment of each kind is in both."""
    try:
        rules = _rules(config)
    except Problem as problem:
        diagnosis.problems.append(problem)
        return
    if _setting(config, "context_window_fallbacks") is not None:
        return
    for model in dict.fromkeys(local):
        outside = [target for target in _reached(model, rules) if _matches(_real_name(config, target), hosted)]
        if outside:
            diagnosis.warnings.append(
                f"{model}: fallbacks would send a prompt that overflows it to the hosted model {outside[0]}, and the "
                "agent would not compact; to keep such prompts here, add context_window_fallbacks: [] to "
                "litellm_settings"
            )


def _setting(config: Config, name: str) -> object:
    """As LiteLLM's router reads it: an empty list in `router_settings` counts as none."""
    return config.router_settings.get(name) or config.litellm_settings.get(name)


def _rules(config: Config) -> dict[str, list[str]]:
    """The fallbacks of each model, or of `*` for any other."""
    written = _setting(config, "fallbacks") or []
    if not isinstance(written, list) or not all(isinstance(rule, dict) and len(rule) == 1 for rule in written):
        raise Problem("fallbacks is malformed, so the proxy will not start", _FORM)
    default = _setting(config, "default_fallbacks")
    if default:
        written = [*written, {_ANY_MODEL: default}]

    rules: dict[str, list[str]] = {}
    for rule in written:
        [(model, targets)] = rule.items()
        if model == "model" and isinstance(targets, str):  # the form of a request's own fallbacks
            rules.setdefault(_ANY_MODEL, []).append(targets)
        elif not isinstance(targets, list):
            raise Problem(f"the fallbacks of {model} are not a list, so the proxy will not start", _FORM)
        elif model == _ANY_MODEL or model not in rules:  # a model's first rule holds, but the last one for `*`
            rules[str(model)] = [_model_named_by(target) for target in targets]
    return rules


def _model_named_by(value: object) -> str:
    """A fallback or an alias is a name, or a mapping that has the name under `model`."""
    if isinstance(value, dict):
        return str(value.get("model"))
    return str(value)


def _reached(model: str, rules: dict[str, list[str]]) -> Iterator[str]:
    """A fallback that overflows too has fallbacks of its own."""
    waiting = [model]
    seen = {model}
    while waiting:
        for target in _fallbacks_of(waiting.pop(), rules):
            if target not in seen:
                seen.add(target)
                waiting.append(target)
                yield target


def _fallbacks_of(name: str, rules: dict[str, list[str]]) -> list[str]:
    if name in rules:
        return rules[name]
    for key, targets in rules.items():
        if key != _ANY_MODEL and _is_rule_for(key, name):
            return targets
    return rules.get(_ANY_MODEL, [])


def _is_rule_for(key: str, name: str) -> bool:
    """LiteLLM also matches a name without its provider's prefix, and a wildcard deployment serves many names."""
    return key == name.partition("/")[2] or _matches(key, [name])


def _real_name(config: Config, name: str) -> str:
    aliases = config.router_settings.get("model_group_alias")
    if not isinstance(aliases, dict):
        return name
    return _model_named_by(aliases.get(name, name))


def _matches(name: str, model_names: Collection[str]) -> bool:
    return name in model_names or any("*" in pattern and fnmatchcase(name, pattern) for pattern in model_names)
