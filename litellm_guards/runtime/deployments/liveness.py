"""Keeps the metric of which servers are up true while no turn comes. It does nothing where nobody scrapes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Hashable

from cachetools import TTLCache

from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.telemetry.metrics import Metrics

REST_SECONDS = 20
"""How long a server is left alone after it has answered. One that is down is asked at each scrape."""
PATIENCE_SECONDS = 10
"""No turn waits for the answer, so a busy server gets longer than `probe_timeout_seconds`."""


class Liveness:
    """Asks each server whether it is up, before a scrape. The registry has one, and tells it of each window probe."""

    def __init__(self, metrics: Metrics, deployments: Callable[[], list[Deployment]]) -> None:
        self._metrics = metrics
        self._deployments = deployments
        self._resting: TTLCache[str, bool] = TTLCache(10_000, REST_SECONDS, lambda: time.monotonic())
        self._checks: dict[Hashable, asyncio.Task[None]] = {}
        """Those under way, by `_server_of`."""
        metrics.before_each_scrape(self._refresh)

    def window_probed(self, deployment: Deployment) -> None:
        watcher = deployment.watcher
        if watcher.is_down or watcher.failure is None:  # any other failure doesn't show whether it is up
            self._report(deployment, is_up=not watcher.is_down)

    def _refresh(self) -> None:
        """The scrape waits for no server: the next one shows what they answered."""
        watched = [deployment for deployment in self._deployments() if deployment.watcher.may_be_guarded]
        self._metrics.keep_only([(deployment.name, deployment.id) for deployment in watched])

        by_server = defaultdict(list)
        for deployment in watched:
            if deployment.watcher.guarded:
                self._metrics.start_at_zero(deployment.name, deployment.settings.mode)
            by_server[_server_of(deployment)].append(deployment)

        for server, deployments in by_server.items():
            is_resting = all(deployment.id in self._resting for deployment in deployments)
            if server not in self._checks and not is_resting:
                self._checks[server] = asyncio.create_task(self._check(server, deployments))

    async def _check(self, server: Hashable, deployments: list[Deployment]) -> None:
        first = deployments[0]
        try:
            is_up = await first.watcher.is_up(max(PATIENCE_SECONDS, first.settings.probe_timeout_seconds))
        except Exception:
            is_up = True  # it answered, with something that can't be read; the window probe logs that
        finally:
            del self._checks[server]
        for deployment in deployments:
            self._report(deployment, is_up=is_up)
            if is_up:
                self._resting[deployment.id] = True

    def _report(self, deployment: Deployment, *, is_up: bool) -> None:
        if not is_up:
            self._resting.pop(deployment.id, None)
        if deployment.watcher.may_be_guarded:
            self._metrics.server_seen(deployment.name, deployment.id, is_up=is_up)


def _server_of(deployment: Deployment) -> Hashable:
    """The same for all deployments that one question can answer for."""
    # Whether a deployment is guarded depends on its model too, so until that is known it asks for itself.
    if not deployment.watcher.guarded:
        return deployment.id
    return deployment.server.api_base, *deployment.server.headers.items()
