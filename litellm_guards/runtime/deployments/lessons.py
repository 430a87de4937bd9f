"""What one key's requests have shown about one deployment."""

import time
from math import inf

from cachetools import FIFOCache, TTLCache

from litellm_guards.rules.request.memory import PromptMemory
from litellm_guards.rules.request.mends import Mend
from litellm_guards.servers.quirks import Quirks

MOST_MENDS = 64
_MEDIA_SECONDS = 60
"""How long the mend `media` is remembered. It hides images, and no probe shows that a server has gained vision."""


class KnownMends:
    """The mends that a server has shown that it needs."""

    def __init__(self) -> None:
        self._expiries: FIFOCache[Mend, float] = FIFOCache(MOST_MENDS)

    def in_order(self) -> list[Mend]:
        """As they were learned, since one may prepare for the next."""
        now = time.monotonic()
        return [mend for mend, expiry in self._expiries.items() if now < expiry]

    def learn(self, mend: Mend) -> None:
        if mend.name == "media":
            self._expiries[mend] = time.monotonic() + _MEDIA_SECONDS
        elif mend not in self._expiries:
            self._expiries[mend] = inf


class Lessons:
    """All that is learned from requests, as opposed to the guard's own probes.

    A server's answer to a request depends on that request, and may quote it. So whoever writes a request can teach
    the guard something false, and a lesson holds only for the key that taught it. `Deployment.lessons` keeps one of
    these for each key, until the server changes.
    """

    def __init__(self) -> None:
        self.mends = KnownMends()
        self.logged_mends: FIFOCache[Mend, bool] = FIFOCache(MOST_MENDS)
        self.unwanted_fields: set[str] = set()
        """The fields that the guard adds to a request, and that the server refuses."""
        self.window: int | None = None
        """The window that a refusal named, where that is smaller than the one that the server lists."""
        self.ends_thoughts: bool | None = None
        """Whether the server ends a thought in place. None until a turn has shown it."""
        self.opens_thought: TTLCache[str, bool] = TTLCache(64, ttl=60)
        """Whether the template opens a thought, for each way that a request can end."""
        self.prompts = PromptMemory()
        self.quirks = Quirks()
