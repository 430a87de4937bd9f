"""All that one worker knows of one deployment."""

from collections.abc import Callable
from functools import cached_property

from litellm_guards.core.window import Heal
from litellm_guards.deployments.mends import KnownMends
from litellm_guards.deployments.watcher import Watcher
from litellm_guards.prepare.memory import PromptMemory
from litellm_guards.servers import BY_PREFIX
from litellm_guards.servers.server import Server
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry


class Deployment:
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
        self.memory = PromptMemory()
        self.mends = KnownMends()
        self.ends_thoughts: bool | None = None
        """Whether its server ends a thought in place. None until a turn has shown it."""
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

    def correct_window(self, refused_above: int) -> None:
        if heal := self.watcher.window.correct(refused_above):
            self.telemetry.window_read(self.name, self.id, heal.new, heal)
            self._on_probe(self)

    def _probed(self, heal: Heal | None) -> None:
        watcher, window = self.watcher, self.watcher.window
        if watcher.is_down:
            window.doubt_correction()
        identity = (watcher.is_down, type(watcher.backend), watcher.served, window.listed)
        if identity != self._identity:
            self._identity, self.ends_thoughts = identity, None
            self.mends.forget()
        if heal:
            self.memory.forget()  # a relaunch may have changed the template or the model too
        if watcher.failure:
            self.telemetry.probe_failed(self.name)
        elif window.live:
            self.telemetry.window_read(self.name, self.id, window.clamp(window.live), heal)
        self._on_probe(self)
