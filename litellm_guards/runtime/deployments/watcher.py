"""Keeps one deployment's window live, and knows what kind of server it has."""

import asyncio
import time
from collections.abc import Callable

from litellm_guards import servers
from litellm_guards.rules import Json
from litellm_guards.rules.request.window import Heal, Window
from litellm_guards.servers import Backend, scope
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings
from litellm_guards.telemetry.log import logger

GRACE_SECONDS = 0.25
"""Far longer than a healthy probe takes. All but the request that started a probe give up on it after this."""
_FIRST_REST_SECONDS = 5
_LONGEST_REST_SECONDS = 60


class Watcher:
    """Probes one deployment's server for its kind and its window. Each `Deployment` has one, and so has `doctor`.

    Requests call `read_if_due`, and all share the probe that is under way. If it fails, the last window stands. A
    server that hangs, or has no window to tell, is left to rest for 5 s, and twice as long each time, up to a minute.
    """

    def __init__(
        self,
        server: Server,
        settings: Settings,
        configured: int | None,
        *,
        opted_in: bool,
        on_probe: Callable[[Heal | None], None],
    ) -> None:
        self.window = Window(configured, settings.context_cap)
        self.guarded = opted_in or scope.is_presumed_local(server.prefix, server.model)
        self.why_left_out: str | None = None
        """Set once the server has shown itself to be one that we don't know, or a relay to a hosted provider."""
        self.failure: str | None = None
        """Why the last probe failed."""
        self.is_down = False
        """Whether that failure may pass by itself, as when the server is restarting."""
        self.is_loaded = False
        """Whether the last probe read a window. A model that has since been unloaded may come back with another."""
        self.served: set[str] = set()
        """The models in its last listing."""
        self._stays_guarded = opted_in
        self._server = server
        self._settings = settings
        self._on_probe = on_probe
        self._declared = servers.BY_PREFIX.get(server.prefix) or servers.BY_NAME.get(settings.backend)
        """The kind of server that the config names, by its prefix or by the setting `backend`."""
        self.backend: Backend = (self._declared or Backend)()
        self._rest_seconds = 0.0
        """The length of the latest rest. 0 once the server has answered again."""
        self._rest_until = 0.0
        self._probe: asyncio.Task[bool] | None = None
        self._probe_started = 0.0
        self._has_probed = False
        self._has_answered = False

    @property
    def may_be_guarded(self) -> bool:
        """Whether it is guarded, or its server has yet to answer the question that decides that."""
        is_decided = self._has_answered or self.why_left_out is not None
        return self.guarded or not is_decided

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._rest_until

    @property
    def hung(self) -> bool:
        """Whether the server is not answering in time, so that no other question is worth a wait."""
        is_late = self._probe is not None and time.monotonic() - self._probe_started >= GRACE_SECONDS
        return is_late or self._rest_seconds > 0

    async def read_if_due(self) -> bool:
        """Return whether the window needs no second look: its reading is fresh, or there is none to be had for now."""
        now = time.monotonic()
        starts_probe = self._probe is None
        if starts_probe:
            is_due = self.window.is_due(now, self._settings.window_max_age_seconds)
            if not is_due or self.resting or self.why_left_out:
                return True

        probe = self.start_reading()
        grace_left = self._probe_started + GRACE_SECONDS - now
        if not self._has_probed or (starts_probe and not self._rest_seconds):  # there is no last window to fall back on
            await asyncio.wait([probe])
        elif grace_left > 0:
            await asyncio.wait([probe], timeout=grace_left)
        return probe.done() and probe.result()

    async def read_now(self) -> None:
        if self._probe is not None:  # it may have read the window before the change that prompted this
            await asyncio.wait([self._probe])
        await asyncio.wait([self.start_reading()])

    def start_reading(self) -> asyncio.Task[bool]:
        """The probe is a task of its own, so that it is shared and outlives a client that leaves."""
        if self._probe is None:
            self._probe_started = time.monotonic()
            self._probe = asyncio.create_task(self._run_probe())
        return self._probe

    async def is_up(self, seconds: float) -> bool:
        """Ask for the list of models, which loads and wakes nothing.

        A reading of the window would not do: on llama-swap it keeps a model loaded, and takes a turn's place.
        """
        try:
            async with asyncio.timeout(seconds):
                models = await self._server.models()
                if models and not self.guarded:
                    await self._identify(models)
                    if self.why_left_out:
                        self._clear_failure()
                        self._on_probe(None)  # no probe will follow to tell of it
        except TimeoutError:
            return False
        except NoAnswer as failure:
            if failure.is_temporary:
                return False
        self._has_answered = True
        return True

    def _rest(self) -> None:
        """Stop asking for a while, twice as long each time, so that a hung server does not delay each request."""
        if self.resting:
            return
        doubled = 2 * self._rest_seconds
        self._rest_seconds = min(max(doubled, _FIRST_REST_SECONDS), _LONGEST_REST_SECONDS)
        self._rest_until = time.monotonic() + self._rest_seconds

    def _end_rest(self) -> None:
        self._rest_seconds = 0.0
        self._rest_until = 0.0

    def _clear_failure(self) -> None:
        self.failure = None
        self.is_down = False

    async def _run_probe(self) -> bool:
        """Return whether it read a window."""
        self._clear_failure()
        live = None
        try:
            async with asyncio.timeout(self._settings.probe_timeout_seconds):
                live = await self._read()
        except TimeoutError:
            self.failure = f"it did not answer in {self._settings.probe_timeout_seconds:g} s"
            self._rest()
        except NoAnswer as failure:
            self._note_failure(failure)
        except Exception:
            self.failure = "the guard could not read its reply"
            self._rest()
            logger.exception("guards: a window probe failed")
        finally:
            self._probe = None
            self._has_probed = True

        self.is_loaded = live is not None
        heal = self.window.confirm(live, self._probe_started) if live else None
        self._on_probe(heal)
        return self.is_loaded

    def _note_failure(self, failure: NoAnswer) -> None:
        self.failure = str(failure)
        self.is_down = failure.is_temporary
        if not failure.is_temporary:
            self._has_answered = True

        # Such a failure is quick, so asking again costs little. But an unknown server that refuses will go on refusing.
        is_known = type(self.backend) is not Backend
        if failure.is_temporary or is_known:
            self._end_rest()
        else:
            self._rest()

    async def _read(self) -> int | None:
        models = await self._list_models()
        if models:
            await self._identify(models)
        self._has_answered = True
        if not self.guarded or not self.backend.tells_window():
            self._rest()  # it has no window to tell, so there is no hurry to ask again
            return None
        live = await self.backend.window(self._server, models)
        self._end_rest()
        return live

    async def _identify(self, models: list[Json]) -> None:
        """Decide from the server's list of models whether to guard it, and as which kind."""
        recognised = None
        if not (self._stays_guarded and self._declared):
            recognised = await self._recognise(models)
        if not self._stays_guarded:
            self.why_left_out = await self._why_leave_out(recognised, models)
            self.guarded = self.why_left_out is None
            self._stays_guarded = self.guarded

        kind = self._declared or recognised or Backend
        if self.guarded and type(self.backend) is not kind:
            self.backend = kind()

    async def _why_leave_out(self, kind: type[Backend] | None, models: list[Json]) -> str | None:
        if kind is None:
            return scope.UNKNOWN
        if await kind.is_hosted(self._server, models):
            return scope.HOSTED
        return None

    async def _recognise(self, models: list[Json]) -> type[Backend] | None:
        """None where there is a doubt."""
        claimed = servers.BY_PREFIX.get(self._server.prefix)
        if claimed:  # other servers imitate its API, so the prefix alone shows nothing
            return claimed if claimed.lists(models) else None

        kind = servers.recognise(models)
        if kind is None or type(self.backend) is kind:
            return kind
        try:
            is_confirmed = await kind.is_at(self._server)
        except NoAnswer as failure:
            if failure.is_temporary:
                raise
            return None
        return kind if is_confirmed else None

    async def _list_models(self) -> list[Json]:
        try:
            models = await self._server.models()
        except NoAnswer as failure:
            if failure.is_temporary or not (self.guarded and self._declared):
                raise
            return []  # its kind was declared, and it may have another way to tell its window
        self.served = {str(entry.get("id")) for entry in models}  # a set, as Ollama's order changes
        return models
