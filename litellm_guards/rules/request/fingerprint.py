"""Digests of a request, by which the next turn of its conversation finds it. No client has to send a session id.

A turn repeats the last turn's history and adds to it. So each request is stored under keys made of its history, and
the next request makes the same keys from the start of its own. Clients also edit their histories, so there are several
kinds of key, and each still matches after another kind of edit. This reads the shapes of all three APIs.
"""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import groupby, takewhile
from typing import Any

import orjson

from litellm_guards.rules import Json
from litellm_guards.rules.request.history import function_of, has_thought

DIGEST_BYTES = 12
_INSTRUCTION_ROLES = ("system", "developer")
_USER_ROLES = ("user", *_INSTRUCTION_ROLES)  # a late instruction may be mended into a user's message
# Fields of a request. Templates write the last three into the system prompt too.
_IN_THE_SYSTEM_PROMPT = ("system", "instructions", "chat_template_kwargs", "reasoning_effort", "reasoning")
# Clients move their cache marks from turn to turn, and leave out old thoughts.
_IGNORED_FIELDS = {"cache_control", "reasoning_content", "reasoning", "thinking_blocks", "provider_specific_fields"}
_THOUGHT_TYPES = ("thinking", "redacted_thinking", "reasoning")
_FURTHEST_BACK = 32  # how many places in a history are tried as the end of an earlier request
_WITH_TOOLS = b"1"
_WITHOUT_TOOLS = b"0"


def digest(*parts: bytes) -> bytes:
    return blake2b(b"".join(parts), digest_size=DIGEST_BYTES).digest()


def digest_of(value: Any) -> bytes:
    try:
        return digest(orjson.dumps(value))
    except TypeError:  # a lone surrogate, or a huge number
        return digest(ascii(value).encode())


def tools_in(request: Json) -> list[Json]:
    """Empty where they are malformed."""
    tools = request.get("tools")
    if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
        return tools
    return []


def tool_name(tool: Json) -> str:
    """Chat has the name inside `function`, and the other APIs beside it. A built-in tool has only a type."""
    named = function_of(tool)
    if named is None:
        named = tool
    return str(named.get("name") or tool.get("type"))


def tools_digest(tools: list[Json]) -> bytes:
    return digest_of([_essence(tool) for tool in tools])


class Fingerprint:
    """The digests of one request, and the keys that `Conversation` stores it under and finds earlier requests by.

    The history is the list of messages, or of items on Responses, after the system prompt and without thoughts.
    Each position here counts items of that history.
    """

    def __init__(self, request: Json) -> None:
        items = _items(request)
        instructions = list(takewhile(_is_instruction, items))
        history = [item for item in items[len(instructions) :] if item.get("type") not in _THOUGHT_TYPES]
        names = sorted(tool_name(tool) for tool in tools_in(request))

        self.tool_names = digest_of(names)
        self.system = _system_digest(request, instructions)
        self.length = len(history)
        self.last_user_message = _end_of_last_user_message(history)
        """The position just after it. 0 where there is none."""

        self._history = history
        self._has_tools = _WITH_TOOLS if names else _WITHOUT_TOOLS
        self._has_thought = bytes(has_thought(item) for item in history)
        self._replies = _replies(history)
        self._items = [digest_of(_essence(item)) for item in history]
        self._prefixes = [digest()]
        """At each position, the digest of all items before it."""
        for item in self._items:
            self._prefixes.append(digest(self._prefixes[-1], item))

    @property
    def history(self) -> bytes:
        return self._prefixes[-1]

    @property
    def is_first_turn(self) -> bool:
        return not self._replies

    @property
    def last_reply(self) -> range:
        """The positions of the model's last reply. Empty on a first turn."""
        return self._replies[-1] if self._replies else range(0)

    def extends(self, history: bytes) -> bool:
        """Whether this request's history begins with the one that has this digest."""
        return history in self._prefixes

    def thoughts(self, end: int) -> bytes:
        """A digest of which items, from the last user message to `end`, come with their thought."""
        return digest(self._has_thought[self.last_user_message : end])

    def own_keys(self) -> list[bytes]:
        """The keys to store this request under."""
        if self.is_first_turn:
            return self.keys_of_same() + self._trimmed_keys()
        return self.keys_of_same() + self._edited_keys(self.length, self.last_reply)

    def keys_of_same(self) -> list[bytes]:
        """The keys of an earlier request with this very history."""
        return self._whole_keys(self.length)

    def keys_of_last(self) -> Iterator[bytes]:
        """The keys that the conversation's last request may have, best first."""
        reply_start = self.last_reply.start

        # It ended after the last reply began, if the user has sent two messages in a row or the client has prefilled.
        earliest = max(reply_start, self.length - _FURTHEST_BACK)
        for end in range(self.length - 1, earliest, -1):
            yield from self._whole_keys(end)

        # Most often it ended where the last reply begins, though the client may have edited the history since.
        if reply_start:
            yield from self._whole_keys(reply_start)
            if len(self._replies) > 1:
                yield from self._edited_keys(reply_start, self._replies[-2])
            yield self._trimmed_key(self._prefixes[reply_start])

        # It ended before an older reply, if we didn't see the latest turns.
        for reply in self._replies[-2:-_FURTHEST_BACK:-1]:
            yield from self._whole_keys(reply.start)

    def keys_of_last_with_tools(self) -> Iterator[bytes]:
        """For a request that has no tools: the keys of a request that had some, and that the last reply answered."""
        if self.is_first_turn:
            return
        for end in range(self.last_reply.start, self.length)[:_FURTHEST_BACK]:
            yield b"history" + self._prefixes[end] + _WITH_TOOLS

    def _whole_keys(self, end: int) -> list[bytes]:
        """The keys of a request whose history was this one up to `end`, with no edit."""
        if not end:
            return []
        prefix = self._prefixes[end]
        return [
            b"all" + prefix + self.tool_names + self.system,
            # This one still matches after a change of the system prompt or of the tools. An agent's side request,
            # as for a title, has no tools, and so isn't taken for a turn.
            b"history" + prefix + self._has_tools,
        ]

    def _edited_keys(self, end: int, reply: range) -> list[bytes]:
        """The keys of a request that ended at `end` and whose last reply was `reply`, which each leave a part out."""
        from_reply_on = digest(*self._items[reply.start : end], self.tool_names, self.system)
        first_and_reply = digest(self._items[0], *self._items[reply.start : reply.stop], self.tool_names, self.system)
        return [
            # The history up to the end of the reply, for a client that edits what follows, such as a reminder.
            b"start" + self._prefixes[reply.stop] + self._has_tools,
            # The reply and what follows, for a client that prunes or drops older messages.
            b"end" + from_reply_on,
            # The first message and the reply, for a client that does both.
            b"ends" + first_and_reply,
        ]

    def _trimmed_keys(self) -> list[bytes]:
        """The keys of a first turn without its very end, where clients put what they won't keep, such as the time."""
        if not self._history:
            return []
        before_last = self._prefixes[-2]
        prefixes = [digest(before_last, digest_of(item)) for item in _trimmed(self._history[-1])]
        if self.length > 1:  # the whole last message may go
            prefixes.append(before_last)
        return [self._trimmed_key(prefix) for prefix in prefixes]

    def _trimmed_key(self, prefix: bytes) -> bytes:
        return b"trimmed" + prefix + self._has_tools


def _items(request: Json) -> list[Json]:
    items = request.get("messages") or request.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if isinstance(items, list):
        return [item for item in items if isinstance(item, dict)]
    return []


def _is_instruction(item: Json) -> bool:
    return item.get("role") in _INSTRUCTION_ROLES


def _is_from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or str(item.get("type")).endswith("_call")


def _system_digest(request: Json, instructions: list[Json]) -> bytes:
    messages = [_essence(item) for item in instructions]
    fields = [_content(request.get(field)) for field in _IN_THE_SYSTEM_PROMPT]
    return digest_of(messages + fields)


def _end_of_last_user_message(history: list[Json]) -> int:
    end = len(history)
    while end and history[end - 1].get("role") not in _USER_ROLES:
        end -= 1
    return end


def _replies(history: list[Json]) -> list[range]:
    """The positions of each of the model's replies. On Responses, one reply is several items."""
    replies = []
    start = 0
    for is_reply, run in groupby(history, _is_from_model):
        end = start + len(list(run))
        if is_reply:
            replies.append(range(start, end))
        start = end
    return replies


def _trimmed(item: Json) -> list[Json]:
    """The item's essence without its last part, and without its last line, where that leaves anything."""
    essence = _essence(item)
    parts = essence.get("content")
    if not parts:
        return []
    contents = [parts[:-1]]
    if isinstance(parts[-1], str):
        without_last_line = parts[-1].rpartition("\n")[0].rstrip()
        contents.append([*parts[:-1], without_last_line])
    return [essence | {"content": content} for content in contents if any(content)]


def _essence(item: Json) -> Json:
    """The item without what clients write in one way on one turn, and in another way on the next."""
    kept = {key: value for key, value in item.items() if value and key not in _IGNORED_FIELDS}
    if "role" in kept:  # on Responses, a message may or may not say that it is one
        kept.pop("type", None)
    if "content" in kept:
        kept["content"] = _content(kept["content"])
    return kept


def _content(content: Any) -> list[Any]:
    """As a list of parts without thoughts, in which a text is a string however the client wrote it."""
    if not isinstance(content, list):
        return [content]
    parts = []
    for part in content:
        if not isinstance(part, dict):
            part = {"text": part}
        if part.get("type") not in _THOUGHT_TYPES:
            parts.append(part.get("text") or _essence(part))
    return parts
