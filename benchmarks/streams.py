"""Streams from a paced server. Each token is the time at which it was made, so a client can tell its delay."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from statistics import mean, median, quantiles

import aiohttp

from benchmarks.figure import Figure
from benchmarks.pair import Pair, after_collecting, cpu_seconds
from litellm_guards.settings import Settings
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import Script
from rig.fakes.script import Finish, Pause, Step, muse, paced
from rig.process import wait_for
from rig.proxy import Proxy
from rig.turns import PATHS, request_body

STREAMS = 32
TOKENS = 500
RATE = 100  # tokens a second, in each stream
ROUNDS = 3
PREFIXES = ("hosted_vllm", "openai")
MERGED = round(RATE * Settings().merge_seconds)


@dataclass
class Heard:
    """What the clients of one run got, and the proxy's CPU seconds for it."""

    delays: list[float] = field(default_factory=list)
    chunks: int = 0
    cpu: float = 0

    @property
    def cpu_milliseconds(self) -> float:
        """For each token."""
        return 1000 * self.cpu / len(self.delays)

    @property
    def p99_milliseconds(self) -> float:
        return 1000 * quantiles(self.delays, n=100)[-1]


def clock(tokens: int, rate: float, together: int = 1) -> Script:
    """Half thought and half answer. `together` is how many tokens come in each chunk."""

    def script(_: object) -> Iterator[Step]:
        began = time.monotonic()
        for made in range(0, tokens, together):
            yield Pause(began + made / rate - time.monotonic())
            part = "reasoning_content" if made < tokens // 2 else "content"
            yield {part: f" {time.monotonic():.4f}" * together}
        yield Finish()

    return script


def _text_of(line: bytes) -> str | None:
    """Of a streamed event, on any of the three APIs."""
    if not line.startswith(b"data: {"):
        return None
    event = json.loads(line.removeprefix(b"data: "))
    if event.get("choices"):
        event = event["choices"][0]
    delta = event.get("delta") or {}
    if isinstance(delta, str):
        return delta
    for name in ("reasoning_content", "content", "thinking", "text"):
        if delta.get(name):
            return delta[name]
    return None


def listen(proxy: Proxy, model: str, streams: int, api: str = "chat", hang_up_at: int | None = None) -> Heard:
    """Each request declares a tool, so that the guard looks for leaked calls."""
    heard = Heard()
    body = request_body(model, "Hello", api, True, None, True)

    async def one(http: aiohttp.ClientSession) -> None:
        async with http.post(PATHS[api], json=body, raise_for_status=True) as response:
            async for line in response.content:
                text = _text_of(line)
                if not text:
                    continue
                heard.chunks += 1
                if hang_up_at is None:
                    heard.delays += (time.monotonic() - float(made) for made in text.split())
                elif heard.chunks == hang_up_at:
                    response.close()
                    return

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
    """The floor is the bare proxy, fed the same tokens already merged as the guard's wait would merge them."""
    for api, prefix in product(PATHS, PREFIXES):
        with FakeLlama() as server:
            run = _warmed_up(pair, server, api, prefix)
            guarded = []
            floor = []
            for _ in range(ROUNDS):
                guarded.append(run(pair.guarded))
                floor.append(run(pair.bare, together=MERGED))
            bare = run(pair.bare)
        name = f"{api}, {prefix}/"
        yield Figure(f"{name}: CPU per token, ms, beside the floor", _cpu(guarded), _cpu(floor), 1.15)
        yield Figure(f"{name}: CPU per token, ms, beside bare", _cpu(guarded), bare.cpu_milliseconds)
        yield Figure(f"{name}: delay, p99, ms", _delay(guarded), bare.p99_milliseconds, 1)


def load_side_by_side(pair: Pair) -> Iterator[Figure]:
    for api, prefix in product(PATHS, PREFIXES):
        with FakeLlama() as server:
            today, earlier = pair.in_turns(after_collecting(_warmed_up(pair, server, api, prefix)), ROUNDS)
        yield Figure(f"{api}, {prefix}/: CPU per token, ms", _cpu(today), _cpu(earlier))
        yield Figure(f"{api}, {prefix}/: delay, p99, ms", _delay(today), _delay(earlier))


def _warmed_up(pair: Pair, server: FakeLlama, api: str, prefix: str) -> Callable[..., Heard]:
    """Serve a model behind both proxies. Returns a function that puts one of them under load."""
    model = pair.serve(server.api_base, prefix, api)
    server.script = clock(10, RATE)
    for proxy in pair:
        listen(proxy, model, STREAMS, api)

    def run(proxy: Proxy, together: int = 1) -> Heard:
        server.script = clock(TOKENS, RATE, together)
        heard = listen(proxy, model, STREAMS, api)
        assert len(heard.delays) == STREAMS * TOKENS
        return heard

    return run


def _cpu(runs: list[Heard]) -> float:
    # A full garbage collection is a twentieth of a run and falls in some only, so a median would hide it.
    return mean(heard.cpu_milliseconds for heard in runs)


def _delay(runs: list[Heard]) -> float:
    return median(heard.p99_milliseconds for heard in runs)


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
        model = pair.serve(server.api_base, max_thinking_tokens=budget, on_thinking_cut="stop")

        def made_after(proxy: Proxy) -> int:
            server.tokens_made = 0
            listen(proxy, model, 1, hang_up_at=budget if proxy is pair.bare else 1000)
            wait_for(lambda: server.open_requests == 0)
            return server.tokens_made - budget

        guarded, bare = pair.in_turns(made_after, rounds=11)
    # The first round only warms up.
    yield Figure("a cut: tokens made after it, worst of 10", max(guarded[1:]), max(bare[1:]), most=2)
