"""Puts the guard's metrics on the proxy's own `/metrics`, summed over its workers."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest, values
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.routing import Match, Route
from starlette.types import Scope

from litellm_guards import workers
from litellm_guards.rules import Json
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.metrics import Metrics

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_OWN_PORT = "--prometheus_metrics_port"


def serve_metrics(app: FastAPI, config: Json) -> Metrics:
    # With its own Prometheus callback, LiteLLM shares the metrics and serves them itself.
    is_ours = not _has_prometheus_callback(config)
    folder = workers.shared_folder()
    if is_ours and folder and _SHARED_FOLDER not in os.environ:
        _share_between_workers(folder / "metrics")
    metrics = Metrics()

    def refresh() -> None:
        try:
            metrics.refresh()
        except Exception:
            logger.exception("guards: could not refresh the metrics")

    async def scrape() -> Response:
        refresh()
        return Response(await asyncio.to_thread(_render), media_type=CONTENT_TYPE_LATEST)

    if is_ours:
        app.add_api_route("/metrics", scrape, include_in_schema=False)
    else:
        app.router.routes.insert(0, _Lookout("/metrics/", refresh, include_in_schema=False))
    if _has_metrics_port():
        with suppress(RuntimeError):  # imported outside a proxy
            app.state.guards_metrics_refresher = asyncio.get_running_loop().create_task(_keep_fresh(refresh))
    return metrics


def _has_prometheus_callback(config: Json) -> bool:
    section = config.get("litellm_settings") or {}
    for name in ("callbacks", "success_callback"):
        callbacks = section.get(name) or ()
        if "prometheus" in callbacks:
            return True
    return False


def _has_metrics_port() -> bool:
    if os.environ.get("PROMETHEUS_METRICS_PORT"):
        return True
    return any(argument.startswith(_OWN_PORT) for argument in sys.argv)


class _Lookout(Route):
    """Calls its endpoint, and leaves the request to a later route. A running app takes no more middleware."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if super().matches(scope)[0] is Match.FULL:
            self.endpoint()
        return Match.NONE, {}


async def _keep_fresh(refresh: Callable[[], None]) -> None:
    """On a port of their own the metrics are served by another process, so no worker sees a scrape."""
    while True:
        await asyncio.sleep(5)
        refresh()


def _share_between_workers(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    os.environ[_SHARED_FOLDER] = str(folder)
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def _render() -> bytes:
    if _SHARED_FOLDER not in os.environ:
        return generate_latest(REGISTRY)
    of_all_workers = CollectorRegistry()
    MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(of_all_workers)
