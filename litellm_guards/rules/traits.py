"""How a kind of server behaves, where that changes a rule. The defaults are what is safe on one that we don't know."""

from dataclasses import dataclass
from enum import Enum, auto


class InPlace(Enum):
    """How a server's newer releases end a thought with no second request."""

    ON_DEMAND = auto()
    """Whenever it is told to, while the turn runs."""
    AT_BUDGET = auto()
    """At a budget that came with the request."""


@dataclass(frozen=True)
class Traits:
    is_known: bool = False
    """Whether we can read its overflow error, so that no limit has to be lowered on an estimate."""
    can_count: bool = False
    can_render: bool = False
    """Whether it can show how a request's prompt ends."""
    can_carry_on: bool = False
    ends_thoughts: InPlace | None = None
    margin: int = 0
    """Tokens of the window that a request should leave unused."""
    limit_lifts_cap: bool = False
    """Whether any limit in a request overrides a cap of the server's own, which we can't see."""
    needs_limit: bool = False
    """Whether it takes any limit, and should always get one, as its stream can't be relied on to enforce it."""
    truncates: bool = False
    """Whether it may drop part of a prompt that is too long, and answer as if it had read it all."""
    buffers_calls: bool = True
    """Whether it may be silent while the model writes a call."""
    fails_on_bad_calls: bool = False
    """Whether it answers a call that it can't parse with a 500, in words that differ from model to model."""
    holds_to_schema: bool = False
    """Whether its grammar can hold an answer to a JSON schema, in a request that has tools."""
    frees_slot_late: bool = False
    """Whether a closed turn keeps its KV cache to itself for a token or two."""
    echoes_prefill: bool = False
    """Whether a whole reply starts with what the prompt had of it, such as `<think>`, which a stream lacks."""
    keeps_alive: bool = True
    """False where a connection can't be used again after a chat request, whatever the reply's headers say."""
    empty_content: str | None = None
    """The `content` of a whole reply that has none."""
