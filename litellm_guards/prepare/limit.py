"""The limit in force: the least of the client's limit, the cap, and the room left in the window."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from litellm_guards.core.causes import Cause
from litellm_guards.core.traits import Traits

ESTIMATE_MARGIN = 1.2
STARVED_LIMIT = 16  # no tool call fits in this
NEAR_EMPTY_TOKENS = 8  # a `length` stop this short suggests that our window is stale
_AGENT_PROMPT = 1000  # tokens; no agent's prompt is shorter
_AGENT_MARGIN = 4608  # what an agent may keep free of its window, and the error of its estimate


class Basis(Enum):
    COUNTED = auto()
    UPPER_BOUND = auto()
    LOWER_BOUND = auto()
    ESTIMATED = auto()


@dataclass(frozen=True)
class Prompt:
    tokens: int
    basis: Basis

    def may_overflow(self, window: int) -> bool:
        """Whether it is only estimated, and too near the window's edge for an estimate to say that it fits."""
        return self.basis is Basis.ESTIMATED and self.tokens * ESTIMATE_MARGIN > window


@dataclass(frozen=True)
class Limit:
    tokens: int
    cause: Cause
    sent: bool = True
    """False where the server might refuse it, or where it would lift the server's own cap.
    The guard then enforces it on the stream.
    """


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
    left: Limit | None = None
    """What a turn's earlier generations have left of its limit."""

    @property
    def wanted(self) -> Limit | None:
        if self.left:
            return self.left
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


def fit(ask: Ask, window: int | None, prompt: Prompt | None, traits: Traits) -> Limit | Overflow | None:
    if window is None or prompt is None or prompt.basis is Basis.ESTIMATED:
        return _fit_uncounted(ask, window, prompt, traits)
    if window - prompt.tokens < ask.least_room:
        return ask.overflow(prompt.tokens, window)
    limit = _within(ask, max(window - prompt.tokens - traits.margin, 1))
    return replace(limit, sent=ask.client_limit is not None or not traits.limit_lifts_cap)


def _fit_uncounted(ask: Ask, window: int | None, estimate: Prompt | None, traits: Traits) -> Limit | None:
    """An estimate never refuses. It lowers a limit only where we might not understand the server's own refusal."""
    # With no window to fit it to, a limit of ours might make a server that truncates drop the prompt for it.
    is_needed = traits.needs_limit and (traits.is_known or window is not None or not traits.truncates)
    if ask.client_limit is None and not is_needed:
        # A server that we don't know may have a low default of its own.
        return ask.wanted and replace(ask.wanted, sent=not (traits.is_known or traits.truncates))
    if traits.is_known or window is None or estimate is None:
        return ask.wanted
    return _within(ask, max(window - round(estimate.tokens * ESTIMATE_MARGIN), ask.least_room))


def _within(ask: Ask, room: int) -> Limit:
    return ask.wanted if ask.wanted and ask.wanted.tokens <= room else Limit(room, Cause.CONTEXT_WINDOW)


def may_be_starved(limit: int | None, own_limit: int | None, *, streamed: bool, has_tools: bool) -> bool:
    """Whether this is a starved limit if the prompt explains it. `own_limit` is the deployment's `max_tokens`."""
    if limit is None or limit > STARVED_LIMIT or (own_limit is not None and own_limit <= limit):
        return False
    return streamed and has_tools


def explains_starving(prompt: int, window: int) -> bool:
    """Whether an agent may have taken its window for full: by one that is stale, or by a live one that is small."""
    return prompt > _AGENT_PROMPT or window - prompt < _AGENT_MARGIN
