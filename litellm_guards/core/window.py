"""What is known of a deployment's window. Any reading may be stale, so each is compared with the last."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Heal:
    old: int
    new: int
    was_configured: bool


@dataclass
class Window:
    configured: int | None = None
    cap: int = 0
    live: int | None = None
    read_at: float | None = None
    widest: int = 0
    """The largest that `live` has been."""

    @property
    def tokens(self) -> int | None:
        known = self.live or self.configured
        return None if known is None else self.clamp(known)

    @property
    def source(self) -> Literal["live", "configured", "unknown"]:
        return "live" if self.live else "configured" if self.configured else "unknown"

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
        return None if old in (None, new) else Heal(old, new, was_configured)
