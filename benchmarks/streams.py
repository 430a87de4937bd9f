"""Streams from a paced server. Each token is the time at which it was made, so a client can tell its delay."""

import asyncio
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from statistics import median, quantiles

import aiohttp

from benchmarks.figure import Figure
from benchmarks.pair import Pair, cpu_seconds
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import Script
from rig.fakes.script import Finish, Pause, Step, muse, paced
from rig.process import wait_for
from rig.proxy import Proxy
from rig.turns import PATHS, request_body

RATE = 100


@dataclass
class Heard:
    delays: list[float] = field(default_factory=list)
    chunks: int = 0
    cpu: float = 0

    @property
    def p99_milliseconds(self) -> float:
        return 1000 * quantiles(self.delays, n=100)[-1]


def clock(tokens: int, rate: float) -> Script:
    """Half thought and half answer."""

    def script(_: object) -> Iterator[Step]:
        began = time.monotonic()
        for made in range(tokens):
            yield Pause(began + made / rate - time.monotonic())
            yield {"reasoning_content" if made < tokens // 2 else "content": f" {time.monotonic():.4f}"}
        yield Finish()

    return script


def listen(proxy: Proxy, model: str, streams: int, hang_up_at: int | None = None) -> Heard:
    heard, body = Heard(), request_body(model, "Hello", "chat", True, None, False)

    async def one(http: aiohttp.ClientSession) -> None:
        async with http.post(PATHS["chat"], json=body, raise_for_status=True) as response:
            async for line in response.content:
                choices = json.loads(line[6:])["choices"] if line.startswith(b"data: {") else []
                delta = choices[0]["delta"] if choices else {}
                if text := delta.get("reasoning_content") or delta.get("content"):
                    heard.chunks += 1
                    if hang_up_at is None:
                        heard.delays += (time.monotonic() - float(made) for made in text.split())
                    elif heard.chunks == hang_up_at:
                        return response.close()
        return None

    async def every() -> None:
        key = {"authorization": proxy.http.headers["authorization"]}
        patience = aiohttp.ClientTimeout(total=1800)  # on a slow machine a bare proxy falls minutes behind
        async with aiohttp.ClientSession(proxy.url, headers=key, timeout=patience, read_bufsize=2**22) as http:
            await asyncio.gather(*(one(http) for _ in range(streams)))

    before = cpu_seconds(proxy)
    asyncio.run(every())
    time.sleep(0.3)  # LiteLLM adds a turn up and logs it after the stream has ended
    heard.cpu = cpu_seconds(proxy) - before
    return heard


def load(pair: Pair) -> Iterator[Figure]:
    """At two lengths, as merging saves nothing of what LiteLLM spends on each request."""
    for prefix, (tokens, rounds) in product(("hosted_vllm", "openai"), ((500, 3), (3000, 1))):
        with FakeLlama(clock(10, RATE)) as server:
            model = pair.serve(server.api_base, prefix)
            for proxy in pair:
                listen(proxy, model, 32)  # to warm up
            server.script = clock(tokens, RATE)
            sides = list(zip(*([listen(proxy, model, 32) for proxy in pair] for _ in range(rounds)), strict=True))
        assert all(len(heard.delays) == 32 * tokens for side in sides for heard in side)
        cpu = (median(1000 * heard.cpu / len(heard.delays) for heard in side) for side in sides)
        yield Figure(f"32 streams of {tokens}, {prefix}/: CPU per token, ms", *cpu, most_ratio=0.35)
        delay = (median(heard.p99_milliseconds for heard in side) for side in sides)
        yield Figure(f"32 streams of {tokens}, {prefix}/: delay, p99, ms", *delay, most_ratio=1)


def lone(pair: Pair) -> Iterator[Figure]:
    with FakeLlama(clock(10, RATE)) as server:
        model = pair.serve(server.api_base)
        for proxy in pair:
            listen(proxy, model, 1)  # to warm up
        server.script = clock(1000, RATE)
        both = [listen(proxy, model, 1) for proxy in pair]
    held = (len(heard.delays) - heard.chunks for heard in both)
    yield Figure("one stream: tokens of 1000 that came with a later one", *held, most=0)
    yield Figure("one stream: delay of a token, median, ms", *(1000 * median(heard.delays) for heard in both))


def cut(pair: Pair) -> Iterator[Figure]:
    """The baseline is a client that counts for itself and hangs up."""
    budget = 50
    with FakeLlama(paced(muse(1000), 1 / RATE)) as server:
        model = pair.serve(server.api_base, max_thinking_tokens=budget)

        def made_after(proxy: Proxy) -> int:
            server.tokens_made = 0
            listen(proxy, model, 1, hang_up_at=budget if proxy is pair.bare else 1000)
            wait_for(lambda: server.open_requests == 0)
            return server.tokens_made - budget

        worst = [max([made_after(proxy) for _ in range(11)][1:]) for proxy in pair]
    yield Figure("a cut: tokens made after it, worst of 10", *worst, most=2)
