"""Digests of a request, by which the next turn of its conversation finds it. No client has to send a session id.

A turn repeats the last one's history and adds to it. This reads the shapes of all three APIs.
"""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import groupby, takewhile
from typing import Any

import orjson

from litellm_guards.core import Json

DIGEST_BYTES = 12
_INSTRUCTIONS = ("system", "developer")
_QUERIES = ("user", *_INSTRUCTIONS)  # a late instruction may be mended into a user's message
# Templates write the last three into the system prompt.
_IN_THE_SYSTEM_PROMPT = ("system", "instructions", "chat_template_kwargs", "reasoning_effort", "reasoning")
# Clients move their cache marks from turn to turn, and leave out old thoughts.
_IGNORED = {"cache_control", "reasoning_content", "reasoning", "thinking_blocks", "provider_specific_fields"}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_FURTHEST_BACK = 32  # places in a history where an earlier request may have ended


def digest(*parts: bytes) -> bytes:
    return blake2b(b"".join(parts), digest_size=DIGEST_BYTES).digest()


def digest_of(value: Any) -> bytes:
    try:
        return digest(orjson.dumps(value))
    except TypeError:  # a lone surrogate, or a huge number
        return digest(ascii(value).encode())


def tools_in(request: Json) -> list[Json]:
    tools = request.get("tools")
    return tools if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools) else []


def tool_name(tool: Json) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name") or tool.get("type"))


def tools_digest(tools: list[Json]) -> bytes:
    return digest_of(list(map(_essence, tools)))


class Fingerprint:
    def __init__(self, request: Json) -> None:
        items = _items(request)
        leading = list(takewhile(lambda item: item.get("role") in _INSTRUCTIONS, items))
        history = [item for item in items[len(leading) :] if item.get("type") not in _THOUGHTS]
        names = sorted(map(tool_name, tools_in(request)))
        self.tool_names = digest_of(names)
        self.system = digest_of([*map(_essence, leading), *(_content(request.get(k)) for k in _IN_THE_SYSTEM_PROMPT)])
        self._has_tools = b"1" if names else b"0"
        self._last_item = history[-1] if history else {}
        self._has_thought = bytes(bool(item.get("reasoning_content") or item.get("reasoning")) for item in history)
        self._items = [digest_of(_essence(item)) for item in history]
        self._prefixes = [digest()]
        for item in self._items:
            self._prefixes.append(digest(self._prefixes[-1], item))
        self._replies = _replies(history)
        self.last_reply = self._replies[-1] if self._replies else range(0)
        from_user = (at for at in range(len(history), 0, -1) if history[at - 1].get("role") in _QUERIES)
        self.last_user_message = next(from_user, 0)
        """How many items there are up to and with it."""
        self.length = len(history)

    @property
    def history(self) -> bytes:
        return self._prefixes[-1]

    @property
    def is_first_turn(self) -> bool:
        return not self._replies

    def extends(self, history: bytes) -> bool:
        return history in self._prefixes

    def thoughts(self, end: int) -> bytes:
        """Which steps since the last user message come with their thought. Templates drop the earlier ones."""
        return digest(self._has_thought[self.last_user_message : end])

    def own_keys(self) -> list[bytes]:
        """To file this request under."""
        return [*self.keys_of_same(), *(self._edited_keys(self.length, self._replies) or self._trimmed_keys())]

    def keys_of_same(self) -> list[bytes]:
        """To find an earlier request with this very history."""
        return self._whole_keys(self.length)

    def keys_of_last(self) -> Iterator[bytes]:
        """To find the conversation's last request, best first. That most likely ended where the last reply begins."""
        last_reply = self.last_reply
        # A user may send a second message before any reply, and a client may begin the reply for the model.
        for end in range(self.length - 1, max(last_reply.start, self.length - _FURTHEST_BACK), -1):
            yield from self._whole_keys(end)
        if last_reply.start:
            yield from self._whole_keys(last_reply.start)
            yield from self._edited_keys(last_reply.start, self._replies[:-1])
            yield b"trimmed" + self._prefixes[last_reply.start] + self._has_tools
        for reply in self._replies[-2:-_FURTHEST_BACK:-1]:
            yield from self._whole_keys(reply.start)

    def keys_of_last_with_tools(self) -> Iterator[bytes]:
        """For a request that has no tools: to find a request that had some, and that the last reply answered."""
        if self.is_first_turn:
            return
        for end in range(self.last_reply.start, self.length)[:_FURTHEST_BACK]:
            yield b"history" + self._prefixes[end] + b"1"

    def _whole_keys(self, end: int) -> list[bytes]:
        """The second outlasts a change of the system prompt or the tools. A side request has no tools, or others."""
        prefix = self._prefixes[end]
        return [b"all" + prefix + self.tool_names + self.system, b"history" + prefix + self._has_tools] if end else []

    def _edited_keys(self, end: int, replies: list[range]) -> list[bytes]:
        """One outlasts an edit after the last reply, one an edit before it, and one both."""
        if not replies:
            return []
        reply = replies[-1]
        last_step = digest(*self._items[reply.start : end], self.tool_names, self.system)
        ends = digest(self._items[0], *self._items[reply.start : reply.stop], self.tool_names, self.system)
        return [b"start" + self._prefixes[reply.stop] + self._has_tools, b"end" + last_step, b"ends" + ends]

    def _trimmed_keys(self) -> list[bytes]:
        """A first turn without its last message, part or line, where a client puts what it won't keep, as the time."""
        if not self.length:
            return []
        before, item = self._prefixes[-2], _essence(self._last_item)
        *parts, last = item.get("content") or [None]
        contents = [parts, *([[*parts, last.rpartition("\n")[0].rstrip()]] if isinstance(last, str) else [])]
        prefixes = [digest(before, digest_of(item | {"content": content})) for content in contents if any(content)]
        return [b"trimmed" + prefix + self._has_tools for prefix in prefixes + [before] * (self.length > 1)]


def _items(request: Json) -> list[Json]:
    items = request.get("messages") or request.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _replies(history: list[Json]) -> list[range]:
    """Where the model spoke. On Responses, one reply is several items."""
    replies, start = [], 0
    for is_reply, run in groupby(history, _is_from_model):
        end = start + len(list(run))
        replies += [range(start, end)] * is_reply
        start = end
    return replies


def _is_from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or str(item.get("type")).endswith("_call")


def _essence(item: Json) -> Json:
    """Without what clients write in one way on one turn, and in another on the next."""
    kept = {key: value for key, value in item.items() if value and key not in _IGNORED}
    if "role" in kept:
        kept.pop("type", None)
    return kept | {"content": _content(kept["content"])} if "content" in kept else kept


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return [content]
    parts = (part if isinstance(part, dict) else {"text": part} for part in content)
    return [part.get("text") or _essence(part) for part in parts if part.get("type") not in _THOUGHTS]
