"""Mends a reasoning effort that the model lacks. It is only ever lowered, as a higher one could take far longer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.request import OLLAMA_FIELDS

_LADDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_RANKS = {effort: rank for rank, effort in enumerate(_LADDER)} | {"no_think": 0}
_KEYS = ("reasoning_effort", "thinking_effort", "effort", "think")
_SECTIONS = ("chat_template_kwargs", "reasoning", OLLAMA_FIELDS)
_HAS_NO_LEVELS = re.compile(r"does not support thinking|think value \S+ is not supported")  # Ollama's words
# This skips `"reasoning_effort": "high"`, which is only the server quoting the request.
_NAMES_THE_EFFORT = re.compile(
    r"(?:reasoning|think(?:ing)?)[_. ](?:effort|value)(?!\\?['\"]: ?\\?['\"])", re.IGNORECASE
)


@dataclass(frozen=True)
class LowerEffort:
    """For a model that has other levels than the one that was asked for."""

    refused: str
    lower: str
    name = "effort"

    def apply(self, body: Json) -> Json:
        if self.refused not in _efforts_in(body):
            return body
        mended = self._lowered(body)
        for name, section in _sections(body).items():
            mended[name] = self._lowered(section)
        return mended

    def _lowered(self, section: Json) -> Json:
        return section | {key: self.lower for key in _KEYS if section.get(key) == self.refused}


@dataclass(frozen=True)
class WithoutEffort:
    """For a model that doesn't think, or has no levels of thinking. A request not to think stays."""

    name = "effort"

    def apply(self, body: Json) -> Json:
        mended = _without_effort(body)
        for name, section in _sections(body).items():
            rest = _without_effort(section)
            if rest == section:
                continue
            if rest:
                mended[name] = rest
            else:
                del mended[name]
        return body if mended == body else mended


def mends(body: Json, refusal: str) -> Iterator[LowerEffort | WithoutEffort]:
    if _HAS_NO_LEVELS.search(refusal):
        yield WithoutEffort()
    if not _NAMES_THE_EFFORT.search(refusal):
        return

    efforts = _efforts_in(body)
    if not efforts:
        return
    named = [word for word in re.findall(r"\w+", refusal) if word in _RANKS]
    # Of two efforts in one request, the refused one is named first.
    by_likelihood = [*named, *_RANKS]
    refused = min(efforts, key=by_likelihood.index)
    offered = [effort for effort in named if effort != refused]
    lower = _nearest_lower(refused, offered)
    if lower != refused:
        yield LowerEffort(refused, lower)


def _nearest_lower(refused: str, offered: list[str]) -> str:
    rank = _RANKS[refused]
    if not offered:
        return _LADDER[max(rank - 1, 0)]
    lower = [effort for effort in offered if _RANKS[effort] <= rank]
    # Servers take "none" as a switch, whatever the template lists.
    return max(lower, key=_RANKS.__getitem__, default="none")


def _without_effort(section: Json) -> Json:
    return {key: value for key, value in section.items() if key not in _KEYS or value in ("none", False, None)}


def _sections(body: Json) -> dict[str, Json]:
    return {name: body[name] for name in _SECTIONS if isinstance(body.get(name), dict)}


def _efforts_in(body: Json) -> list[str]:
    values = []
    for section in (body, *_sections(body).values()):
        values += [section.get(key) for key in _KEYS]
    return [value for value in values if isinstance(value, str) and value in _RANKS]
