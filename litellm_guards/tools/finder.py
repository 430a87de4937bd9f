"""Finds the passages of a text that look like tool calls, in time that is linear in its length."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import regex  # unlike `re`, it can tell that a text which is still arriving may yet match

from litellm_guards.tools.declared import Tools
from litellm_guards.tools.shapes import CLOSING_TAGS, OPENING_TAGS, SHAPES, TextCall
from litellm_guards.tools.values import Unreadable

MOST_FALSE_STARTS = 64
"""The search ends after this many, since each may read the rest of the text."""

_AT_A_START = r"(?<=(?:\A|[\n.:!?。\uff1a])[ \t]{0,2})"
_MAY_START = regex.compile(rf"[<\[{{`~]|(?:{_AT_A_START}|(?<=[>}}]))(?!(?<=\d\.)\d)\S")  # not within 3.14
_ANY_NAME = r"[\w.-]{1,256}"
_FENCE = r"(?P<fence>```|~~~)[\w-]{0,20}\s{1,16}"
# A few tags and words, and a tool's name with a mark after it. Or that name, and a bracket with a key in it.
_UNKNOWN_MARKUP = (
    r"(?=[<\[{@⟦«【〈\p{So}]|>>|Action:)(?:<[^<>\n]{1,40}>\s{0,8}){0,4}?"
    r"(?:\W{0,40}+\w++){0,5}?\W{0,40}NAME(?:\s{0,8}[^\w\s]|\n| \w+=)"
    rf"|(?:{OPENING_TAGS})\s{{0,8}}NAME \S"
    r"|NAME ?[({]\W{0,8}\w{1,40}\W?[=:]"
)
_UNREAD_END = re.compile(r"[>}\])@⟧»】〉](?=(?:\s*+(?:```|~~~))?(?:\s*+\Z|[ \t]*+\n\n++[^\W\d]))")
_LINE_END = re.compile(r">(?=[ \t]*\n[^\W\d])")
_CALL_WORD = re.compile(r"(?<![a-z])(?:tool|call(?!ed)|func|action|invoke)|<[|｜]", re.IGNORECASE)
_NAMES_IT = re.compile(r"\A\W*\Z|\bname\W+\Z")
_CLOSING = re.compile(rf"(?:\s*(?:{CLOSING_TAGS}|\}}))*(?:\.(?=\s*\Z))?\s*")  # small models write a brace too many
_SEPARATOR = re.compile(r"(?:[,;]\s*)?")


@dataclass
class Passage:
    """Calls that follow each other with no words between them."""

    start: int
    end: int
    name: str
    """Of the first call's tool."""
    calls: list[TextCall] = field(default_factory=list)
    """Those that could be read, up to the first that could not."""
    is_read: bool = True
    """Whether that is all of them."""
    is_fenced: bool = False


def first_head(text: str, at: int, tools: Tools, *, partial: bool = False) -> regex.Match[str] | None:
    """Where a call starts. With `partial`, also where one may start once more text has come."""
    # A plain search is far slower, and prefers a whole match to a partial one that starts before it.
    if not tools.names:
        return None
    heads = _heads(tools.spelled_out_names)
    for place in _MAY_START.finditer(text, at):
        head = heads.match(text, place.start(), partial=partial)
        if head and (head.partial or _may_call_a_tool(head, tools)):
            return head
    return None


def _may_call_a_tool(head: regex.Match[str], tools: Tools) -> bool:
    return head["tag"] is not None or head["name"] is None or tools.has_one_named_like(head["name"])


def passages(text: str, tools: Tools) -> Iterator[Passage]:
    at = false_starts = 0
    while false_starts < MOST_FALSE_STARTS and (head := first_head(text, at, tools)):
        passage = read_passage(head, tools)
        false_starts += not passage.is_read
        if passage.end > passage.start:
            yield passage
        at = max(passage.end, head.start() + 1)


def read_passage(first: regex.Match[str], tools: Tools) -> Passage:
    """It is empty where the text turns out to be no call, or has not ended yet."""
    text, fence = first.string, first["fence"]
    passage = Passage(first.start("call"), first.start("call"), first["name"] or "")
    head: regex.Match[str] | None = first
    while head and passage.is_read:
        try:
            calls, end = _read(head)
            passage.calls += calls
        except Unreadable:
            passage.is_read = False
            if not (end := _end_of_unread(head, tools)):
                break
        passage.end = _past(_CLOSING, text, end)
        if fence and text.startswith(fence, passage.end):
            passage.start, passage.is_fenced = first.start(), True
            passage.end = _past(_CLOSING, text, passage.end + len(fence))
        head = _heads(tools.spelled_out_names).match(text, _past(_SEPARATOR, text, passage.end))
    passage.name = passage.calls[0].name if passage.calls else passage.name
    is_a_tool = first["tag"] is not None or tools.has_one_named_like(passage.name)
    return passage if is_a_tool and passage.name else Passage(first.start(), first.start(), "", is_read=False)


def _read(head: regex.Match[str]) -> tuple[list[TextCall], int]:
    for index, shape in enumerate(SHAPES):
        if (start := head.start(f"shape{index}")) >= 0:
            return shape.read(head.string, start if shape.reads_head else head.end(), head["name"])
    raise Unreadable


def _end_of_unread(head: regex.Match[str], tools: Tools) -> int:
    """A closing mark that ends the text or a paragraph. Zero where there is none, or the markup is no call."""
    text, at = head.string, head.end() - 1
    found = _UNREAD_END.search(text, at)
    if head["unknown"] is None:  # it may also have been left unfinished
        return found.end() if found else 0 if "\n\n" in text[at:].rstrip() else len(text)
    if not (found := found or (_LINE_END.search(text, at) if head.start() == 0 else None)):
        return 0
    before, after = text[head.start("call") : head.start("name")], text[head.end("name") : found.end()]
    keys = tools.keys_of(head["name"])
    has_key = any(word in keys or word == head["name"] for word in re.findall(r"\b(\w++)\W?\s?[:=>]", after))
    return found.end() if _CALL_WORD.search(before) or (has_key and _NAMES_IT.search(before)) else 0


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


@functools.lru_cache(maxsize=64)
def _heads(names: tuple[str, ...]) -> regex.Pattern[str]:
    """The start of a call of one of these tools. With no names, of any tool."""
    known = "|".join(f"(?P<shape{index}>{shape.head})" for index, shape in enumerate(SHAPES))
    # A shape that starts with a word needs a tag before it, or the start of a sentence.
    lead = rf"(?P<tag>(?:(?:{OPENING_TAGS})\s{{0,16}}){{1,4}}|(?=<))|(?=[\[{{])|{_AT_A_START}|(?<=[>}}])"
    if names:
        unknown = rf"{_AT_A_START}(?P<unknown>{_UNKNOWN_MARKUP})"
        declared = "(?i:" + "|".join(map(regex.escape, sorted(names, key=len, reverse=True))) + ")"
    else:  # any word may be a tool's name, so only a known shape can be told from prose
        unknown = "(?P<unknown>(?!))"
        declared = _ANY_NAME
    pattern = rf"(?<!`)(?:{_FENCE})?(?P<call>(?:{lead})(?:{known})|{unknown})"
    # Inside a family's own markup any name will do, so that the model can be told of a tool that doesn't exist.
    pattern = pattern.replace("NAME", rf"(?P<name>(?(tag){_ANY_NAME}|(?&declared)))")
    return regex.compile(rf"(?(DEFINE)(?P<declared>{declared})){pattern}")
