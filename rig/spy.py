"""A second callback, which lets a test change a running proxy's models and look inside it."""

import asyncio
import copy
import gc
import json
import sys
import time
from collections import Counter, deque
from contextvars import Context, copy_context
from importlib import import_module
from typing import Any

from fastapi import Request
from litellm import CustomStreamWrapper
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy._types import LitellmUserRoles, UserAPIKeyAuth
from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload
from litellm.types.router import Deployment

_successes: deque[dict[str, Any]] = deque(maxlen=200)
_logs: deque[dict[str, Any]] = deque(maxlen=2000)
_keys: dict[str, dict[str, Any]] = {}
_writes: list[str] = []
_heartbeats: Counter[str] = Counter()
_before_collection: list[Context] = []


class Spy(CustomLogger):
    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        logged = kwargs["standard_logging_object"]
        _successes.append({name: logged[name] for name in ("model_group", "prompt_tokens", "completion_tokens")})
        _keep_log(kwargs)

    async def async_log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        _keep_log(kwargs)


def _keep_log(kwargs: Any) -> None:
    payload = kwargs["standard_logging_object"]
    spend_log = get_logging_payload(kwargs, {}, kwargs["start_time"], kwargs["end_time"])
    _logs.append(
        {
            "model": payload["model_group"],
            "status": payload["status"],
            "request_id": spend_log["request_id"],
            "timeout": kwargs["litellm_params"].get("timeout"),
            "payload": payload["metadata"]["spend_logs_metadata"],
            "spend_log": json.loads(spend_log["metadata"])["spend_logs_metadata"],
        }
    )


def _entries() -> list[dict[str, Any]]:
    router = proxy_server.llm_router
    return list(router.registry().all() if hasattr(router, "registry") else router.model_list)


@proxy_server.app.get("/spy/deprecated")
async def deprecated() -> list[str]:
    """The deprecated members of the router that were used from outside LiteLLM."""
    if not hasattr(proxy_server.llm_router, "registry"):
        return []
    return sorted(import_module("litellm.router_deprecated").DEPRECATED_ROUTER_MEMBER_USES)


@proxy_server.app.post("/spy/models")
async def add_model(entry: dict[str, Any]) -> bool:
    """As a sync with the database does. Returns whether the router set the model up."""
    return proxy_server.llm_router.upsert_deployment(Deployment(**entry)) is not None


@proxy_server.app.delete("/spy/models")
async def remove_model(model: str) -> None:
    router = proxy_server.llm_router
    for deployment_id in [entry["model_info"]["id"] for entry in _entries() if entry["model_name"] == model]:
        router.delete_deployment(deployment_id)


@proxy_server.app.post("/spy/model_info_refresh")
async def refresh_model_info() -> None:
    """What LiteLLM does every five minutes: it asks each server for `/v1/models`, and keeps the windows there."""
    await proxy_server.ProxyStartupEvent.refresh_model_info()


class _Watched(dict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        _writes.append(key)
        super().__setitem__(key, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(dict(self), memo)


@proxy_server.app.post("/spy/writes")
async def watch_writes(model: str) -> None:
    _writes.clear()
    for entry in _entries():
        if entry["model_name"] == model:
            entry.update({name: _Watched(entry[name]) for name in ("model_info", "litellm_params")})


@proxy_server.app.get("/spy/writes")
async def writes() -> list[str]:
    """The keys written to the watched model's entry in the router."""
    return _writes


@proxy_server.app.get("/spy/successes")
async def successes(model: str) -> list[dict[str, Any]]:
    return [logged for logged in _successes if logged["model_group"] == model]


@proxy_server.app.get("/spy/logs")
async def logs() -> list[dict[str, Any]]:
    """The `spend_logs_metadata` of each logged call, in the standard logging payload and in the spend log's row."""
    return list(_logs)


@proxy_server.app.post("/spy/keys")
async def add_key(fields: dict[str, Any]) -> str:
    key = f"sk-made-{len(_keys)}"
    _keys[key] = fields
    return key


@proxy_server.app.post("/spy/timer")
async def set_timer(name: str, seconds: float) -> float:
    """So that a test needn't wait for one of the guard's fixed timers. Returns what it was."""
    module, _, constant = f"litellm_guards.{name}".rpartition(".")
    before = getattr(import_module(module), constant)
    setattr(import_module(module), constant, seconds)
    return float(before)


@proxy_server.app.post("/spy/heartbeats")
async def count_heartbeats() -> None:
    """Count them in each stream that begins from now on."""
    kinds = import_module("litellm_guards.runtime.wire.heartbeats").BY_API
    for api, kind in kinds.items():
        if kind.__name__ != "Counted":
            kinds[api] = _counted(kind)


@proxy_server.app.get("/spy/heartbeats")
async def heartbeats(model: str) -> int:
    """How many the clients of this model have been sent."""
    return _heartbeats[model]


def _counted(kind: Any) -> type:
    class Counted(kind):
        def __init__(self, model: str, *rest: object) -> None:
            super().__init__(model, *rest)
            self.counted_for = model

        def beat(self) -> bytes:
            _heartbeats[self.counted_for] += 1
            return super().beat()

    return Counted


@proxy_server.app.get("/spy/response_id")
async def response_id(shown: str) -> str:
    """What LiteLLM would look for in its spend logs, given this as a `previous_response_id`."""
    return str(import_module("litellm.proxy.hooks.responses_id_security").decrypted_response_id(shown))


@proxy_server.app.get("/spy/tasks")
async def tasks() -> int:
    return len(asyncio.all_tasks())


@proxy_server.app.get("/spy/stall")
async def longest_stall(seconds: float) -> float:
    """The longest that the event loop is held in the next seconds."""
    longest = 0.0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        before = time.monotonic()
        await asyncio.sleep(0.002)
        longest = max(longest, time.monotonic() - before)
    return longest


@proxy_server.app.post("/spy/collect")
async def collect_garbage() -> None:
    gc.collect()


@proxy_server.app.post("/spy/freeze")
async def freeze_heap() -> None:
    gc.freeze()


@proxy_server.app.get("/spy/objects")
async def objects() -> dict[str, int]:
    gc.collect()
    kinds = [type(thing) for thing in gc.get_objects()]
    ours = [kind.__name__ for kind in kinds if str(kind.__module__).startswith("litellm_guards")]
    return {"all": len(kinds), "guard": len(ours), "attempts": ours.count("Attempt")}


def _watch_finalizers(phase: str, _: object) -> None:
    """One that sets a context variable crashes Python 3.11, but too seldom for a test to wait for that."""
    if phase == "start":
        _before_collection.append(copy_context())
        return
    before = _before_collection.pop()
    after = copy_context()
    if before != after:
        names = [name.name for name in {*before, *after} if before.get(name) is not after.get(name)]
        print("a finalizer set", *sorted(names))


if "litellm_guards.proxy" in sys.modules:
    gc.callbacks.append(_watch_finalizers)
else:
    CustomStreamWrapper.__del__ = lambda _: None  # or a proxy with no guard would crash in that way, now and then

spy = Spy()


async def limited_keys(request: Request, api_key: str) -> UserAPIKeyAuth:
    """Virtual keys with no database: `sk-only-NAME` may use the model NAME alone, and /spy/keys makes others."""
    if api_key in _keys:
        return UserAPIKeyAuth(api_key=api_key, user_role=LitellmUserRoles.INTERNAL_USER, **_keys[api_key])
    if api_key.startswith("sk-only-"):
        models = [api_key.removeprefix("sk-only-")]
        return UserAPIKeyAuth(api_key=api_key, models=models, user_role=LitellmUserRoles.INTERNAL_USER)
    return UserAPIKeyAuth(api_key=api_key, user_role=LitellmUserRoles.PROXY_ADMIN)
