"""A guarded proxy and a bare one, with the same models."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import NamedTuple, TypeVar

import psutil

from benchmarks import release
from rig.proxy import Proxy, config, deployment

T = TypeVar("T")
_names = (f"model-{number}" for number in itertools.count())


class Pair(NamedTuple):
    guarded: Proxy
    bare: Proxy
    """The baseline. Under `--against` it has the guard of an earlier commit."""

    def serve(
        self, api_base: str, prefix: str = "hosted_vllm", api: str = "chat", window: int | None = None, **guards: object
    ) -> str:
        # The guard has every API go by chat completions, so the bare proxy is told to as well.
        params = {} if api == "chat" else {"use_chat_completions_api": True}
        entry = deployment(next(_names), api_base, prefix, params, guards=guards, max_input_tokens=window)
        self.guarded.add(entry)
        return self.bare.add(entry)

    def medians(self, measure: Callable[[Proxy], float], rounds: int) -> tuple[float, float]:
        """Guarded, then bare. The first round only warms up."""
        guarded, bare = self.in_turns(measure, rounds + 1)
        return median(guarded[1:]), median(bare[1:])

    def in_turns(self, measure: Callable[[Proxy], T], rounds: int) -> tuple[list[T], list[T]]:
        """The results of each round: guarded, then bare. The two take turns to go first."""
        results: dict[Proxy, list[T]] = {self.guarded: [], self.bare: []}
        order = [self.guarded, self.bare]
        for _ in range(rounds):
            for proxy in order:
                results[proxy].append(measure(proxy))
            order.reverse()
        return results[self.guarded], results[self.bare]


@contextmanager
def started(against: str | None = None) -> Iterator[Pair]:
    """With `against`, the baseline has the guard of that commit."""
    with ExitStack() as stack:
        guarded = stack.enter_context(Proxy()).spawn(config(spy=True))
        if against is None:
            baseline = stack.enter_context(Proxy()).start(config(guarded=False, spy=True))
        else:
            baseline = release.start(stack, against, config(spy=True))
        yield Pair(guarded.wait_until_ready(), baseline)


def after_collecting(measure: Callable[[Proxy], T]) -> Callable[[Proxy], T]:
    """A full collection of LiteLLM's heap takes most of a second, and would fall on either proxy by chance."""

    def collect_and_measure(proxy: Proxy) -> T:
        proxy.http.post("/spy/collect").raise_for_status()
        return measure(proxy)

    return collect_and_measure


def cpu_seconds(proxy: Proxy) -> float:
    times = psutil.Process(proxy.pid).cpu_times()
    return times.user + times.system
