"""`GET /guards/windows` and `POST /guards/windows/refresh`."""

import asyncio
import time

from fastapi import FastAPI, HTTPException

from litellm_guards.core import Json
from litellm_guards.proxy.caller import Caller, Key
from litellm_guards.proxy.internals.features import WindowsRoute
from litellm_guards.proxy.internals.patches import open_to_all_keys
from litellm_guards.proxy.models import is_admin, model_names, targets_behind
from litellm_guards.proxy.registry import Registered, Registry


def add_window_routes(app: FastAPI, registry: Registry) -> None:
    if not WindowsRoute.is_on():
        return
    open_to_all_keys("/guards/windows")

    @app.get("/guards/windows", tags=["guards"])
    async def windows(key: Key) -> Json:
        """The window of each guarded model that this key may use, after reading those that are due."""
        names = await model_names(registry.router, key)
        found = [(name, target) for name in names for target in targets_behind(registry, name, key, wildcards=False)]
        return await _listing(found, Caller.of(key), force=False)

    @app.post("/guards/windows/refresh", tags=["guards"])
    async def refresh(key: Key) -> Json:
        """Read every window now."""
        if not is_admin(key):
            raise HTTPException(403, "only a proxy admin may refresh the windows")
        return await _listing([(target.config.name, target) for target in registry.all()], Caller.of(key), force=True)


async def _listing(named: list[tuple[str, Registered]], caller: Caller, *, force: bool) -> Json:
    before = {target.deployment: target.deployment.window_for(caller.owner).tokens for _, target in named}
    watchers = [deployment.watcher for deployment in before]
    await asyncio.gather(*(watcher.read_now() if force else watcher.read_if_due() for watcher in watchers))
    guarded = [(name, target) for name, target in named if target.deployment.watcher.guarded]
    return {"windows": [_row(name, target, caller, before[target.deployment]) for name, target in guarded]}


def _row(name: str, target: Registered, caller: Caller, tokens_before: int | None) -> Json:
    watcher = target.deployment.watcher
    window = target.deployment.window_for(caller.owner)
    age = window.age(time.monotonic())
    settings = target.deployment.settings.with_headers({}, caller.settings)
    return {
        "model": name,
        "deployment": target.deployment.id,
        "server": watcher.backend.name,
        "window": window.tokens,
        "source": window.source,
        "age_seconds": None if age is None else round(age, 3),
        "healed_from": None if tokens_before == window.tokens else tokens_before,
        "error": watcher.failure,
        "down": watcher.is_down,
        "max_output_tokens": settings.max_output_tokens,
        "max_thinking_tokens": settings.max_thinking_tokens,
    }
