"""Mends the options of a request: `stream_options`, the name of the output limit, and an empty list of tools."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.request import client_limit, with_limit

_RUNNING_USAGE = "continuous_usage_stats"
_OTHER_NAME_OF_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

# A name that is followed by its value is only part of a quoted request, and no complaint about that field.
_NO_VALUE_FOLLOWS = r"(?!\\?['\"]: ?(?:\{|[Tt]rue))"
_NAMES_RUNNING_USAGE = re.compile(rf"\b{_RUNNING_USAGE}\b{_NO_VALUE_FOLLOWS}")
_NAMES_STREAM_OPTIONS = re.compile(rf"\b(?:stream_options|include_usage)\b{_NO_VALUE_FOLLOWS}")
_NAMES_TOOLS = re.compile(r"\b(?:tools|tool_choice)\b(?!\\?['\"]: ?[\['\"\\])")

_UNKNOWN_FIELD = re.compile(r"extra|unknown|unrecognized|unexpected|unsupported|duplicate", re.IGNORECASE)
_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


@dataclass(frozen=True)
class WithoutStreamOptions:
    """For a server or a gateway that refuses `stream_options`, or one of them."""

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
    """For a server that knows the output limit by one name alone."""

    key: str
    name = "limit_name"

    def apply(self, body: Json) -> Json:
        limit = client_limit(body)
        if limit is None:
            return body
        mended = with_limit(body, None) | {self.key: limit}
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
    if _UNKNOWN_FIELD.search(refusal):
        for refused, other in _OTHER_NAME_OF_LIMIT.items():
            if re.search(rf"\b{refused}\b", refusal):
                yield LimitUnder(other)
    if _NAMES_RUNNING_USAGE.search(refusal):
        yield WithoutStreamOptions(only=_RUNNING_USAGE)
    if _NAMES_STREAM_OPTIONS.search(refusal):
        yield WithoutStreamOptions()


def _without(mapping: Json, key: str) -> Json:
    if key not in mapping:
        return mapping
    return {name: value for name, value in mapping.items() if name != key}
