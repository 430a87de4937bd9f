"""What is known of a deployment's window. Any reading may be stale, so each is compared with the last."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Heal:
    """A reading that changed the window."""

    old: int
    new: int
    was_configured: bool
    """Whether the old one came from the config, and not from the server."""


@dataclass
class Window:
    """A deployment's context window, in tokens. Its watcher confirms it, and the planner fits each request to it."""

    configured: int | None = None
    """The config's `max_input_tokens`, which stands in until the server has been read."""
    cap: int = 0
    """The setting `context_cap`."""
    live: int | None = None
    """The server's last word."""
    read_at: float | None = None
    widest: int = 0
    """The largest that `live` has been."""

    @property
    def tokens(self) -> int | None:
        known = self.live or self.configured
        return None if known is None else self.clamp(known)

    @property
    def source(self) -> Literal["live", "configured", "unknown"]:
        if self.live:
            return "live"
        if self.configured:
            return "configured"
        return "unknown"

    def shrunk_from(self, tokens: int | None) -> int | None:
        """The window that the server once had, if it is narrower now and a request got only `tokens` of it."""
        widest = self.clamp(self.widest)
        if tokens and self.tokens and max(tokens, self.tokens) < widest:
            return widest
        return None

    def clamp(self, tokens: int) -> int:
        return min(tokens, self.cap or tokens)

    def age(self, now: float) -> float | None:
        return None if self.read_at is None else now - self.read_at

    def is_due(self, now: float, max_age: float) -> bool:
        return self.read_at is None or now - self.read_at >= max_age

    def confirm(self, live: int, now: float) -> Heal | None:
        """Take a reading. Return the change that it makes, if any."""
        self.read_at = now
        old = self.tokens
        was_configured = self.live is None
        self.live = live
        self.widest = max(self.widest, live)
        new = self.clamp(live)
        if old is None or old == new:
            return None
        return Heal(old, new, was_configured)
