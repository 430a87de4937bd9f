"""The guarded proxy's CPU time for ten times the work, beside that for the work once."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.figure import Figure
from benchmarks.pair import Pair, after_collecting, cpu_seconds
from benchmarks.streams import clock, listen
from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, call
from rig.proxy import Proxy

IN_STEP = 11  # ten, and the noise of a clock that ticks every 10 ms
WINDOW = 1_020_000


class Work:
    """Gives a proxy a large prompt or much output. Each method returns the proxy's CPU seconds."""

    def __init__(self, pair: Pair, server: FakeLlama) -> None:
        self._server = server
        self._model = pair.serve(server.api_base, max_thinking_tokens=0, max_output_tokens=0)
        self._numbers = itertools.count()

    def prompts(self, proxy: Proxy, tokens: int) -> float:
        before = cpu_seconds(proxy)
        for _ in range(10):  # each is new, so each is counted whole
            prompt = f"{next(self._numbers)}" + " the" * tokens
            assert proxy.ask(self._model, prompt).header("prompt-tokens")
        return cpu_seconds(proxy) - before

    def output(self, proxy: Proxy, tokens: int) -> float:
        return self._listen(proxy, tokens, streams=1, rate=5000)

    def streams(self, proxy: Proxy, streams: int) -> float:
        return self._listen(proxy, tokens=200, streams=streams, rate=40)

    def _listen(self, proxy: Proxy, tokens: int, streams: int, rate: float) -> float:
        self._server.script = clock(tokens, rate)
        heard = listen(proxy, self._model, streams)
        assert len(heard.delays) == tokens * streams
        return heard.cpu


def scaling(pair: Pair) -> Iterator[Figure]:
    proxy = pair.guarded
    with FakeLlama(window=WINDOW) as server:
        work = Work(pair, server)
        work.prompts(proxy, 1)  # to warm up
        for name, measure, size in (
            ("prompt, 1,000,000 and 100,000 tokens", work.prompts, 1_000_000),
            ("output, 50,000 and 5,000 tokens", work.output, 50_000),
            ("streams, 80 and 8", work.streams, 80),
        ):
            yield Figure(f"{name}: CPU, s", measure(proxy, size), measure(proxy, size // 10), IN_STEP)


def scaling_side_by_side(pair: Pair) -> Iterator[Figure]:
    """The larger work of each kind, on both proxies."""
    with FakeLlama(window=WINDOW) as server:
        work = Work(pair, server)
        for name, measure in (
            ("ten prompts of 1,000,000 tokens", partial(work.prompts, tokens=1_000_000)),
            ("output of 50,000 tokens", partial(work.output, tokens=50_000)),
            ("80 streams", partial(work.streams, streams=80)),
        ):
            yield Figure(f"{name}: CPU, s", *pair.medians(after_collecting(measure), rounds=3))


def calls(pair: Pair) -> Iterator[Figure]:
    deltas = []
    for number in range(3000):
        deltas += call("remove", f'{{"path": "{number}"}}', number)
    with FakeLlama([*deltas, Finish("tool_calls")]) as server:
        model = pair.serve(server.api_base)

        def cpu(proxy: Proxy) -> float:
            before = cpu_seconds(proxy)
            assert len(proxy.ask(model, stream=True, tools=True).calls) == 3000
            time.sleep(0.5)  # LiteLLM adds a turn up and logs it after the stream has ended
            return cpu_seconds(proxy) - before

        yield Figure("3,000 different calls in one turn: CPU, s", *pair.medians(cpu, rounds=1), most=1)
