"""Mends a request that a server has refused in a known way, by the least change that passes.

A mend is remembered and applied to later requests, so it touches only the shape that was refused, and gives the same
result on each turn of a conversation. A `response_format` is never touched.

Each file here is about one part of a request. Its `mends(body, refusal)` yields the mends that a refusal names.
"""

import json
import re
from collections.abc import Iterator, Set
from typing import Any, Protocol

from litellm_guards.rules import Json
from litellm_guards.rules.request.mends import effort_levels, markers, messages, options, parts, tool_schemas

_KINDS = (messages.mends, parts.mends, markers.mends, tool_schemas.mends, effort_levels.mends, options.mends)
_TEMPLATE_ERROR = "Jinja Exception:"  # llama.cpp quotes the template's source before this
_PARSER_ERROR = "Failed to parse input"  # llama.cpp quotes what the model wrote after this, which may be any words


class Mend(Protocol):
    """One change to a request. The `Mender` applies it, and remembers it as a key, so it is frozen and hashable."""

    @property
    def name(self) -> str:
        """One of a few fixed words, fit for a metric's label."""

    def apply(self, body: Json) -> Json:
        """A changed copy, or the same object where the mend doesn't apply."""


def mends_for(body: Json, error_text: str) -> list[Mend]:
    """The mends that answer this refusal and change this body, best first. The text is the reply or its message."""
    _, _, refusal = _complaint_in(error_text).rpartition(_TEMPLATE_ERROR)
    named: list[Mend] = []
    try:
        for mends_of_kind in _KINDS:
            named.extend(mends_of_kind(body, refusal))
        return [mend for mend in named if mend.apply(body) is not body]
    except RecursionError:  # a schema nested hundreds deep, which the server is right to refuse
        return []


def fields_named(fields: Set[str], error_text: str) -> set[str]:
    """Those of these fields of a request that the refusal names."""
    words = set(re.findall(r"\w+", _complaint_in(error_text)))
    return words & fields


def _complaint_in(error_text: str) -> str:
    """The server's own words, without what it quotes of the request or of the model."""
    try:
        message = " ".join(_strings_in(json.loads(error_text)))
    except (ValueError, RecursionError):
        message = error_text
    complaint, _, _ = message.partition(_PARSER_ERROR)
    return complaint


def _strings_in(error: Any) -> Iterator[str]:
    if isinstance(error, str):
        yield error
    elif isinstance(error, dict):
        for key, value in error.items():
            if key != "input":  # where a validation error quotes the request
                yield from _strings_in(value)
    elif isinstance(error, list):
        for value in error:
            yield from _strings_in(value)
