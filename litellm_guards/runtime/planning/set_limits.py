"""The limits that an operator, a team or a key has set. Each holds, or the request is refused.

A default is the guard's own idea, and a header the client's, so neither is ever a reason to refuse.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from litellm_guards.rules import Json
from litellm_guards.rules.request import LIMIT_SPELLINGS, whole_number
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.settings import Settings

CODE = "guards_limit_not_enforceable"
FAULT = "a request that the guard failed to read"

_IN_TOKENS = ("max_output_tokens", "max_thinking_tokens")
_BUDGETS = (*_IN_TOKENS, "max_turn_seconds")
_DETECTORS = ("loop_detection", "max_silence_seconds", "max_repeats")
_TURN_LIMITS = ("max_turn_seconds", "max_repeats")  # these hold even where the guard sees no tokens
_OTHER_SPELLINGS = ("max_new_tokens", "max_length", "num_predict")  # a server may prefer one of these to ours
_CHOICES = ("n", "n_cmpl", "best_of")
_HIDE_THINKING = ("include_reasoning", "stream_reasoning")  # when false, on vLLM and on SGLang
_MESSAGE = re.compile(rf"This request is refused, because [^\n]{{1,500}}? \({CODE}\)\.")


@dataclass(frozen=True)
class SetLimits:
    """The limits that must hold for one request. The hooks and the transport ask it whether to refuse that request."""

    values: Mapping[str, float] = field(default_factory=dict)
    """By the setting's name."""

    @classmethod
    def among(cls, in_force: Settings, operators: Settings, metadata: Sequence[Mapping[str, Any]]) -> Self:
        """Those of the settings in force that somebody has set. `metadata` is the team's and the key's."""
        if in_force.mode != "enforce":
            return cls()
        values = {}
        for name in (*_BUDGETS, *_DETECTORS):
            value = getattr(in_force, name)
            is_set = _is_set_by_operator(name, operators) or any(section.get(name) for section in metadata)
            if value and is_set:
                values[name] = value
        return cls(values)

    def why_refuse_plan(self, plan: Plan) -> str | None:
        if plan.overflow:
            return None
        if not plan.is_driven:
            what = "several choices" if _choices(plan.body) > 1 else "logprobs and no stream"
            return self.why_refuse(f"a request with {what}", most_output(plan.outgoing))
        if not _is_watched(plan):
            what = "a request that ends in an assistant message and has no stream"
            return self.why_refuse(what, most_output(plan.outgoing), holding=_TURN_LIMITS)
        option = _option_that_hides_thinking(plan.body)
        if option:
            others = [name for name in self.values if name != "max_thinking_tokens"]
            return self.why_refuse(f"a request that turns {option} off", plan.limit or math.inf, holding=others)
        return None

    def why_refuse(self, what: str, most_tokens: float | None = None, holding: Sequence[str] = ()) -> str | None:
        """The error message for a request that the guard can't cut, or None if that breaks no limit.

        `what` describes the request. `most_tokens` is all that it can generate, where a request of its kind can have a
        limit at all. `holding` names the limits that hold even so.
        """
        broken = {}
        for name, value in self.values.items():
            is_out_of_reach = name in _IN_TOKENS and most_tokens is not None and most_tokens <= value
            if name not in holding and not is_out_of_reach:
                broken[name] = value
        if not broken:
            return None

        limits = " and ".join(f"{name}={_as_in_config(value)}" for name, value in broken.items())
        message = f"This request is refused, because {limits} can't be enforced on {what}"
        if most_tokens is not None and set(broken) <= set(_IN_TOKENS):
            message += f", unless its max_tokens allows at most {min(broken.values())} tokens in all"
        return f"{message} ({CODE})."


def _is_set_by_operator(name: str, operators: Settings) -> bool:
    if name not in operators.model_fields_set:
        return False
    value = getattr(operators, name)
    # A detector is on by default, so only an operator who tightens it has set a limit.
    if name in _DETECTORS:
        return bool(0 < value < Settings.model_fields[name].default)
    return bool(value)


def _as_in_config(value: float) -> str:
    return str(value).lower().removesuffix(".0")


def refusal_quoted_in(text: str) -> str | None:
    found = _MESSAGE.search(text.replace("\\'", "'"))
    return found[0] if found else None


def most_output(body: Json) -> float:
    """What a server may generate for this body if nobody stops it, whichever spelling of the limit it reads."""
    if body.get("max_tokens") is None and body.get("max_completion_tokens") is None:
        return math.inf
    return max(_numbers_in(body, (*LIMIT_SPELLINGS, *_OTHER_SPELLINGS))) * _choices(body)


def limits_in_force(plan: Plan, budget: int) -> tuple[int, int]:
    """The output limit and the thinking budget that hold under this plan. 0 is none."""
    if plan.overflow:
        return 0, budget
    limit = plan.limit or 0
    if _is_watched(plan):
        if _option_that_hides_thinking(plan.body):
            return limit, 0
        return limit, budget
    # The guard can't cut this reply, so only a limit that the server has holds.
    if most_output(plan.outgoing) < math.inf:
        return limit, 0
    return 0, 0


def _is_watched(plan: Plan) -> bool:
    """Whether the guard sees the tokens as they come, and so can cut."""
    return plan.is_driven and bool(plan.outgoing.get("stream"))


def _option_that_hides_thinking(body: Json) -> str | None:
    for name in _HIDE_THINKING:
        if body.get(name) not in (None, True):
            return name
    return None


def _choices(body: Json) -> float:
    return max(_numbers_in(body, _CHOICES), default=1)


def _numbers_in(body: Json, names: Sequence[str]) -> list[float]:
    """The value of each of these fields that is given. To some servers, 0 or a value that is no count is no limit."""
    return [whole_number(body[name]) or math.inf for name in names if body.get(name) is not None]
