"""The limit in force: the least of the client's limit, the cap, and the room left in the window."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from litellm_guards.core.report import Cause

ESTIMATE_MARGIN = 1.2
STARVED_LIMIT = 16  # no tool call fits in this
STARVED_PROMPT = 2000  # below this, no window is small enough to explain such a limit


class Basis(Enum):
    COUNTED = auto()
    UPPER_BOUND = auto()
    ESTIMATED = auto()


@dataclass(frozen=True)
class Prompt:
    tokens: int
    basis: Basis


@dataclass(frozen=True)
class Limit:
    tokens: int
    cause: Cause
    sent: bool = True
    """False where the server might refuse it. The guard then enforces it on the stream."""


@dataclass(frozen=True)
class Overflow:
    needed: int
    window: int

    @property
    def message(self) -> str:
        """Worded to match what LiteLLM, pi and opencode each look for."""
        return (
            f"prompt is too long: {self.needed} tokens > {self.window} maximum. "
            f"This model's maximum context length is {self.window} tokens (context_length_exceeded)."
        )

    @classmethod
    def quoted_in(cls, text: str) -> "Overflow | None":
        found = re.search(r"prompt is too long: (\d{1,12}) tokens > (\d{1,12}) maximum", text)
        overflow = found and cls(int(found[1]), int(found[2]))
        return overflow if overflow and overflow.message in text.replace("\\'", "'") else None


@dataclass(frozen=True)
class Ask:
    """What the client and the operator want, before the window has its say."""

    client_limit: int | None
    cap: int
    min_room: int

    @property
    def wanted(self) -> Limit | None:
        if self.client_limit is not None and self.client_limit <= (self.cap or self.client_limit):
            return Limit(self.client_limit, Cause.CLIENT_LIMIT)
        return Limit(self.cap, Cause.OUTPUT_CAP) if self.cap else None

    @property
    def least_room(self) -> int:
        return max(1, min(self.min_room, self.wanted.tokens if self.wanted else self.min_room))

    def overflow(self, prompt: int, window: int) -> Overflow:
        needed = prompt if prompt > window else prompt + self.least_room
        return Overflow(max(needed, window + 1), window)


def fits_unseen(ask: Ask, bound: int, window: int) -> bool:
    """Whether an upper bound on the prompt already settles the limit, so that no count is needed."""
    return ask.wanted is not None and bound + max(ask.wanted.tokens, 1) <= window


def fit(ask: Ask, window: int | None, prompt: Prompt | None, margin: int = 0) -> Limit | Overflow | None:
    """`margin` is the few tokens of its window that a server won't let a request use."""
    wanted = ask.wanted
    if window is None or prompt is None or prompt.basis is Basis.ESTIMATED:
        if wanted is None:
            return None
        if ask.client_limit is None:
            return Limit(wanted.tokens, wanted.cause, sent=False)
        if window is None or prompt is None:
            return wanted
        room = max(window - round(prompt.tokens * ESTIMATE_MARGIN), ask.least_room)
    elif window - prompt.tokens < ask.least_room:
        return ask.overflow(prompt.tokens, window)
    else:
        room = max(window - prompt.tokens - margin, 1)
    return wanted if wanted and wanted.tokens <= room else Limit(room, Cause.CONTEXT_WINDOW)


def may_be_starved(limit: int | None, own_limit: int | None, *, streamed: bool, has_tools: bool) -> bool:
    """Whether this is a starved limit if its prompt is long. `own_limit` is the deployment's `max_tokens`."""
    if limit is None or limit > STARVED_LIMIT or (own_limit is not None and own_limit <= limit):
        return False
    return streamed and has_tools
