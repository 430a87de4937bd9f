"""Tells whether a call may only repeat what the request holds, such as a file or a web page that a tool has read.

A quoted call can be spaced, prefixed, coloured or paged in endless ways, but its words survive them all. So a call may
be an echo where one source has every word of its name and values, in any order.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from litellm_guards.core import Json
from litellm_guards.tools.shapes import TextCall

_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")
_COLOUR = re.compile(r"(?:\x1b|\\(?:e|033|x1b)|␛)\[[0-9;?]{0,32}[A-Za-z]|\[[0-9;]{1,32}m")
_ESCAPED_BLANK = re.compile(r"\\[nrt]")
_ENTITY = re.compile(r"&#?\w{1,8};")
_BYTE = re.compile(r"\\x(?=[89a-f][0-9a-f])")
_EMPHASIS = re.compile(r".\x08|</?(?:b|i|u|em|strong|mark|span|wbr)\b[^<>]{0,80}>")
_WORD = re.compile(r"[a-z_]+|[0-9]+|[^\W\x00-\x7f]")  # in many scripts only the letters can be told apart
_SHOWS_A_CALL = re.compile(r"""\{\s*["']|</|\w=["']""")  # in its own description, a call need not name the tool
_LONGEST_WORD = 32
_MOST_COMPARISONS = 30_000  # of a call with a source


def may_be_echo(calls: list[TextCall], body: Json) -> bool:
    """The calls should have only the arguments that matter, since an echo may add others."""
    values = (filter(_is_short, _words(" ".join(_values(call.arguments)))) for call in calls)
    wanted = {frozenset(_words(call.name).union(words)) for call, words in zip(calls, values, strict=True)}
    texts_by_source = _sources(body)
    if len(texts_by_source) * len(wanted) > _MOST_COMPARISONS:
        return True  # which only costs the model a question
    sources = (_words("\n".join(texts)) for texts in texts_by_source.values())
    return any(all(_is_in(word, source) for word in words) for source in sources for words in wanted)


def _sources(body: Json) -> dict[object, list[str]]:
    """Each role's messages are one source, so that a file which was read in pages is whole."""
    sources: defaultdict[object, list[str]] = defaultdict(list)
    for message in body["messages"]:
        for key in ("content", "reasoning_content"):
            parts = message.get(key)
            for part in parts if isinstance(parts, list) else [parts]:
                sources[message.get("role")] += _values(part.get("text") if isinstance(part, dict) else part)
        for call in message.get("tool_calls") or ():
            sources["arguments"] += _values((call.get("function") or {}).get("arguments"))
    for index, tool in enumerate(body["tools"]):
        function = tool.get("function") if isinstance(tool, dict) else None
        if isinstance(function, dict):
            sources[index] += _descriptions(function)
            sources[index] += [str(function.get("name"))] if any(map(_SHOWS_A_CALL.search, sources[index])) else []
    return sources


def _descriptions(schema: Any) -> Iterator[str]:
    for key, value in schema.items() if isinstance(schema, dict) else ():
        yield from [value] if key == "description" and isinstance(value, str) else _descriptions(value)


def _values(value: Any) -> Iterator[str]:
    """Switches and fractions are left out, as each shape spells them its own way."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    elif isinstance(value, str) or type(value) is int:
        yield str(value)


def _words(text: str) -> set[str]:
    text = _COLOUR.sub("", _CODE_POINT.sub(lambda found: chr(int(found[1], 16)), text))
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), _ESCAPED_BLANK.sub(" ", _EMPHASIS.sub("", text)))
    text = unicodedata.normalize("NFKC", unquote(_BYTE.sub("%", text))).casefold().replace("\\_", "_")
    words = set(_WORD.findall(text))
    return words | {word.strip("_") for word in words} - {""}


def _is_short(word: str) -> bool:
    """A long value, such as base64, may have been wrapped many times, and so is not looked for."""
    return len(word) <= _LONGEST_WORD


def _is_in(word: str, source: set[str]) -> bool:
    """The end of a line or of a page may have split it in two."""
    halves = ((word[:at], word[at:]) for at in range(1, len(word)))
    return word in source or any(a in source and b in source for a, b in halves)
