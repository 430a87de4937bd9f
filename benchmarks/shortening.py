"""The CPU time that it takes to work out every shorter form of a request that overflows."""

import asyncio
import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.pair import Pair
from litellm_guards.rules.request.shortening import Shortenings
from rig.history import OPENING, step, steps
from rig.turns import Json

WINDOW = 65536
MOST_SECONDS = 0.2
_LINEAR = 15  # times the CPU for ten times the size, with the noise of so short a measurement
_ROUNDS = 5


def _request(size: int, result_size: int | None) -> Json:
    """About `size` bytes of source code, in steps of one result each. With no `result_size`, in a single step."""
    result_size = result_size or size
    source = Path(__file__).read_text()
    result = (source * (result_size // len(source) + 1))[:result_size]
    count = max(size // len(json.dumps(step(0, result))), 1)
    return {"messages": [*OPENING, *steps(count, result)]}


async def _cannot_count(messages: list[Json]) -> None:
    return None


async def _cpu_seconds(request: Json) -> float:
    started = time.process_time()
    for _ in range(_ROUNDS):
        shortenings = Shortenings(request, WINDOW, may_clear=True)
        while await shortenings.next(_cannot_count):
            pass
    return (time.process_time() - started) / _ROUNDS


def shortening(_: Pair) -> Iterator[Figure]:
    for shape, result_size in (("one result", None), ("results of 30 KB", 30_000), ("results of 1 KB", 1000)):
        large = asyncio.run(_cpu_seconds(_request(4_000_000, result_size)))
        small = asyncio.run(_cpu_seconds(_request(400_000, result_size)))
        yield Figure(f"shortening 4 MB, {shape}: CPU, s", large, small, most=MOST_SECONDS)
        yield Figure(f"shortening 4 MB and 0.4 MB, {shape}: CPU, s", large, small, _LINEAR)
