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
from litellm_guards.rules import Json
from litellm_guards.rules.request.fingerprint import (
    DIGEST_BYTES,
    Fingerprint,
    digest_of,
    tool_name,
    tools_digest,
    tools_in,
)
from litellm_guards.rules.stream.events import Usage
from litellm_guards.runtime.deployments import kept_tools
from litellm_guards.store import Table, proxys_store
from litellm_guards.telemetry.record import CacheMiss

_MOST_ENTRIES = 32_768  # a turn takes a few
_LONGEST_ENTRY = 4096  # which is room for the order of about 1,000 tools
_LEAST_REREAD_TOKENS = 512
_LEAST_REREAD_SHARE = 1 / 5
_COMPACTED = 3 / 4  # a changed prompt that is shorter than this share of the last one is a compaction
_NOWHERE = bytes(DIGEST_BYTES)  # the replica of a turn that failed
_FIXED = struct.Struct("<" + f"{DIGEST_BYTES}s" * 6 + "3Qd")  # the fields of `Served`, but for the last


class Served(NamedTuple):
    """What is stored of one earlier request. The first six fields are digests, most of them from its `Fingerprint`."""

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
    """Those up to its last user message. After another such message, templates write the rest anew without thoughts."""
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
    """A part of a prompt that the server read again, though it had read it on the last turn."""

    cause: CacheMiss
    reread_tokens: int
    has_moved: bool
    """Whether another replica served the last turn."""


class Conversation:
    """Finds the earlier turns of a request's conversation, and stores this turn for the next one to find.

    Routing asks it for the replica that has the prompt cached, the planner for the tools, and the attempt for a cache
    miss. It sees only what the same key sent to the same model. Nothing is hashed until it is needed.
    """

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
        """The last request that had tools if this one has, and none if this one has none."""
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
        known_length = self.last.length if self.last else 0
        return known_length < self.fingerprint.last_reply.start

    def seconds_since_reply(self, arrived: float) -> float | None:
        """How long the client took to come back with this request. None where we didn't see its last turn."""
        if self.last is None or self.has_unknown_turns:
            return None
        return arrived - self.last.ended

    def home(self, deployment_ids: Iterable[str]) -> str | None:
        """The deployment that served the last turn, unless a try of this turn has failed since."""
        if self.last is None:
            return None
        if self._same and self._same.replica == _NOWHERE:
            return None
        for deployment_id in deployment_ids:
            if digest_of(deployment_id) == self.last.replica:
                return deployment_id
        return None

    def ordered_tools(self) -> list[Json] | None:
        """The request's tools in the conversation's order. None where they are in it, or are another set."""
        tools = tools_in(self._request)
        if len(tools) < 2:
            return None
        earlier = self.last or self._same
        if earlier is None or earlier.tool_names != self.fingerprint.tool_names:
            return None
        if not earlier.tool_order or earlier.tool_order == _order_of(tools):
            return None
        by_name = sorted(tools, key=tool_name)
        return [by_name[rank] for rank in array("I", earlier.tool_order)]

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
        """The cache miss that the server's own count shows, if any. `tools` are those that the server was sent.

        These are no miss: a first turn, a side request with its own system prompt, a compaction, and the steps that a
        template writes anew after a user's message.
        """
        tokens = usage.prompt or 0
        if usage.cached is None or tokens - usage.cached < _LEAST_REREAD_TOKENS:
            return None
        replica = digest_of(deployment_id)
        last = self._last_read_by(replica)
        if last is None:
            return None

        cause = self._first_difference(last, tools)
        is_compaction = cause is not CacheMiss.SERVER and tokens < _COMPACTED * last.tokens
        if is_compaction:
            return None

        read_before = min(last.tokens, tokens)
        should_be_cached = read_before
        if cause is CacheMiss.SERVER and self._has_user_message_since(last):
            should_be_cached = min(last.settled_tokens, tokens)
        if should_be_cached - usage.cached < max(_LEAST_REREAD_TOKENS, _LEAST_REREAD_SHARE * should_be_cached):
            return None
        return Miss(cause, read_before - usage.cached, has_moved=last.replica != replica)

    def remember(self, deployment_id: str | None, tools: list[Json], tokens: int = 0) -> None:
        """Store this turn. With no deployment it has failed, and its next try may go anywhere."""
        now = self.fingerprint
        served = Served(
            replica=digest_of(deployment_id) if deployment_id else _NOWHERE,
            tool_names=now.tool_names,
            tools=tools_digest(tools),
            system=now.system,
            history=now.history,
            thoughts=now.thoughts(now.length),
            length=now.length,
            tokens=tokens,
            settled_tokens=self._settled_tokens(tokens),
            ended=time.monotonic(),
            tool_order=_order_of(tools),
        )
        packed = served.pack()
        if len(packed) <= _LONGEST_ENTRY:
            _table().update({self._scoped(key): packed for key in now.own_keys()})

    def _settled_tokens(self, tokens: int) -> int:
        """All of this prompt if the user spoke after the last reply, and otherwise as many as on the last turn."""
        now = self.fingerprint
        if tokens and now.last_user_message > now.last_reply.start:
            return tokens
        if self.last and now.extends(self.last.history):
            return self.last.settled_tokens
        return 0

    def _last_read_by(self, replica: bytes) -> Served | None:
        """The request to compare this one with: an earlier try of it on this replica, or else the last turn."""
        if self._same and self._same.replica == replica and not self.fingerprint.is_first_turn:
            return self._same
        return self.last

    def _has_user_message_since(self, earlier: Served) -> bool:
        return self.fingerprint.last_user_message > earlier.length

    def _first_difference(self, last: Served, tools: list[Json]) -> CacheMiss:
        """Where this prompt first differs from the last one. If nowhere, the miss is the server's."""
        now = self.fingerprint
        if last.tools != tools_digest(tools):
            return CacheMiss.TOOLS
        if last.system != now.system:
            return CacheMiss.SYSTEM
        if not now.extends(last.history):
            return CacheMiss.HISTORY
        # Until the user speaks again, the thoughts of a tool loop are part of the prompt.
        if not self._has_user_message_since(last) and now.thoughts(last.length) != last.thoughts:
            return CacheMiss.HISTORY
        return CacheMiss.SERVER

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
    """The rank of each tool among the sorted names, packed."""
    indexes_by_name = sorted(range(len(tools)), key=lambda index: tool_name(tools[index]))
    ranks = [0] * len(tools)
    for rank, index in enumerate(indexes_by_name):
        ranks[index] = rank
    return array("I", ranks).tobytes()
