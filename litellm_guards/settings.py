"""Every setting, and which of two values wins. `config.py` reads them from where they are set."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from litellm_guards import spelling
from litellm_guards.text import shown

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
"""The settings that a request's headers, a team and a key may give too. The others are the operator's alone.
`Settings._loosens` says which way each may be moved: by default, only to a lower limit or to true."""
STEERS = "steers"
"""A header with no setting: the client can act on a `length` stop."""

_CHOICES = ("on_thinking_cut", "on_overflow")  # no value of these is looser than another
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _normalise_word(value: object) -> object:
    if value is False:  # YAML reads a bare `off` as false
        return "off"
    if isinstance(value, str):
        return re.sub(r"[-.]", "_", value.lower())
    return value


def _budgets_by_effort(value: object) -> object:
    """Parse `effort_budgets`. Templates define efforts of their own, so only a likely misspelling is refused."""
    if isinstance(value, str):
        with suppress(yaml.YAMLError, RecursionError):
            value = yaml.safe_load(value)
    if not isinstance(value, Mapping) or None in value.values():
        raise ValueError("Input should be a mapping such as {low: 500, medium: 2000}")

    budgets = {}
    for typed, tokens in value.items():
        effort = "off" if typed is False else str(typed).strip().lower()
        meant = spelling.meant(effort, _EFFORTS)
        if meant and effort not in _EFFORTS:
            raise ValueError(f"no such effort as {shown(effort)}; did you mean {meant}?")
        budgets[effort] = tokens
    return budgets


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_boolean)]
Tokens = Count
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_a_boolean)]
Word = BeforeValidator(_normalise_word)


class Settings(BaseModel):
    """One set of values. Each deployment has its own, and each request narrows those with `with_headers`.

    A field here is all that an operator's setting needs: it can then be set in the environment and in a config, and
    a check reads it from `ended.settings`. Its docstring is its row in docs/reference.md.
    """

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, extra="forbid")

    max_output_tokens: Tokens = 32000
    """Output limit per turn, including thinking. 0 leaves only the context window."""
    max_thinking_tokens: Tokens = 8000
    """Thinking budget per turn. 0 is unlimited."""
    effort_budgets: Annotated[dict[str, Tokens] | None, BeforeValidator(_budgets_by_effort)] = None
    """Lower thinking budgets by reasoning effort, such as `{low: 500, medium: 2000}`."""
    on_thinking_cut: Annotated[Literal["auto", "stop", "answer"], Word] = "auto"
    """When thinking is cut, `stop` ends the turn with `length`, and `answer` has the model answer.
    `auto` is `answer`, unless the client sends `x-guards-steers: true` or `rescue` is off."""
    max_turn_seconds: Seconds = 0
    """Deadline per turn. 0 is none."""
    loop_detection: bool = True
    """Cut output that repeats itself."""
    rescue: bool = True
    """Recover from empty replies, and from tool calls that are invalid, missing or written as text."""
    max_silence_seconds: Seconds = 300
    """End a stream that is silent this long after its first token, or a wait for a loading server. 0 is never."""
    max_repeats: Count = 5
    """Identical tool calls allowed in one turn, or in a row before the model is warned.
    It is stopped after six times as many such turns. 0 is unlimited."""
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
    backend: Annotated[str, Word] = "auto"
    """The [kind of server](servers.md#other-servers), if it isn't detected."""
    mode: Annotated[Literal["enforce", "observe", "off"], Word] = "enforce"
    """`observe` only records what the guard would have done. `off` skips the deployment."""
    turn_log: Path | None = None
    """File that gets one JSON line per attempt."""

    def with_headers(self, asked: Mapping[str, Any], metadata: Sequence[Mapping[str, Any]] = ()) -> Self:
        """Apply a request's headers, within the `metadata.guards` of its team and then of its key."""
        values = {name: value for name, value in asked.items() if name != STEERS}
        settings = self._with(values, may_loosen=self.clients_may_raise)

        # A limit of a team or a key is applied last, so that no header loosens it. A header does override a choice.
        chosen = [name for name in _CHOICES if name in asked]
        for section in metadata:
            limits = {name: value for name, value in section.items() if name not in chosen}
            settings = settings._with(limits, may_loosen=False)

        if asked.get(STEERS) and settings.on_thinking_cut == "auto":
            return settings.model_copy(update={"on_thinking_cut": "stop"})
        return settings

    def with_effort(self, effort: str | None) -> Self:
        budgets = self.effort_budgets or {}
        if effort is None or not budgets.get(effort):
            return self
        return self._with({"max_thinking_tokens": budgets[effort]}, may_loosen=False)

    def _with(self, values: Mapping[str, Any], *, may_loosen: bool) -> Self:
        allowed = {name: value for name, value in values.items() if may_loosen or not self._loosens(name, value)}
        if not allowed:
            return self
        return self.model_copy(update=allowed)

    def _loosens(self, name: str, value: Any) -> bool:
        current = getattr(self, name)
        if name in _CHOICES:
            return False
        if name == "rescue":  # rescues cost tokens, so off is the stricter value
            return bool(value and not current)
        if not current:  # 0 and false mean no limit
            return False
        return bool(not value or value > current)
