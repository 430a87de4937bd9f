"""How many prompt tokens real llama-servers read over a real agent's jobs. Exits 1 where a target is missed."""

import argparse
import json
import shlex
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks import RESULTS, pair
from benchmarks.pair import Pair
from rig import families
from rig.agents import FAST_PROMPTS, ONE_PROMPT, Agents
from rig.fakes.generic import Json, Script
from rig.fakes.jobs import LAST_WORDS, SmallSteps, read_part
from rig.fakes.reading import ScriptedReader, tokens_read
from rig.fakes.script import Finish, Step, say, think
from rig.llama import LlamaServer
from rig.proxy import MASTER_KEY, Proxy, deployment

MOST_RATIO = 1.1
MOST_OF_BARE = {"codex": 0.7}
"""Of the tokens that a bare proxy has the server read in the long job."""
WINDOW = 65536
LONG_JOB_WINDOWS = {"claude-code": 49152, "opencode": 32768, "codex": WINDOW, "pi": 32768}
"""The time to fill a window grows with its square, so only the agent with a target of its own gets a large one."""
_MOST_SECONDS = 1800
_ROWS = 30  # in each file


@dataclass(frozen=True)
class Run:
    prompts: list[tuple[Json, Json]]
    """Each request, with the server's `usage`."""
    read: int
    seconds: float

    @property
    def turns(self) -> list[int]:
        """The length of each prompt that has tools."""
        return [usage["prompt_tokens"] for body, usage in self.prompts if body.get("tools")]

    @property
    def new(self) -> int:
        """What a server that reads nothing twice would read, where the agent never compacts."""
        side_requests = sum(usage["prompt_tokens"] for body, usage in self.prompts if not body.get("tools"))
        return max(self.turns) + side_requests


@dataclass(frozen=True)
class ShortJob:
    """The model reads one file in each turn, and then says that it is done."""

    turns: int
    folder: Path

    def __call__(self, body: Json) -> list[Step]:
        if not body.get("tools"):
            return [*say("Reading the parts"), Finish()]
        part = 1 + sum(message["role"] == "tool" for message in body["messages"])
        if part == self.turns:
            return [*think("That was the last one."), *say(LAST_WORDS), Finish()]
        rows = "".join(f"row {row} of part {part}\n" for row in range(_ROWS))
        (self.folder / f"part-{part}.txt").write_text(rows)
        return [*think(f"Part {part} is the next one."), *read_part(body, part), Finish("tool_calls")]


def run(proxies: Pair, proxy: Proxy, agent: str, windows: list[int], job: Script, home: Path) -> Run:
    """Each run has a fresh server for each window. Both proxies get the agent that `connect` sets up."""
    model = f"{agent}-on-{len(windows)}"
    with ExitStack() as stack:
        servers = [stack.enter_context(LlamaServer()) for _ in windows]
        readers = [stack.enter_context(ScriptedReader(server, job)) for server in servers]
        for server, reader, window in zip(servers, readers, windows, strict=True):
            server.start(families.model("qwen3", "brief"), window, "--metrics", *FAST_PROMPTS)
            for one in proxies:  # the guard has every API go by chat completions, so the bare proxy is told to as well
                one.add(deployment(model, reader.api_base, params={"use_chat_completions_api": True}))
        for one in proxies:
            stack.callback(one.remove, model)

        agents = Agents(home, proxy.api_base, MASTER_KEY)
        connect = agents.shell(
            shlex.join(["litellm-guards", "connect", agent, "--url", proxies.guarded.url, "--model", model])
        )
        assert connect.status == 0, connect.err
        script = connect.out.replace(proxies.guarded.url, proxy.url) + ONE_PROMPT[agent]

        started = time.monotonic()
        ran = agents.shell(script, "Read all the parts, one after the other.", seconds=_MOST_SECONDS)
        seconds = time.monotonic() - started
        assert ran.status == 0, ran.err[-2000:]
        assert LAST_WORDS in ran.out, ran.err[-2000:]
        prompts = [prompt for reader in readers for prompt in reader.prompts]
        assert any(" of part " in json.dumps(body) for body, _ in prompts), "no tool was run"
        return Run(prompts, sum(map(tokens_read, servers)), round(seconds, 1))


def short_job(proxies: Pair, agent: str, replicas: int, turns: int) -> Json:
    result: Json = {"job": "short", "agent": agent, "servers": replicas}
    for name, proxy in proxies._asdict().items():
        with tempfile.TemporaryDirectory() as home:
            ran = run(proxies, proxy, agent, [WINDOW] * replicas, ShortJob(turns, Path(home, "work")), Path(home))
        result[name] = {"turns": len(ran.turns), "new": ran.new, "read": ran.read, "seconds": ran.seconds}

    # An agent's prompts differ by a few tokens between runs, so the two are compared by what was read twice.
    guarded = result["guarded"]
    bare = result["bare"]
    is_worse_than_bare = guarded["read"] - guarded["new"] > bare["read"] - bare["new"]
    return result | {"missed": guarded["read"] > MOST_RATIO * guarded["new"] or is_worse_than_bare}


def long_job(proxies: Pair, agent: str) -> Json:
    result: Json = {"job": "long", "agent": agent, "servers": 1}
    for name, proxy in proxies._asdict().items():
        with tempfile.TemporaryDirectory() as home:
            job = SmallSteps(Path(home, "work"))
            ran = run(proxies, proxy, agent, [LONG_JOB_WINDOWS[agent]], job, Path(home))
        result[name] = {"steps": job.steps, "compactions": job.compactions, "read": ran.read, "seconds": ran.seconds}

    most = MOST_OF_BARE.get(agent, MOST_RATIO) * result["bare"]["read"]
    return result | {"missed": result["guarded"]["read"] > most}


def show(result: Json) -> None:
    verdict = "  MISSED" if result["missed"] else ""
    print(f"{result['agent']}, the {result['job']} job on {result['servers']} server(s){verdict}")
    for name in Pair._fields:
        figures = "  ".join(f"{figure} {value:,}" for figure, value in result[name].items())
        print(f"  {name:8} {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.session", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ONE_PROMPT, default=list(ONE_PROMPT))
    parser.add_argument("--jobs", nargs="+", choices=["short", "long"], default=["short", "long"])
    parser.add_argument("--turns", type=int, choices=range(2, 61), metavar="2..60", default=16, help="of the short job")
    asked = parser.parse_args()

    results = []
    with pair.started() as proxies:
        for agent in asked.only:
            if "short" in asked.jobs:
                for replicas in (1, 2):
                    results.append(short_job(proxies, agent, replicas, asked.turns))
                    show(results[-1])
            if "long" in asked.jobs:
                results.append(long_job(proxies, agent))
                show(results[-1])

    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "session.json").write_text(json.dumps(results))
    raise SystemExit(any(result["missed"] for result in results))


if __name__ == "__main__":
    main()
