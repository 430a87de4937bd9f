"""What is settled before a request is sent."""

from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.request.limit import Ask, Overflow
from litellm_guards.rules.request.shortening import LARGE_STEP, OLD_RESULTS
from litellm_guards.runtime.planning.conversation import Conversation
from litellm_guards.servers import Backend


@dataclass(frozen=True)
class Plan:
    """One generation, ready to send. The `Planner` makes it, and the sender sends its `outgoing`."""

    body: Json
    """The client's request, mended and fitted."""
    outgoing: Json
    """That request as it goes to the server."""
    is_driven: bool
    """Whether we write the client's reply. Otherwise it gets the server's own bytes, and we only listen."""
    backend: Backend
    ask: Ask
    bounds: Bounds
    window: int | None
    reading: object
    """What was known of the server when this was planned."""
    limit: int | None
    """The limit in force, or in observe mode the one that would be."""
    overflow: Overflow | None
    """Set where the prompt doesn't fit. In enforce mode the client then gets this error, and nothing is sent."""
    prompt_digest: bytes | None
    """What to remember the prompt's length by, once the server has told it."""
    is_from_memory: bool
    """Whether the prompt's length builds on the remembered count of an earlier turn."""
    lifted_from: int | None
    """The client's own limit, where that was starved and has been lifted."""
    repaired_messages: int
    mends: tuple[str, ...]
    owner: str | None
    """The digest of the key that sent it."""
    conversation: Conversation
    tools: list[Json]
    """The client's, in the order in which the server gets them."""

    @property
    def is_shortened(self) -> bool:
        return LARGE_STEP in self.mends or OLD_RESULTS in self.mends
