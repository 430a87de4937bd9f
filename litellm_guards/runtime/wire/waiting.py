"""What the attempts of one request share while its client waits."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from math import inf

from litellm_guards.runtime.wire.errors import ClientLeft


class Waiting:
    """One for each request, however often LiteLLM retries it. The proxy's hooks fill it in, and the wire reads it."""

    def __init__(self) -> None:
        self.has_left = False
        self.found_down: Callable[[bool], None] = lambda is_loading: None
        """Told when the latest attempt finds its server down, and whether that is only loading."""
        self.has_alternative: Callable[[], Awaitable[bool]] = _no_alternative
        """Whether another deployment or a fallback would take the request, should the latest attempt fail."""
        self.completion_id: str | None = None
        """What the completion is to be called, where the client has been told before the server could name it."""
        self._loading_since = inf
        self._wait: asyncio.Timeout | None = None

    async def may_wait_for_load(self, most_seconds: float) -> bool:
        """Whether to wait on for a server that is loading. Retries share the seconds, and 0 is no limit."""
        now = time.monotonic()
        self._loading_since = min(self._loading_since, now)
        if most_seconds and now - self._loading_since >= most_seconds:
            return False
        return not await self.has_alternative()

    def leave(self) -> None:
        """LiteLLM notices a client that leaves only once it has a reply, and until then the server would work on."""
        self.has_left = True
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)

    @asynccontextmanager
    async def while_client_waits(self) -> AsyncIterator[None]:
        """Cancels the block, and raises `ClientLeft`, as soon as `leave` is called."""
        wait = asyncio.timeout(0 if self.has_left else None)
        self._wait = wait
        try:
            async with wait:
                yield
        except TimeoutError:
            if wait.expired():
                raise ClientLeft from None
            raise
        finally:
            self._wait = None


async def _no_alternative() -> bool:
    return False
