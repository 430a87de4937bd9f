"""`litellm-guards report` on a million lines, beside a tenth of them."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figure import Figure
from benchmarks.scaling import IN_STEP
from rig.records import record


def report(_: object) -> Iterator[Figure]:
    seconds, memory = _run(1_000_000)
    fewer_seconds, less_memory = _run(100_000)
    yield Figure("report, 1,000,000 and 100,000 lines: s", seconds, fewer_seconds, IN_STEP)
    yield Figure("report, 1,000,000 and 100,000 lines: peak memory, MB", memory, less_memory, 1.25)


def _run(lines: int) -> tuple[float, float]:
    chance = random.Random(1)
    turn = record(mode="observe").as_json()
    with tempfile.NamedTemporaryFile("w") as log:
        for _ in range(lines):
            thinking = min(int(chance.lognormvariate(5.4, 2.3)), 32000)
            print(json.dumps(turn | {"thinking_tokens": thinking, "output_tokens": thinking + 99}), file=log)
        log.flush()
        began = time.perf_counter()
        peak = 0
        program = Path(sys.executable).with_name("litellm-guards")
        command = psutil.Popen([program, "report", log.name], stdout=subprocess.DEVNULL)
        while command.poll() is None:
            peak = max(peak, command.memory_info().rss)
            time.sleep(0.01)
    assert command.returncode == 0
    return time.perf_counter() - began, peak / 1e6
