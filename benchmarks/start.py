"""From `litellm-guards run` to the agent's start, beside LiteLLM's own start with no guard."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from rig import scripted
from rig.llama import LlamaServer
from rig.proxy import Proxy, config, deployment

MOST_SHARE = 1 / 5


def start(_: object = None, rounds: int = 5) -> Iterator[Figure]:
    with LlamaServer() as server:
        server.start(scripted.model("thinker"), 40192)
        ours = []
        own = []
        for _ in range(rounds):
            ours.append(_run_seconds(server))
            own.append(_litellm_seconds(server))
    name = "run to the agent's start, and LiteLLM's own start: s"
    yield Figure(name, statistics.median(ours), statistics.median(own), most_ratio=MOST_SHARE)


def _run_seconds(server: LlamaServer) -> float:
    """The agent is a script that prints a line, so that its own start is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        agent = Path(folder, "pi")
        agent.write_text("#!/bin/sh\necho started\n")
        agent.chmod(0o755)
        argv = [Path(sys.executable).with_name("litellm-guards"), "run", "pi", "--server", server.url]
        env = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "XDG_STATE_HOME": folder}
        began = time.perf_counter()
        with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            assert run.stdout
            line = run.stdout.readline()
            seconds = time.perf_counter() - began
            _, errors = run.communicate()
    assert line == "started\n", errors
    return seconds


def _litellm_seconds(server: LlamaServer) -> float:
    with Proxy() as proxy:
        began = time.perf_counter()
        proxy.start(config(deployment("thinker", server.api_base), guarded=False))
        return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.start", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    [figure] = start(rounds=parser.parse_args().rounds)
    print(f"run: {figure.value:.2f} s; LiteLLM alone: {figure.baseline:.2f} s; target: {figure.target}")
    raise SystemExit(figure.is_missed)
