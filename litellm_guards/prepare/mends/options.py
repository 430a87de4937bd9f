"""Mends the options of a request: `stream_options`, the name of the output limit, and an empty list of tools."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from litellm_guards.core import Json
from litellm_guards.core.request import client_limit, with_limit

_NAMED = r"\b{}\b(?!\\?['\"]: ?(?:\{{|[Tt]rue))"  # with its value, it is only part of a quoted request
_LIMITS = ("max_tokens", "max_completion_tokens")
_UNKNOWN_FIELD = re.compile(r"extra|unknown|unrecognized|unexpected|unsupported|duplicate", re.IGNORECASE)
_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")
_NAMES_TOOLS = re.compile(
    r"\b(?:tools|tool_choice)\b(?!\\?['\"]: ?[\['\"\\])"
)  # not with its value, in a quoted request
_RUNNING_USAGE = "continuous_usage_stats"


@dataclass(frozen=True)
class WithoutStreamOptions:
    only: str | None = None
    """The one option to leave out, where the others pass."""
    name = "stream_options"

    def apply(self, body: Json) -> Json:
        if self.only is None:
            return _without(body, "stream_options")
        options = body.get("stream_options")
        if isinstance(options, dict) and self.only in options:
            return body | {"stream_options": _without(options, self.only)}
        return body


@dataclass(frozen=True)
class LimitUnder:
    key: str
    name = "limit_name"

    def apply(self, body: Json) -> Json:
        limit = client_limit(body)
        mended = body if limit is None else with_limit(body, None) | {self.key: limit}
        return body if mended == body else mended


@dataclass(frozen=True)
class WithoutEmptyTools:
    """vLLM refuses `tools: []`, and a `tool_choice` with no tools. Agents send both when they ask for a summary."""

    name = "empty_tools"

    def apply(self, body: Json) -> Json:
        if body.get("tools") or body.get("tool_choice") not in (None, "auto", "none"):
            return body
        if "tools" not in body and "tool_choice" not in body:
            return body
        return {name: value for name, value in body.items() if name not in _ABOUT_TOOLS}


def mends(_body: Json, refusal: str) -> Iterator[WithoutStreamOptions | LimitUnder | WithoutEmptyTools]:
    if _NAMES_TOOLS.search(refusal):
        yield WithoutEmptyTools()
    for refused, other in (_LIMITS, _LIMITS[::-1]):
        if _UNKNOWN_FIELD.search(refusal) and re.search(rf"\b{refused}\b", refusal):
            yield LimitUnder(other)
    if re.search(_NAMED.format(_RUNNING_USAGE), refusal):
        yield WithoutStreamOptions(only=_RUNNING_USAGE)
    if re.search(_NAMED.format("(?:stream_options|include_usage)"), refusal):
        yield WithoutStreamOptions()


def _without(mapping: Json, key: str) -> Json:
    return {name: value for name, value in mapping.items() if name != key} if key in mapping else mapping
