"""Asks servers what they are, with the proxy's own code."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from litellm_guards.deployments.watcher import Watcher
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings

T = TypeVar("T")
_AT_ONCE = 8  # more would queue at one server, and time out there


async def probed(server: Server, settings: Settings, *, opted_in: bool) -> Watcher:
    watcher = Watcher(server, settings, None, opted_in=opted_in, on_probe=lambda _: None)
    await watcher.read_now()
    return watcher


async def refuses_key(server: Server) -> bool:
    """For llama-server, which may list its models to anyone though it takes a key for all else."""
    try:
        await server.get("/props", autoload="false")
    except NoAnswer as failure:
        return failure.status == 401
    return False


async def gather_limited(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    semaphore = asyncio.Semaphore(_AT_ONCE)

    async def limited(job: Coroutine[Any, Any, T]) -> T:
        async with semaphore:
            return await job

    return await asyncio.gather(*map(limited, jobs))
