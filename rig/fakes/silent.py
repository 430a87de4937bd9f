"""A server that stays silent until its client has had a heartbeat, so that no test has to guess how long that takes."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from rig.fakes.engines import FakeLlama
from rig.fakes.generic import Json, Script
from rig.fakes.host import CHAT, Handler, until
from rig.fakes.script import Step, Until
from rig.proxy import Proxy


@dataclass(frozen=True)
class Silence:
    """A step of a `SilentLlama`'s script. It lasts until the client has been sent this many more heartbeats."""

    heartbeats: int = 1


class SilentLlama(FakeLlama):
    """Serve it under its `name`, to one client at a time: the proxy's spy counts heartbeats by model."""

    def __init__(
        self, proxy: Proxy, script: Script, *, is_queued: bool = False, name: str | None = None, **server: Any
    ) -> None:
        """One that `is_queued` holds back its headers too for a heartbeat, as llama.cpp does in a queue."""
        self.name = name or f"silent-{secrets.token_hex(4)}"
        self.after_queue: Handler = self.handle
        self._proxy = proxy
        self._script = script
        super().__init__(self._steps, **server)
        if is_queued:
            self.overrides[CHAT] = self._wait_in_queue
        proxy.http.post("/spy/heartbeats").raise_for_status()

    def _steps(self, body: Json) -> Iterator[Step]:
        steps = self._script(body) if callable(self._script) else self._script
        for step in steps:
            yield self._until_heartbeats(step.heartbeats) if isinstance(step, Silence) else step

    async def _wait_in_queue(self, request: web.Request) -> web.StreamResponse:
        await until(self._until_heartbeats(1).condition)
        return await self.after_queue(request)

    def _until_heartbeats(self, more: int) -> Until:
        counts = []

        def have_come() -> bool:
            counts.append(self._proxy.http.get("/spy/heartbeats", params={"model": self.name}).json())
            return counts[-1] - counts[0] >= more

        return Until(have_come)
