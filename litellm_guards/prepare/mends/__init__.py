"""Mends a request that a server has refused in a known way, by the least change that passes.

A mend is remembered and applied to later requests, so it touches only the shape that was refused, and gives the same
result on each turn of a conversation. A `response_format` is never touched.
"""

import json
import re
from collections.abc import Iterator, Set
from typing import Any

from litellm_guards.core import Json
from litellm_guards.prepare.mends import efforts, markers, messages, options, parts, tools
from litellm_guards.prepare.mends.mend import Mend

__all__ = ["Mend", "fields_named", "mend_for", "mends_for"]

_KINDS = (messages.mends, parts.mends, markers.mends, tools.mends, efforts.mends, options.mends)
_TEMPLATE_ERROR = "Jinja Exception:"  # llama.cpp quotes the template's source before this
_PARSER_ERROR = "Failed to parse input"  # and after this what the model wrote, which may be any words


def mends_for(body: Json, error_text: str) -> list[Mend]:
    """The mends that answer this refusal and change this body, best first. The text is the reply or its message."""
    refusal = _complaint_in(error_text).rpartition(_TEMPLATE_ERROR)[2]
    try:
        return [mend for kind in _KINDS for mend in kind(body, refusal) if mend.apply(body) is not body]
    except RecursionError:  # a schema nested hundreds deep, which the server is right to refuse
        return []


def mend_for(body: Json, error_text: str) -> Mend | None:
    return next(iter(mends_for(body, error_text)), None)


def fields_named(fields: Set[str], error_text: str) -> set[str]:
    return set(re.findall(r"\w+", _complaint_in(error_text))) & fields


def _complaint_in(error_text: str) -> str:
    return _message_of(error_text).partition(_PARSER_ERROR)[0]


def _message_of(error_text: str) -> str:
    try:
        return " ".join(_words_in(json.loads(error_text)))
    except (ValueError, RecursionError):
        return error_text


def _words_in(error: Any) -> Iterator[str]:
    if isinstance(error, str):
        yield error
    elif isinstance(error, dict):  # a validation error quotes the request as its `input`
        yield from _words_in([value for key, value in error.items() if key != "input"])
    elif isinstance(error, list):
        for each in error:
            yield from _words_in(each)
