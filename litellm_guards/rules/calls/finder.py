"""Finds the passages of a text that look like tool calls, in time that is linear in its length.

A call's *head* is how it starts, up to its arguments. One pattern matches the heads of all the known shapes, which are
then read. It also matches unknown markup around a tool's name. That can't be read, but the model can be asked about it.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import regex  # unlike `re`, it can tell that a text which is still arriving may yet match

from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.shapes import CLOSING_TAGS, OPENING_TAGS, SHAPES, TextCall
from litellm_guards.rules.calls.values import Unreadable

MOST_FALSE_STARTS = 64
"""The search ends after this many, since each may read the rest of the text."""

# At the start of the text, of a line or of a sentence.
_AT_A_START = r"(?<=(?:\A|[\n.:!?。\uff1a])[ \t]{0,2})"
# A bracket, a fence, or anything at a start or after a closing bracket, but not the middle of 3.14.
_MAY_START = regex.compile(rf"[<\[{{`~]|(?:{_AT_A_START}|(?<=[>}}]))(?!(?<=\d\.)\d)\S")
_ANY_NAME = r"[\w.-]{1,256}"
_FENCE = r"(?P<fence>```|~~~)[\w-]{0,20}\s{1,16}"
_UNKNOWN_MARKUP = (
    # A few tags and words, and a tool's name with a mark after it, as in `<action>bash:`
    r"(?=[<\[{@⟦«【〈\p{So}]|>>|Action:)(?:<[^<>\n]{1,40}>\s{0,8}){0,4}?"
    r"(?:\W{0,40}+\w++){0,5}?\W{0,40}NAME(?:\s{0,8}[^\w\s]|\n| \w+=)"
    # A known tag and the name, as in `<tool_call>bash ls`
    rf"|(?:{OPENING_TAGS})\s{{0,8}}NAME \S"
    # The name, and a bracket with a key in it, as in `bash(command=`
    r"|NAME ?[({]\W{0,8}\w{1,40}\W?[=:]"
)
_CLOSING_MARK_OF_A_PARAGRAPH = re.compile(r"[>}\])@⟧»】〉](?=(?:\s*+(?:```|~~~))?(?:\s*+\Z|[ \t]*+\n\n++[^\W\d]))")
_CLOSING_TAG_OF_A_LINE = re.compile(r">(?=[ \t]*\n[^\W\d])")
_CALL_WORD = re.compile(r"(?<![a-z])(?:tool|call(?!ed)|func|action|invoke)|<[|｜]", re.IGNORECASE)
_LEADS_TO_A_NAME = re.compile(r"\A\W*\Z|\bname\W+\Z")
_KEY = re.compile(r"\b(\w++)\W?\s?[:=>]")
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
    has_known_shape: bool = False
    """Whether it starts as some family's calls do. Unknown markup may well be no call."""


def first_head(text: str, at: int, tools: Tools, *, partial: bool = False) -> regex.Match[str] | None:
    """Where a call starts. With `partial`, also where one may start once more text has come."""
    if not tools.names:
        return None
    heads = _heads(tools.spelled_out_names)
    # A plain search is far slower, and prefers a whole match to a partial one that starts before it.
    for place in _MAY_START.finditer(text, at):
        head = heads.match(text, place.start(), partial=partial)
        if head and (head.partial or _may_call_a_tool(head, tools)):
            return head
    return None


def _may_call_a_tool(head: regex.Match[str], tools: Tools) -> bool:
    return head["tag"] is not None or head["name"] is None or tools.has_one_named_like(head["name"])


def passages(text: str, tools: Tools) -> Iterator[Passage]:
    at = 0
    false_starts = 0
    while false_starts < MOST_FALSE_STARTS:
        head = first_head(text, at, tools)
        if head is None:
            return
        passage = read_passage(head, tools)
        if not passage.is_read:
            false_starts += 1
        if passage.end > passage.start:
            yield passage
        at = max(passage.end, head.start() + 1)


def read_passage(first: regex.Match[str], tools: Tools) -> Passage:
    """The passage that starts with this head. It is empty where the text turns out to be no call, or has not ended."""
    text = first.string
    fence = first["fence"]
    passage = Passage(first.start("call"), first.start("call"), first["name"] or "")
    passage.has_known_shape = first["unknown"] is None
    head: regex.Match[str] | None = first
    while head and passage.is_read:
        try:
            calls, end = _read(head)
            passage.calls += calls
        except Unreadable:
            passage.is_read = False
            unread_end = _end_of_unread(head, tools)
            if unread_end is None:
                break
            end = unread_end
        passage.end = _past(_CLOSING, text, end)
        if fence and text.startswith(fence, passage.end):
            passage.is_fenced = True
            passage.start = first.start()
            passage.end = _past(_CLOSING, text, passage.end + len(fence))
        head = _heads(tools.spelled_out_names).match(text, _past(_SEPARATOR, text, passage.end))

    if passage.calls:
        passage.name = passage.calls[0].name
    is_a_tool = first["tag"] is not None or tools.has_one_named_like(passage.name)
    if is_a_tool and passage.name:
        return passage
    return Passage(first.start(), first.start(), "", is_read=False)


def _read(head: regex.Match[str]) -> tuple[list[TextCall], int]:
    for index, shape in enumerate(SHAPES):
        group = f"shape{index}"
        if head[group] is not None:
            start = head.start(group) if shape.reads_head else head.end()
            return shape.read(head.string, start, head["name"])
    raise Unreadable


def _end_of_unread(head: regex.Match[str], tools: Tools) -> int | None:
    """Where a call that can't be read ends. None where it has no end, or is no call."""
    text = head.string
    at = head.end() - 1
    closing = _CLOSING_MARK_OF_A_PARAGRAPH.search(text, at)

    if head["unknown"] is None:
        if closing:
            return closing.end()
        # A call of a known shape may also have been left unfinished, in the text's last paragraph.
        is_in_last_paragraph = "\n\n" not in text[at:].rstrip()
        return len(text) if is_in_last_paragraph else None

    if closing is None and head.start() == 0:
        closing = _CLOSING_TAG_OF_A_LINE.search(text, at)
    if closing and _reads_like_a_call(head, closing.end(), tools):
        return closing.end()
    return None


def _reads_like_a_call(head: regex.Match[str], end: int, tools: Tools) -> bool:
    """Unknown markup must speak of a call before the tool's name, or give one of that tool's arguments after it."""
    before_name = head.string[head.start("call") : head.start("name")]
    after_name = head.string[head.end("name") : end]
    if _CALL_WORD.search(before_name):
        return True
    if not _LEADS_TO_A_NAME.search(before_name):
        return False
    keys = tools.keys_of(head["name"])
    return any(word in keys or word == head["name"] for word in _KEY.findall(after_name))


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


@functools.lru_cache(maxsize=64)
def _heads(names: tuple[str, ...]) -> regex.Pattern[str]:
    """The head of a call of one of these tools. With no names, of any tool.

    Its groups are the code `fence`, the `call` after it, an opening `tag`, the tool's `name`, and what matched:
    `shape0` and so on, or `unknown`.
    """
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
