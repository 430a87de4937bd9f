"""Puts the guard's metrics on the proxy's own `/metrics`, summed over its workers."""

import hashlib
import multiprocessing
import os
import tempfile
from pathlib import Path

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest, values
from prometheus_client.multiprocess import MultiProcessCollector

from litellm_guards.core import Json
from litellm_guards.telemetry.metrics import Metrics

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def serve_metrics(app: FastAPI, config: Json) -> Metrics:
    section = config.get("litellm_settings") or {}
    # With its own Prometheus callback, LiteLLM does all of this itself.
    if not any("prometheus" in (section.get(key) or ()) for key in ("callbacks", "success_callback")):
        if int(os.environ.get("NUM_WORKERS") or 1) > 1 and _SHARED_FOLDER not in os.environ:
            _share_between_workers()
        app.add_api_route("/metrics", _scrape, include_in_schema=False)
    return Metrics()


def _share_between_workers() -> None:
    # Workers inherit this secret from their parent, so they agree on a name that no other proxy has.
    family = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    folder = Path(tempfile.gettempdir(), f"litellm-guards-metrics-{family}")
    folder.mkdir(mode=0o700, exist_ok=True)
    os.environ[_SHARED_FOLDER] = str(folder)
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def _scrape() -> Response:
    registry = REGISTRY
    if _SHARED_FOLDER in os.environ:
        MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
