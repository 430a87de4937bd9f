"""What is remembered of a request's conversation: its replica, its order of tools and its last prompt.

That is digests and counts, and never a message's text. The tools themselves are in `kept_tools`.
"""

import struct
import time
from array import array
from collections.abc import Iterable
from functools import cache, cached_property
from hashlib import blake2b
from typing import NamedTuple

from litellm_guards import workers
from litellm_guards.core import Json
from litellm_guards.deployments import kept_tools
from litellm_guards.generate.usage import Usage
from litellm_guards.prepare.fingerprint import DIGEST_BYTES, Fingerprint, digest_of, tool_name, tools_digest, tools_in
from litellm_guards.store import Table, proxys_store
from litellm_guards.telemetry.record import CacheMiss

_MOST_ENTRIES = 32_768  # a turn takes a few
_LONGEST_ENTRY = 4096  # which is room for the order of about 1,000 tools
_LEAST_REREAD_TOKENS = 512
_LEAST_REREAD_SHARE = 1 / 5
_COMPACTED = 3 / 4  # a changed prompt that is shorter than this share of the last one is a compaction
_NOWHERE = bytes(DIGEST_BYTES)
_FIXED = struct.Struct("<" + f"{DIGEST_BYTES}s" * 6 + "3Qd")


class Served(NamedTuple):
    """One earlier request."""

    replica: bytes
    tool_names: bytes
    tools: bytes
    system: bytes
    history: bytes
    thoughts: bytes
    length: int
    tokens: int
    """Of its prompt. 0 where the server didn't say."""
    settled_tokens: int
    """Up to its last user message. Templates write what follows anew, with no thoughts, once there is another."""
    ended: float
    """By the monotonic clock, which all workers share."""
    tool_order: bytes
    """Where each tool that went up stands among the sorted names."""

    def pack(self) -> bytes:
        return _FIXED.pack(*self[:-1]) + self.tool_order

    @classmethod
    def unpack(cls, packed: bytes) -> "Served":
        return cls._make((*_FIXED.unpack_from(packed), packed[_FIXED.size :]))


class Miss(NamedTuple):
    cause: CacheMiss
    reread_tokens: int
    has_moved: bool
    """Whether another replica served the last turn."""


class Conversation:
    """As one request shows it. Nothing is hashed until it is needed."""

    def __init__(self, request: Json, owner: str | None, model: str) -> None:
        self._request = request
        self._owner = owner
        self._scope = digest_of([owner, model])

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self._request)

    @cached_property
    def last(self) -> Served | None:
        """The conversation's last request, which may have had tools though this one has none."""
        return self._last_with_tools or self._last_alike

    @cached_property
    def _last_alike(self) -> Served | None:
        return self._find(self.fingerprint.keys_of_last())

    @cached_property
    def _last_with_tools(self) -> Served | None:
        """Where this request has no tools, and carries on from one that had some with nothing else changed."""
        if tools_in(self._request):
            return None
        earlier = self._find(self.fingerprint.keys_of_last_with_tools())
        if earlier is None or earlier.system != self.fingerprint.system:
            return None
        # Another conversation, which never had tools, may have gone the same way so far.
        if self._last_alike and self._last_alike.length >= earlier.length:
            return None
        return earlier

    @cached_property
    def _same(self) -> Served | None:
        """An earlier try of this very turn, or another conversation that has gone the same way so far."""
        return self._find(self.fingerprint.keys_of_same())

    @property
    def has_unknown_turns(self) -> bool:
        """Whether the history has a reply that is newer than the one to `last`."""
        return (self.last.length if self.last else 0) < self.fingerprint.last_reply.start

    def seconds_since_reply(self, arrived: float) -> float | None:
        """How long the client took to come back with this request. None where we didn't see its last turn."""
        if self.last is None or self.has_unknown_turns:
            return None
        return arrived - self.last.ended

    def home(self, deployment_ids: Iterable[str]) -> str | None:
        """The one that served the last turn, unless this turn has failed since."""
        if self.last is None or (self._same and self._same.replica == _NOWHERE):
            return None
        return next((one for one in deployment_ids if digest_of(one) == self.last.replica), None)

    def ordered_tools(self) -> list[Json] | None:
        """The request's tools in the conversation's order. None where they are in it, or are another set."""
        tools = tools_in(self._request)
        earlier = (self.last or self._same) if len(tools) > 1 else None
        if earlier is None or earlier.tool_names != self.fingerprint.tool_names:
            return None
        if not earlier.tool_order or earlier.tool_order == _order_of(tools):
            return None
        by_name = sorted(tools, key=tool_name)
        return [by_name[at] for at in array("I", earlier.tool_order)]

    def dropped_tools(self, deployment_id: str) -> list[Json] | None:
        """The tools that this request leaves out, if they are in the prompt that this deployment last read."""
        earlier = self._last_with_tools
        if earlier is None or earlier.replica != digest_of(deployment_id):
            return None
        return kept_tools.find(self._owner, earlier.tools)

    def keep_tools(self, tools: list[Json]) -> None:
        """For `dropped_tools` on a later turn. `tools` are those that the server was sent."""
        if tools:
            kept_tools.keep(self._owner, tools_digest(tools), tools)

    def miss(self, deployment_id: str, tools: list[Json], usage: Usage) -> Miss | None:
        """By the server's own count. `tools` are those that it was sent."""
        if usage.cached is None or (usage.prompt or 0) - usage.cached < _LEAST_REREAD_TOKENS:
            return None
        replica, now, tokens = digest_of(deployment_id), self.fingerprint, usage.prompt or 0
        last = self._same if self._same and self._same.replica == replica and not now.is_first_turn else self.last
        if last is None:
            return None
        cause, expected = self._first_difference(last, tools), min(last.tokens, tokens)
        reread = expected - usage.cached
        if cause is not CacheMiss.SERVER and tokens < _COMPACTED * last.tokens:
            return None
        if cause is CacheMiss.SERVER and now.last_user_message > last.length:
            expected = min(last.settled_tokens, tokens)
        if expected - usage.cached < max(_LEAST_REREAD_TOKENS, _LEAST_REREAD_SHARE * expected):
            return None
        return Miss(cause, reread, has_moved=last.replica != replica)

    def remember(self, deployment_id: str | None, tools: list[Json], tokens: int = 0) -> None:
        """With no deployment, the turn has failed, and its next try may go anywhere."""
        now, last = self.fingerprint, self.last
        settled = tokens if now.last_user_message > now.last_reply.start else 0
        if last and not settled and now.extends(last.history):
            settled = last.settled_tokens
        replica = digest_of(deployment_id) if deployment_id else _NOWHERE
        digests = replica, now.tool_names, tools_digest(tools), now.system, now.history, now.thoughts(now.length)
        packed = Served(*digests, now.length, tokens, settled, time.monotonic(), _order_of(tools)).pack()
        if len(packed) <= _LONGEST_ENTRY:
            _table().update({self._scoped(key): packed for key in now.own_keys()})

    def _first_difference(self, last: Served, tools: list[Json]) -> CacheMiss:
        if last.tools != tools_digest(tools):
            return CacheMiss.TOOLS
        if last.system != self.fingerprint.system:
            return CacheMiss.SYSTEM
        now = self.fingerprint
        has_its_thoughts = now.last_user_message > last.length or now.thoughts(last.length) == last.thoughts
        return CacheMiss.SERVER if has_its_thoughts and now.extends(last.history) else CacheMiss.HISTORY

    def _find(self, keys: Iterable[bytes]) -> Served | None:
        for key in keys:
            packed = _table().get(self._scoped(key))
            if packed:
                return Served.unpack(packed)
        return None

    def _scoped(self, key: bytes) -> bytes:
        """With the proxy's secret in it, a digest that is left on disk can't confirm a guess at a prompt."""
        return blake2b(self._scope + key, key=workers.secret(), digest_size=DIGEST_BYTES).digest()


@cache
def _table() -> Table:
    return proxys_store().table("conversations", _MOST_ENTRIES)


def _order_of(tools: list[Json]) -> bytes:
    by_name = sorted(range(len(tools)), key=lambda at: tool_name(tools[at]))
    return array("I", sorted(range(len(tools)), key=by_name.__getitem__)).tobytes()
