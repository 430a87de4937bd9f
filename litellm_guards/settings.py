"""Every setting, and where it can be set.

The operator uses the environment, `callback_settings.guards` and `model_info.guards`; the later overrides the earlier.
A request also gets settings from its team's `metadata.guards`, from its key's, and from its headers.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from litellm_guards import spelling
from litellm_guards.servers import known as backends

ENV_PREFIX = "GUARDS_"
HEADER_PREFIX = "x-guards-"
HEADER_SETTINGS = (
    "max_output_tokens",
    "max_thinking_tokens",
    "on_thinking_cut",
    "max_turn_seconds",
    "loop_detection",
    "rescue",
    "max_silence_seconds",
    "max_repeats",
    "on_overflow",
)

_STEERS = "steers"  # a header with no setting: the client can act on a `length` stop
_CHOICES = ("on_thinking_cut", "on_overflow")  # no value of these is looser than another
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# What LiteLLM, the servers and the clients call the same things.
_OTHER_NAMES = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "output_cap", "n_predict"), "max_output_tokens"),
    **dict.fromkeys(
        ("budget", "budget_tokens", "thinking_budget", "reasoning_budget", "max_reasoning_tokens"),
        "max_thinking_tokens",
    ),
    **dict.fromkeys(
        ("window", "context_window", "max_context_tokens", "max_input_tokens", "max_model_len", "n_ctx"), "context_cap"
    ),
    **dict.fromkeys(("deadline", "timeout", "timeout_seconds"), "max_turn_seconds"),
}
_KUBERNETES_LINK = re.compile(r"(^|_)(service_host|port)(_|$)")


class SettingError(ValueError):
    """A setting that can't be used. The message names it, its value and where it was set."""


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _normalise_word(value: object) -> object:
    if value is False:  # YAML reads a bare `off` as false
        return "off"
    return re.sub(r"[-.]", "_", value.lower()) if isinstance(value, str) else value


def _budgets_by_effort(value: object) -> object:
    """Parse `effort_budgets`. Templates define efforts of their own, so only a likely misspelling is refused."""
    if isinstance(value, str):
        with suppress(yaml.YAMLError, RecursionError):
            value = yaml.safe_load(value)
    if not isinstance(value, Mapping) or None in value.values():
        raise ValueError("Input should be a mapping such as {low: 500, medium: 2000}")
    budgets = {"off" if effort is False else str(effort).strip().lower(): tokens for effort, tokens in value.items()}
    for effort in budgets:
        if effort not in _EFFORTS and (meant := spelling.meant(effort, _EFFORTS)):
            raise ValueError(f"no such effort as {_shown(effort)}; did you mean {meant}?")
    return budgets


def _known_backend(name: str) -> str:
    names = ("auto", *backends.NAMES)
    for known in names:
        if known.replace("_", "") == re.sub("[_ ]", "", name):  # as in `LM Studio` and `llamacpp`
            return known
    raise ValueError("Input should be " + _either(names, "'"))


def _either(words: Sequence[str], quote: str) -> str:
    *most, last = (f"{quote}{word}{quote}" for word in words)
    return f"{', '.join(most)} or {last}"


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_boolean)]
Tokens = Count
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_a_boolean)]
Word = BeforeValidator(_normalise_word)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, frozen=True, use_attribute_docstrings=True, validate_default=False
    )

    max_output_tokens: Tokens = 32000
    """Output limit per turn, including thinking. 0 leaves only the context window."""
    max_thinking_tokens: Tokens = 8000
    """Thinking budget per turn. 0 is unlimited."""
    effort_budgets: Annotated[dict[str, Tokens] | None, NoDecode, BeforeValidator(_budgets_by_effort)] = None
    """Lower thinking budgets by reasoning effort, such as `{low: 500, medium: 2000}`."""
    on_thinking_cut: Annotated[Literal["auto", "stop", "answer"], Word] = "auto"
    """When thinking is cut, `stop` ends the turn with `length`, and `answer` has the model answer.
    `auto` is `answer`, unless the client sends `x-guards-steers: true` or `rescue` is off."""
    max_turn_seconds: Seconds = 0
    """Deadline per turn. 0 is none."""
    loop_detection: bool = True
    """Cut output that repeats itself."""
    rescue: bool = True
    """Recover from empty replies, and from tool calls that are broken or written as text."""
    max_silence_seconds: Seconds = 300
    """End a stream that is silent this long after its first token, or a wait for a loading server. 0 is never."""
    max_repeats: Count = 5
    """How many identical tool calls are allowed before they count as a loop. 0 is unlimited."""
    on_overflow: Annotated[Literal["error", "trim"], Word] = "error"
    """When a prompt is too long, `error` tells the client, so that an agent compacts.
    `trim` clears the oldest tool results, for a client that never compacts."""
    mend_requests: bool = True
    """Fix a request that the server rejects for a known reason, that overflows, or that has dropped its tools."""
    clients_may_raise: bool = False
    """Let request headers loosen the operator's limits."""
    lift_starved_limit: bool = True
    """Raise the tiny output limit of a client that wrongly believes its context window is full."""
    min_output_tokens: Tokens = 256
    """Reject a prompt that leaves less room for output than this, unless the client's limit fits."""
    context_cap: Tokens = 0
    """Use at most this much of the context window. 0 is all."""
    route_by_window: bool = True
    """Send each request to a replica whose context window fits it, and a conversation back to its replica."""
    window_max_age_seconds: Seconds = 1
    """Read the context window again once the last reading is this old."""
    probe_timeout_seconds: Annotated[Seconds, Field(gt=0)] = 2
    """Time allowed per request for reading the context window and counting tokens."""
    merge_seconds: Seconds = 0.05
    """Under load, how long stream chunks may wait to be merged. 0 never merges."""
    backend: Annotated[str, AfterValidator(_known_backend), Word] = Field(
        "auto", description=f"The kind of server, if it isn't detected: {_either(backends.NAMES, '`')}."
    )
    mode: Annotated[Literal["enforce", "observe", "off"], Word] = "enforce"
    """`observe` only records what the guard would have done. `off` skips the deployment."""
    turn_log: Path | None = None
    """File that gets one JSON line per turn."""

    def with_callback_settings(self, guards: object) -> tuple[Self, list[SettingError]]:
        """Apply a config's `callback_settings.guards`. A bad entry is returned as a problem, and left out."""
        values, problems = _read_section(_expand_boolean(guards), "callback_settings.guards", Settings.model_fields)
        return self.model_copy(update=values), problems

    def with_model_info(self, guards: object, model: str) -> tuple[Self, list[SettingError]]:
        """Apply a deployment's `model_info.guards`. A bad entry is returned as a problem, and left out."""
        values, problems = _read_section(_expand_boolean(guards), f"model_info.guards of {model!r}", _MODEL_SETTINGS)
        return self.model_copy(update=values), problems

    def with_headers(self, asked: Mapping[str, Any], metadata: Sequence[Mapping[str, Any]] = ()) -> Self:
        """Apply what `read_headers` returned, within what `read_metadata` did for the team and then for the key."""
        values = {name: value for name, value in asked.items() if name != _STEERS}
        settings = self._with(values, may_loosen=self.clients_may_raise)
        # A limit of a team or a key is applied last, so that no header loosens it. A header does override a choice.
        for section in metadata:
            applicable = {name: value for name, value in section.items() if name not in _CHOICES or name not in asked}
            settings = settings._with(applicable, may_loosen=False)
        steers = asked.get(_STEERS) and settings.on_thinking_cut == "auto"
        return settings.model_copy(update={"on_thinking_cut": "stop"}) if steers else settings

    def with_effort(self, effort: str | None) -> Self:
        budget = (self.effort_budgets or {}).get(effort or "")
        return self._with({"max_thinking_tokens": budget}, may_loosen=False) if budget else self

    def _with(self, values: Mapping[str, Any], *, may_loosen: bool) -> Self:
        allowed = {name: value for name, value in values.items() if may_loosen or not self._loosens(name, value)}
        return self.model_copy(update=allowed) if allowed else self

    def _loosens(self, name: str, value: Any) -> bool:
        current = getattr(self, name)
        if name == "rescue":  # rescues cost tokens, so off is the stricter value
            return bool(value and not current)
        if name in _CHOICES or not current:
            return False
        return bool(not value or value > current)


_MODEL_SETTINGS = [name for name in Settings.model_fields if name != "turn_log"]
_PARSERS: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(field.rebuild_annotation()) for name, field in Settings.model_fields.items()
} | {_STEERS: TypeAdapter(bool)}


def read_environment() -> tuple[Settings, list[SettingError], list[str]]:
    """Return the settings, the problems, and the `GUARDS_` variables that resemble no setting."""
    values: dict[str, Any] = {}
    problems, unknown = [], []
    for variable, value in EnvSettingsSource(Settings).env_vars.items():
        name = variable.removeprefix(ENV_PREFIX.lower())
        if name == variable:
            continue
        if _KUBERNETES_LINK.search(name) or not spelling.resembles(name, Settings.model_fields):
            unknown.append(variable.upper())
            continue
        try:
            values |= _parse(
                name, value, f"{variable.upper()}={_shown(value)} in the environment", Settings.model_fields
            )
        except SettingError as problem:
            problems.append(problem)
    return Settings.model_construct(**values), problems, unknown


def read_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that a request asks for, or raise `SettingError`."""
    values: dict[str, Any] = {}
    for header, value in headers.items():
        if header.lower().startswith(HEADER_PREFIX):
            name = header.lower().removeprefix(HEADER_PREFIX).replace("-", "_")
            values |= _parse(name, value, f"header {header[:80]}={_shown(value)}", (*HEADER_SETTINGS, _STEERS))
    return values


def read_metadata(guards: object, owner: str) -> tuple[dict[str, Any], list[SettingError]]:
    """Return the settings in the `metadata.guards` of a team or a key, and the problems with those left out."""
    return _read_section(guards, f"metadata.guards of {owner}", HEADER_SETTINGS)


def _expand_boolean(guards: object) -> object:
    """An operator's `guards: true` opts in with no setting of its own, and `guards: false` opts out."""
    if isinstance(guards, bool):
        return {} if guards else {"mode": "off"}
    return guards


def _read_section(guards: object, where: str, allowed: Collection[str]) -> tuple[dict[str, Any], list[SettingError]]:
    if guards is None:
        return {}, []
    if not isinstance(guards, Mapping):
        return {}, [SettingError(f"{where} is {_shown(guards)}: it should be a mapping of settings")]
    values: dict[str, Any] = {}
    problems = []
    for name, value in guards.items():
        try:
            values |= _parse(str(name), value, f"{str(name)[:80]}={_shown(value)} in {where}", allowed)
        except SettingError as problem:
            problems.append(problem)
    return values, problems


def _parse(name: str, value: object, label: str, allowed: Collection[str]) -> dict[str, Any]:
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
    if isinstance(parsed, Path) and not _writable(parsed := Path(os.path.expanduser(parsed))):
        raise SettingError(f"{label}: can't write a file there")
    return {name: parsed}


def _why_not_allowed(name: str, allowed: Collection[str]) -> str:
    if name == "turn_log" and allowed is _MODEL_SETTINGS:
        return f"set it in callback_settings.guards, or in the environment as {ENV_PREFIX}TURN_LOG"
    if name in Settings.model_fields:
        return f"only the proxy's operator can set {name}"
    meant = _OTHER_NAMES.get(name.lower().replace("-", "_")) or spelling.meant(name, Settings.model_fields)
    return "no such setting" + (f"; did you mean {meant}?" if meant in allowed else "")


def _writable(path: Path) -> bool:
    if os.path.exists(path):
        return not path.is_dir() and os.access(path, os.W_OK)
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
