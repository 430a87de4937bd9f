"""A real LiteLLM proxy."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx
import yaml

from rig import ROOT, turns
from rig.process import Service

CALLBACK = "litellm_guards.proxy.guards"
SPY = "rig.spy.spy"
MASTER_KEY = "sk-rig-only-on-loopback"


def deployment(
    name: str, api_base: str, prefix: str = "hosted_vllm", params: Mapping[str, Any] | None = None, **model_info: Any
) -> dict[str, Any]:
    litellm_params = {"model": f"{prefix}/model", "api_base": api_base, "api_key": "none", **(params or {})}
    return {"model_name": name, "litellm_params": litellm_params, "model_info": model_info}


def config(*deployments: Mapping[str, Any], guarded: bool = True, spy: bool = False, **sections: Any) -> dict[str, Any]:
    callbacks = []
    if guarded:
        callbacks.append(CALLBACK)
    if spy:
        callbacks.append(SPY)
    defaults: dict[str, dict[str, Any]] = {
        "litellm_settings": {"callbacks": callbacks},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    if spy:  # or LiteLLM asks each server for its models every five minutes, in the midst of whichever test is running
        defaults["general_settings"] = {"disable_model_info_refresh": True}
    merged = {name: {**section, **sections.pop(name, {})} for name, section in defaults.items()}
    return {"model_list": list(deployments), **merged, **sections}


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, less whatever would tune the guard behind a test's back."""
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("GUARDS_")},
        "LITELLM_MASTER_KEY": MASTER_KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # or each start downloads a price list
        "LITELLM_MODE": "PRODUCTION",  # or LiteLLM loads any .env above its own folder
        "TIMEOUT_WORKER_HEALTHCHECK": "240",  # or uvicorn kills a worker that is slow to import LiteLLM
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",  # so that a crash leaves its traceback in the log
        "PYTHONPATH": str(ROOT),
        **(extra or {}),
    }


class Proxy(Service):
    """A proxy on a free port of loopback. `start` it with a `config`, and `ask` it for a turn."""

    health_path = "/health/liveliness"

    def __init__(self, port: int | None = None, python: str | Path = sys.executable) -> None:
        super().__init__(port)
        self.api_base = f"{self.url}/v1"
        self._program = Path(python).with_name("litellm")
        self.http = httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {MASTER_KEY}"},
            timeout=180,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=128, keepalive_expiry=2),
            trust_env=False,
        )

    def ask(self, *what: Any, **how: Any) -> turns.Reply:
        return turns.ask(self.http, *what, **how)

    def client_with_key(self, **fields: Any) -> httpx.Client:
        """Make a virtual key with these fields of LiteLLM's. The proxy needs `rig.spy.limited_keys` for that."""
        key = self.http.post("/spy/keys", json=fields).json()
        headers = {"authorization": f"Bearer {key}"}
        # Loading certificates is slow, and there is no TLS here.
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)

    def add(self, entry: Mapping[str, Any]) -> str:
        """Add a model to a proxy that has the spy, and return its name."""
        self.http.post("/spy/models", json=entry).raise_for_status()
        return str(entry["model_name"])

    def remove(self, model: str) -> None:
        self.http.delete("/spy/models", params={"model": model}).raise_for_status()

    def without_long_pauses(self) -> Self:
        """Collecting all of LiteLLM's heap stops a proxy for up to a second, longer than some tests' deadlines."""
        self.http.post("/spy/freeze").raise_for_status()
        return self

    @contextmanager
    def short_heartbeat_timers(self) -> Iterator[None]:
        """A heartbeat then comes after a second of silence."""
        short = {"proxy.keepalive.LONGEST_SILENCE_SECONDS": 1, "runtime.wire.heartbeats.PINGS_SECONDS": 0.5}
        before = {name: self._set_timer(name, seconds) for name, seconds in short.items()}
        yield
        for name, seconds in before.items():
            self._set_timer(name, seconds)

    def _set_timer(self, name: str, seconds: float) -> float:
        return float(self.http.post("/spy/timer", params={"name": name, "seconds": seconds}).json())

    def successes(self, model: str) -> list[dict[str, Any]]:
        """The turns of this model that LiteLLM has logged, as the spy saw them."""
        return list(self.http.get("/spy/successes", params={"model": model}).json())

    def logs(self, model: str | None = None) -> list[dict[str, Any]]:
        """What LiteLLM's logging payload and its spend log hold of each call, failed ones too."""
        return [log for log in self.http.get("/spy/logs").json() if model in (None, log["model"])]

    def lines(self, *parts: str) -> list[str]:
        """The lines of the log that hold all of these."""
        return [line for line in self.log.splitlines() if all(part in line for part in parts)]

    def spawn(self, settings: Mapping[str, Any] | Path, *flags: str, env: Mapping[str, str] | None = None) -> Self:
        """Start without waiting, so that several proxies can load at once."""
        if isinstance(settings, Path):
            path = settings
        else:
            path = self.folder / "config.yaml"
            path.write_text(yaml.safe_dump(dict(settings)))
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.launch(
            [self._program, "--config", path, *address, *flags],
            environment({"TMPDIR": str(self.folder), **(env or {})}),
        )
        return self

    def start(self, settings: Mapping[str, Any] | Path, *flags: str, env: Mapping[str, str] | None = None) -> Self:
        return self.spawn(settings, *flags, env=env).wait_until_ready()

    def __exit__(self, *_: object) -> None:
        self.http.close()
        super().__exit__()
