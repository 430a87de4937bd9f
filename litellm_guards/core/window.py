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

    @property
    def tokens(self) -> int | None:
        known = self.live or self.configured
        return None if known is None else self.clamp(known)

    @property
    def source(self) -> Literal["live", "configured", "unknown"]:
        return "live" if self.live else "configured" if self.configured else "unknown"

    def clamp(self, tokens: int) -> int:
        return min(tokens, self.cap or tokens)

    def age(self, now: float) -> float | None:
        return None if self.read_at is None else now - self.read_at

    def is_due(self, now: float, max_age: float) -> bool:
        return self.read_at is None or now - self.read_at >= max_age

    def confirm(self, live: int, now: float) -> Heal | None:
        old, was_configured = self.tokens, self.live is None
        self.live, self.read_at = live, now
        new = self.clamp(live)
        return None if old in (None, new) else Heal(old, new, was_configured)
