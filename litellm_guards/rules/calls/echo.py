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

from litellm_guards.rules import Json
from litellm_guards.rules.calls.shapes import TextCall

_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")
_COLOUR = re.compile(r"(?:\x1b|\\(?:e|033|x1b)|␛)\[[0-9;?]{0,32}[A-Za-z]|\[[0-9;]{1,32}m")
_ESCAPED_BLANK = re.compile(r"\\[nrt]")
_ENTITY = re.compile(r"&#?\w{1,8};")
_BYTE = re.compile(r"\\x(?=[89a-f][0-9a-f])")
_EMPHASIS = re.compile(r".\x08|</?(?:b|i|u|em|strong|mark|span|wbr)\b[^<>]{0,80}>")
_WORD = re.compile(r"[a-z_]+|[0-9]+|[^\W\x00-\x7f]")  # in many scripts only the letters can be told apart
_SHOWS_A_CALL = re.compile(r"""\{\s*["']|</|\w=["']""")
_LONGEST_WORD = 32
_MOST_COMPARISONS = 30_000  # of a call with a source


def may_be_echo(calls: list[TextCall], body: Json) -> bool:
    """The calls should have only the arguments that matter, since an echo may add others."""
    wanted = {_words_of_call(call) for call in calls}
    sources = _texts_by_role(body["messages"]) + _texts_by_tool(body["tools"])
    if len(sources) * len(wanted) > _MOST_COMPARISONS:
        return True  # which only costs the model a question

    for source in sources:
        source_words = _words(source)
        for words in wanted:
            if all(_is_in(word, source_words) for word in words):
                return True
    return False


def _words_of_call(call: TextCall) -> frozenset[str]:
    in_values = _words(" ".join(_values(call.arguments)))
    # A long value, such as base64, may have been wrapped many times, and so is not looked for.
    short = {word for word in in_values if len(word) <= _LONGEST_WORD}
    return frozenset(_words(call.name) | short)


def _texts_by_role(messages: list[Json]) -> list[str]:
    """Each role's messages are one source, so that a file which was read in pages is whole."""
    texts: defaultdict[object, list[str]] = defaultdict(list)
    for message in messages:
        texts[message.get("role")] += _texts_in(message.get("content"))
        texts[message.get("role")] += _texts_in(message.get("reasoning_content"))
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            texts["arguments"] += _values(function.get("arguments"))
    return ["\n".join(pieces) for pieces in texts.values()]


def _texts_in(content: Any) -> Iterator[str]:
    parts = content if isinstance(content, list) else [content]
    for part in parts:
        if isinstance(part, dict):
            yield from _values(part.get("text"))
        else:
            yield from _values(part)


def _texts_by_tool(tools: list[Any]) -> list[str]:
    """Each tool's descriptions are one source."""
    texts = []
    for tool in tools:
        function = tool.get("function") if isinstance(tool, dict) else None
        if not isinstance(function, dict):
            continue
        pieces = list(_descriptions(function))
        # An example in a tool's own description need not name the tool.
        if any(_SHOWS_A_CALL.search(piece) for piece in pieces):
            pieces.append(str(function.get("name")))
        texts.append("\n".join(pieces))
    return texts


def _descriptions(schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key == "description" and isinstance(value, str):
            yield value
        else:
            yield from _descriptions(value)


def _values(value: Any) -> Iterator[str]:
    """Switches and fractions are left out, as each shape spells them its own way."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _values(inner)
    elif isinstance(value, str) or type(value) is int:
        yield str(value)


def _words(text: str) -> set[str]:
    words = set(_WORD.findall(_as_plain_text(text)))
    words |= {word.strip("_") for word in words}  # underscores around a word may be Markdown's emphasis
    words.discard("")
    return words


def _as_plain_text(text: str) -> str:
    """Undo the ways in which JSON, a terminal, HTML, a URL or Markdown may have dressed it."""
    text = _CODE_POINT.sub(lambda found: chr(int(found[1], 16)), text)
    text = _COLOUR.sub("", text)
    text = _EMPHASIS.sub("", text)
    text = _ESCAPED_BLANK.sub(" ", text)
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text)
    text = unquote(_BYTE.sub("%", text))
    text = unicodedata.normalize("NFKC", text).casefold()
    return text.replace("\\_", "_")


def _is_in(word: str, source: set[str]) -> bool:
    if word in source:
        return True
    # The end of a line or of a page may have split it in two.
    return any(word[:at] in source and word[at:] in source for at in range(1, len(word)))
