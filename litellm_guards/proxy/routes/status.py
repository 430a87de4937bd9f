"""The guard's own routes: `GET /guards/turns`, `GET /guards/windows` and `POST /guards/windows/refresh`."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from litellm_guards.proxy.access import is_admin, model_names, sees_all_turns, targets_behind
from litellm_guards.proxy.caller import Caller, Key
from litellm_guards.proxy.internals.features import WindowListRoute
from litellm_guards.proxy.internals.patches import open_to_all_keys
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.rules import Json
from litellm_guards.telemetry.recent import KEPT, RecentTurns

_MOST_EVENTS = 10  # a revoked key goes on seeing them, and a proxy that is stopping waits for them


def add_turns_route(app: FastAPI, recent: RecentTurns) -> None:
    open_to_all_keys("/guards/turns")

    @app.get("/guards/turns", tags=["guards"])
    async def turns(
        key: Key,
        ended: Annotated[int, Query(ge=0)] = KEPT,
        events: Annotated[int, Query(ge=0, le=_MOST_EVENTS)] = 0,
    ) -> Response:
        """The last `ended` turns that ended, and then those that are running. A key that is no admin's sees its own.

        With `events`, that is sent so many times, a second apart, as server-sent events.
        """
        owner = None
        if not sees_all_turns(key):
            owner = Caller.of(key).owner or ""

        def listing() -> str:
            records = ",".join(recent.listing(owner, ended))  # each is JSON already
            return f'{{"turns":[{records}]}}'

        async def stream() -> AsyncIterator[str]:
            for number in range(events):
                if number > 0:
                    await asyncio.sleep(1)
                yield f"data: {listing()}\n\n"

        if events:  # LiteLLM's check of a key costs several times what a listing does
            return StreamingResponse(stream(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})
        return Response(listing(), media_type="application/json")


def add_window_routes(app: FastAPI, registry: Registry) -> None:
    if not WindowListRoute.is_on():
        return
    open_to_all_keys("/guards/windows")

    @app.get("/guards/windows", tags=["guards"])
    async def windows(key: Key) -> Json:
        """The window of each guarded model that this key may use, after reading those that are due."""
        found = []
        for name in await model_names(registry.router, key):
            found += [(name, target) for target in targets_behind(registry, name, key, wildcards=False)]
        return await _listing(found, Caller.of(key), force=False)

    @app.post("/guards/windows/refresh", tags=["guards"])
    async def refresh(key: Key) -> Json:
        """Read every window now."""
        if not is_admin(key):
            raise HTTPException(403, "only a proxy admin may refresh the windows")
        found = [(target.config.name, target) for target in registry.all()]
        return await _listing(found, Caller.of(key), force=True)


async def _listing(named: list[tuple[str, Registered]], caller: Caller, *, force: bool) -> Json:
    before = {target.deployment: target.deployment.window_for(caller.owner).tokens for _, target in named}
    watchers = [deployment.watcher for deployment in before]
    if force:
        await asyncio.gather(*(watcher.read_now() for watcher in watchers))
    else:
        await asyncio.gather(*(watcher.read_if_due() for watcher in watchers))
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
