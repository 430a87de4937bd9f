"""`GET /guards/turns`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, Query, Response
from fastapi.responses import StreamingResponse

from litellm_guards.proxy.caller import Caller, Key
from litellm_guards.proxy.internals.patches import open_to_all_keys
from litellm_guards.proxy.models import sees_all_turns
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
        owner = None if sees_all_turns(key) else Caller.of(key).owner or ""

        def listing() -> str:
            return f'{{"turns":[{",".join(recent.listing(owner, ended))}]}}'

        async def stream() -> AsyncIterator[str]:
            for number in range(events):
                await asyncio.sleep(1 if number else 0)
                yield f"data: {listing()}\n\n"

        if events:  # LiteLLM's check of a key costs several times what a listing does
            return StreamingResponse(stream(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})
        return Response(listing(), media_type="application/json")
