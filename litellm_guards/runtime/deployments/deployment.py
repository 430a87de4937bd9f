"""All that one worker knows of one deployment."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from cachetools import LRUCache

from litellm_guards.rules.request.window import Heal, Window
from litellm_guards.runtime.deployments.lessons import Lessons
from litellm_guards.runtime.deployments.watcher import Watcher
from litellm_guards.servers import BY_PREFIX
from litellm_guards.servers.server import Server
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry, log

MOST_KEYS = 1000
"""How many keys' lessons a deployment keeps. The key that has been idle for longest has to learn again."""


class Deployment:
    """The registry keeps one for each model of the router. What its `watcher` probes holds for all keys.

    Whatever is learned from a request belongs in `lessons`, where it holds for that request's key alone.
    """

    def __init__(
        self,
        id: str,
        name: str,
        server: Server,
        settings: Settings,
        telemetry: Telemetry,
        *,
        opted_in: bool = True,
        configured_window: int | None = None,
        own_limit: int | None = None,
        on_probe: Callable[["Deployment"], None] = lambda _: None,
    ) -> None:
        self.id = id
        self.name = name
        self.server = server
        self.settings = settings
        self.telemetry = telemetry
        self.own_limit = own_limit
        """The `max_tokens` in its `litellm_params`."""
        self.watcher = Watcher(server, settings, configured_window, opted_in=opted_in, on_probe=self._probed)
        self._lessons: LRUCache[str | None, Lessons] = LRUCache(MOST_KEYS)
        self._identity: object = None
        self._on_probe = on_probe

    @cached_property
    def address(self) -> str | None:
        """Its `api_base` as it may be shown: without a user, a password or a query, which may hold a key."""
        url = self.server.api_base
        if not url.host:
            return None
        address = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        if self.server.prefix in BY_PREFIX:  # its `api_base` is written without the /v1 that we add
            return address.removesuffix("/v1")
        return address

    def lessons(self, owner: str | None) -> Lessons:
        """What the requests of one key have shown. `owner` is that key's digest."""
        if owner not in self._lessons:
            self._lessons[owner] = Lessons()
        return self._lessons[owner]

    def window_for(self, owner: str | None) -> Window:
        """The window as it was last read, or the smaller one that the server has named in refusing this key."""
        window = self.watcher.window
        lessons = self._lessons.get(owner)
        if lessons and lessons.window:
            return replace(window, live=lessons.window)
        return window

    def correct_window(self, owner: str | None, refused_above: int) -> None:
        """Take the window that a refusal names, where it is smaller than the listed one."""
        before = self.window_for(owner)
        if before.live is None or refused_above >= before.live:
            return
        self.lessons(owner).window = refused_above
        old = before.clamp(before.live)
        if refused_above < old:
            log.healed(self.name, Heal(old, refused_above, was_configured=False))

    def _probed(self, heal: Heal | None) -> None:
        watcher = self.watcher
        window = watcher.window
        # After a relaunch, the template, the model or the memory may be another.
        identity = (watcher.is_down, type(watcher.backend), watcher.served, window.live)
        if identity != self._identity:
            self._identity = identity
            self._lessons.clear()
        if watcher.failure:
            self.telemetry.probe_failed(self.name)
        elif window.live:
            self.telemetry.window_read(self.name, self.id, window.clamp(window.live), heal)
        self._on_probe(self)
