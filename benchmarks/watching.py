"""What `litellm-guards top` costs the proxy, beside the load benchmark's own CPU.

One run of that load differs from the next by more than the target. So `top` is also timed by itself, with as many turns
running but silent, and a full record of ended ones.
"""

import os
import pty
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean

from benchmarks.figure import Figure
from benchmarks.pair import cpu_seconds
from benchmarks.streams import RATE, STREAMS, TOKENS, clock, listen
from litellm_guards.telemetry.recent import KEPT
from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, Pause
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment, environment


def top(_: object, seconds: float = 30, rounds: int = 5) -> Iterator[Figure]:
    """It has a proxy of its own, since `top` has every model's server asked."""
    with FakeLlama(clock(2, RATE)) as server, Proxy() as proxy:
        proxy.start(config(deployment("qwen", server.api_base)))
        for _ in range(KEPT // STREAMS + 1):
            listen(proxy, "qwen", STREAMS)

        server.script = clock(TOKENS, RATE)
        alone = []
        watched = []
        for _ in range(rounds):
            alone.append(_under_load(proxy))
            with _watching(proxy):
                watched.append(_under_load(proxy))

        server.script = [{"content": " 0"}, Pause(2 * seconds + 20), Finish()]
        with ThreadPoolExecutor(1) as pool:
            silent = pool.submit(listen, proxy, "qwen", STREAMS)
            wait_for(lambda: _phases(proxy) == ["answering"] * STREAMS, 60)
            idle = _at_rest(proxy, seconds)
            with _watching(proxy) as shown:
                shown.clear()
                added = _at_rest(proxy, seconds) - idle
                refreshes = shown.count(b"q quits") / seconds
            assert _phases(proxy) == ["answering"] * STREAMS
            silent.result()
    yield Figure("top: the load's CPU with top's own added, ms a second", mean(alone) + added, mean(alone), 1.02)
    yield Figure("top: the load's CPU while top runs, ms a second", mean(watched), mean(alone))
    yield Figure("top: refreshes a second", refreshes, 1)


def _phases(proxy: Proxy) -> list[str]:
    return [turn["phase"] for turn in proxy.http.get("/guards/turns?ended=0").json()["turns"]]


def _under_load(proxy: Proxy) -> float:
    """Milliseconds of CPU for each second that the server takes to make its tokens."""
    return 1000 * listen(proxy, "qwen", STREAMS).cpu / (TOKENS / RATE)


def _at_rest(proxy: Proxy, seconds: float) -> float:
    before = cpu_seconds(proxy)
    time.sleep(seconds)
    return 1000 * (cpu_seconds(proxy) - before) / seconds


@contextmanager
def _watching(proxy: Proxy) -> Iterator[bytearray]:
    """The real command, in a terminal of 50 lines. Gives what it draws."""
    ours, theirs = pty.openpty()
    shown = bytearray()

    def look() -> None:
        with suppress(OSError):  # which is how a terminal ends
            while drawn := os.read(ours, 65536):
                shown.extend(drawn)
        os.close(ours)

    threading.Thread(target=look, daemon=True).start()
    argv = [Path(sys.executable).with_name("litellm-guards"), "top", "--url", proxy.url]
    env = environment({"TERM": "xterm", "COLUMNS": "80", "LINES": "50"})
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, env=env) as command:
        os.close(theirs)
        try:
            wait_for(lambda: b"q quits" in shown, 60)
            yield shown
            assert command.poll() is None
            assert b"Trying again" not in shown
        finally:
            command.terminate()
