"""How often SmolLM3-3B gets GSM8K problems right, by four ways of bounding its thought.

The target is to match llama.cpp's own budget, with no more tokens.

Each reply is saved as it comes, so a run can be stopped and started again.
"""

import argparse
import asyncio
import contextlib
import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from openai import AsyncOpenAI

from benchmarks import RESULTS, gsm8k
from litellm_guards.client import AsyncSteered, SteeringError, Turn
from litellm_guards.client.turn import TurnReader
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.wording import WRAP_UP, steer
from rig import llama_build, smollm3
from rig.llama import LlamaServer
from rig.proxy import MASTER_KEY, Proxy, config, deployment

REPLIES = RESULTS / "answers.jsonl"
WAYS = ("limit", "server_budget", "steer", "answer")
SLOTS = 25  # on a CPU, a token costs less in a large batch
BATCHED = ("--parallel", str(SLOTS), "--kv-unified")  # or each gap between busy slots splits the batch


@dataclass(frozen=True)
class Trial:
    way: str
    budget: int
    limit: int
    words: str
    """The wrap-up or the steer in use, so that results are not reused once it changes."""

    def key(self, problem: gsm8k.Problem) -> str:
        return hashlib.sha256(json.dumps([asdict(self), problem.question]).encode()).hexdigest()


async def solve(trial: Trial, problem: gsm8k.Problem, api_base: str) -> dict[str, Any]:
    request: dict[str, Any] = {
        "model": "smollm3",
        "messages": [{"role": "user", "content": problem.question + "\nPut the final number in \\boxed{}."}],
        "max_tokens": trial.limit,
        "temperature": 0,
    }
    if trial.way == "server_budget":
        request["extra_body"] = {"thinking_budget_tokens": trial.budget, "reasoning_budget_message": trial.words}
    turns: list[Turn] = []
    async with AsyncOpenAI(base_url=api_base, api_key=MASTER_KEY, timeout=7200, max_retries=0) as client:
        if trial.way == "steer":
            with contextlib.suppress(SteeringError):
                await AsyncSteered(client, on_turn=turns.append).create(**request)
        else:
            (reader := TurnReader()).read(await client.chat.completions.create(**request))
            turns.append(reader.turn())
    return {
        "key": trial.key(problem),
        "finish_reason": turns[-1].finish_reason,
        "reply": "".join(turn.text for turn in turns),
        "thoughts": [turn.thought for turn in turns],
        "tokens": sum(turn.usage.completion_tokens for turn in turns if turn.usage),
    }


def saved() -> dict[str, dict[str, Any]]:
    lines = REPLIES.read_text().splitlines() if REPLIES.exists() else []
    return {row["key"]: row for row in map(json.loads, lines)}


async def run(trial: Trial, problems: list[gsm8k.Problem], api_base: str) -> None:
    slots = asyncio.Semaphore(SLOTS)

    async def solve_and_save(problem: gsm8k.Problem) -> None:
        async with slots:
            row = await solve(trial, problem, api_base)
        with REPLIES.open("a") as file:
            file.write(json.dumps(row) + "\n")

    await asyncio.gather(*map(solve_and_save, problems))


@dataclass(frozen=True)
class Score:
    way: str
    problems: int
    ended: int
    """By itself, and with an answer."""
    right: int
    tokens: float

    @classmethod
    def of(cls, trial: Trial, problems: list[gsm8k.Problem]) -> "Score":
        done = saved()
        rows = [done[trial.key(problem)] for problem in problems]
        ended = sum(row["finish_reason"] == "stop" and bool(row["reply"].strip()) for row in rows)
        right = sum(gsm8k.is_right(row["reply"], problem) for row, problem in zip(rows, problems, strict=True))
        return cls(trial.way, len(rows), ended, right, mean(row["tokens"] for row in rows))

    def __str__(self) -> str:
        low, high = gsm8k.wilson(self.right, self.problems)
        return (
            f"{self.way:14} ended with an answer {self.ended}/{self.problems}   right {self.right}/{self.problems} "
            f"({low:.0%} to {high:.0%})   {self.tokens:.0f} tokens a problem"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="a file in GSM8K's format")
    parser.add_argument(
        "--half", choices=["tuning", "report"], default="report", help="the file's first or second half"
    )
    parser.add_argument("--first", type=int, help="only this many problems of that half")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--budget", type=int, default=128)
    parser.add_argument("--limit", type=int, default=448)
    parser.add_argument("--wrap-up", default=WRAP_UP, help="another sentence to try, by way of server_budget")
    parser.add_argument("--threads", type=int, default=2, help="of the server")
    options = parser.parse_args()

    everything = gsm8k.read(options.problems)
    middle = len(everything) // 2
    problems = (everything[:middle] if options.half == "tuning" else everything[middle:])[: options.first]
    thought_steer = steer(Cut(Cause.THINKING_BUDGET, 0, 0, Part.THOUGHT))
    words = {"limit": "", "server_budget": options.wrap_up, "steer": f"{thought_steer}{WRAP_UP}", "answer": WRAP_UP}
    RESULTS.mkdir(parents=True, exist_ok=True)
    for way in options.ways:
        trial = Trial(way, options.budget, options.limit, words[way])
        done = saved()
        if missing := [problem for problem in problems if trial.key(problem) not in done]:
            with LlamaServer(binary=llama_build.native_server()) as server, Proxy() as proxy:
                server.start(smollm3.model(), 2048 * SLOTS, *BATCHED, threads=options.threads)
                if guarded := way in ("steer", "answer"):
                    # On two cores one step of the server can take many seconds.
                    guards = {
                        "max_thinking_tokens": trial.budget,
                        "probe_timeout_seconds": 300,
                        "max_silence_seconds": 0,
                    }
                    proxy.start(config(deployment("smollm3", server.api_base, params={"timeout": 7200}, guards=guards)))
                asyncio.run(run(trial, missing, (proxy if guarded else server).api_base))
                print(f"{way}: {server.log.count('processing task')} requests for {len(missing)} problems", flush=True)
        print(Score.of(trial, problems), flush=True)


if __name__ == "__main__":
    main()
