"""The limit in force: the least of the client's limit, the cap, and the room left in the window."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.traits import Traits

ESTIMATE_MARGIN = 1.2
STARVED_LIMIT = 16  # no tool call fits in this
NEAR_EMPTY_TOKENS = 8  # a `length` stop this short suggests that our window is stale
_AGENT_PROMPT = 1000  # tokens; no agent's prompt is shorter
_AGENT_MARGIN = 4608  # what an agent may keep free of its window, and the error of its estimate


class Basis(Enum):
    """Where a prompt's length comes from."""

    COUNTED = auto()
    UPPER_BOUND = auto()
    LOWER_BOUND = auto()
    ESTIMATED = auto()


@dataclass(frozen=True)
class Prompt:
    """A prompt's length, as far as it is known."""

    tokens: int
    basis: Basis

    def may_overflow(self, window: int) -> bool:
        """Whether it is only estimated, and too near the window's edge for an estimate to say that it fits."""
        return self.basis is Basis.ESTIMATED and self.tokens * ESTIMATE_MARGIN > window


@dataclass(frozen=True)
class Limit:
    """The most tokens that a generation may have, and the cause to report if it reaches them."""

    tokens: int
    cause: Cause
    sent: bool = True
    """False where the server might refuse it, or where it would lift the server's own cap.
    The guard then enforces it on the stream.
    """


@dataclass(frozen=True)
class Overflow:
    """A prompt that leaves too little room in the window. The client gets its `message` as an error."""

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
        """The overflow whose whole `message` is in this text, as after LiteLLM has wrapped it."""
        found = re.search(r"prompt is too long: (\d{1,12}) tokens > (\d{1,12}) maximum", text)
        if found is None:
            return None
        overflow = cls(int(found[1]), int(found[2]))
        if overflow.message not in text.replace("\\'", "'"):
            return None
        return overflow


@dataclass(frozen=True)
class Ask:
    """What the client and the operator want, before the window has its say."""

    client_limit: int | None
    cap: int
    """The setting `max_output_tokens`. 0 is none."""
    min_room: int
    """The setting `min_output_tokens`. A prompt that leaves less of the window overflows."""
    left: Limit | None = None
    """What a turn's earlier generations have left of its limit."""

    @property
    def wanted(self) -> Limit | None:
        """The lower of the client's limit and the cap."""
        if self.left:
            return self.left
        if self.cap and (self.client_limit is None or self.cap < self.client_limit):
            return Limit(self.cap, Cause.OUTPUT_CAP)
        if self.client_limit is not None:
            return Limit(self.client_limit, Cause.CLIENT_LIMIT)
        return None

    @property
    def least_room(self) -> int:
        """The tokens that the prompt must leave free. A request that wants only a few needs only those."""
        room = self.min_room
        if self.wanted:
            room = min(room, self.wanted.tokens)
        return max(room, 1)

    def overflow(self, prompt: int, window: int) -> Overflow:
        needed = prompt
        if prompt <= window:  # the prompt itself fits, and the reply doesn't
            needed += self.least_room
        return Overflow(max(needed, window + 1), window)


def fits_unseen(ask: Ask, bound: int, window: int) -> bool:
    """Whether an upper bound on the prompt already settles the limit, so that no count is needed."""
    return ask.wanted is not None and bound + max(ask.wanted.tokens, 1) <= window


def fit(ask: Ask, window: int | None, prompt: Prompt | None, traits: Traits) -> Limit | Overflow | None:
    """The limit for this prompt in this window, or its overflow. None where nothing limits the generation."""
    if window is None or prompt is None or prompt.basis is Basis.ESTIMATED:
        return _fit_uncounted(ask, window, prompt, traits)

    room = window - prompt.tokens
    if room < ask.least_room:
        return ask.overflow(prompt.tokens, window)
    limit = _within(ask, max(room - traits.margin, 1))
    # On llama.cpp, any limit in a request overrides the server's own `-n`. So ours is enforced on the stream.
    if ask.client_limit is None and traits.limit_lifts_cap:
        return replace(limit, sent=False)
    return replace(limit, sent=True)


def _fit_uncounted(ask: Ask, window: int | None, estimate: Prompt | None, traits: Traits) -> Limit | None:
    """An estimate never refuses a request. It lowers a limit only where we might not understand a refusal."""
    wanted = ask.wanted
    if ask.client_limit is None and not _needs_our_limit(window, traits):
        if wanted is None:
            return None
        # The cap goes only to a server that we don't know, which may have a low default of its own.
        return replace(wanted, sent=not traits.is_known and not traits.truncates)

    if traits.is_known or window is None or estimate is None:
        return wanted
    room = window - round(estimate.tokens * ESTIMATE_MARGIN)
    return _within(ask, max(room, ask.least_room))


def _needs_our_limit(window: int | None, traits: Traits) -> bool:
    # With no window to fit it to, a limit might make an unknown server that truncates drop the prompt to make room.
    if window is None and traits.truncates and not traits.is_known:
        return False
    return traits.needs_limit


def _within(ask: Ask, room: int) -> Limit:
    if ask.wanted and ask.wanted.tokens <= room:
        return ask.wanted
    return Limit(room, Cause.CONTEXT_WINDOW)


def may_be_starved(limit: int | None, own_limit: int | None, *, streamed: bool, has_tools: bool) -> bool:
    """Whether the client's limit may be all that an agent thinks is left of its window.

    It is taken to be if `explains_starving` says so too. `own_limit` is the deployment's `max_tokens`.
    """
    if limit is None or limit > STARVED_LIMIT:
        return False
    if own_limit is not None and own_limit <= limit:  # the operator means it
        return False
    return streamed and has_tools


def explains_starving(prompt: int, window: int) -> bool:
    """Whether an agent may have taken its window for full.

    A prompt of an agent's size can fill a stale window that we never see. A shorter one can fill only a tiny window.
    """
    return prompt > _AGENT_PROMPT or window - prompt < _AGENT_MARGIN
