"""Plays pi's recorded runs turn by turn, as a client that never compacts would, under `on_overflow: trim`.

The guard's own rules shorten each request. No proxy, server or model takes part: a tokenizer counts each message, and
a prompt counts as read from its first message that differs from the last prompt's. So this shows which runs survive
and at what cost, and not that their tasks are still solved. Exits 1 where a target is missed.
"""

import argparse
import asyncio
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import RESULTS, pi_runs
from litellm_guards.rules.request.shortening import Shortenings
from litellm_guards.settings import Settings
from rig.gguf_files import hub_json
from rig.smollm3 import REPO
from rig.turns import Json

WINDOWS = (32768, 65536)
LEAST_SURVIVAL = 0.95
MOST_READ_RATIO = 2.0
_MESSAGE_TOKENS = 5  # that a template puts around each message
_LEAST_ROOM = Settings.model_fields["min_output_tokens"].default


class Counter:
    """Counts as a server would whose template shows every thought, which is the worst case."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.text = lru_cache(maxsize=4096)(self._count_text)

    def _count_text(self, text: str) -> int:
        [encoding] = self._tokenizer.encode_batch_fast([text])
        return len(encoding)

    def messages(self, messages: list[Json]) -> int:
        tokens = 0
        for message in messages:
            tokens += _MESSAGE_TOKENS
            tokens += self.text(message["content"] or "")
            tokens += self.text(message.get("reasoning_content", ""))
            for call in message.get("tool_calls", ()):
                tokens += _MESSAGE_TOKENS + self.text(call["function"]["arguments"])
        return tokens


@dataclass(frozen=True)
class Run:
    messages: list[Json]
    """Of its last request. Each earlier request ends before one of the assistant's messages."""
    tools: list[Json]

    def requests(self) -> Iterator[list[Json]]:
        for index, message in enumerate(self.messages):
            if message["role"] == "assistant":
                yield self.messages[:index]
        yield self.messages


@dataclass
class Tally:
    """Of the runs at one window. `new` and `read` are of those that overflow on a bare proxy and reach their end."""

    window: int
    runs: int = 0
    overflow: int = 0
    survive: int = 0
    new: int = 0
    read: int = 0

    @property
    def survival(self) -> float:
        return self.survive / self.overflow if self.overflow else 1

    @property
    def read_ratio(self) -> float:
        return self.read / self.new if self.new else 1

    @property
    def is_missed(self) -> bool:
        return self.survival < LEAST_SURVIVAL or self.read_ratio > MOST_READ_RATIO


class Player:
    """Plays one run at one window."""

    def __init__(self, run: Run, window: int, counter: Counter) -> None:
        self._run = run
        self._window = window
        self._counter = counter
        self._tool_tokens = counter.text(json.dumps(run.tools))

    async def play(self, tally: Tally) -> None:
        tally.runs += 1
        new = await self._count(self._run.messages)
        if new < self._window:
            return
        tally.overflow += 1

        read = self._tool_tokens
        last_prompt: list[Json] = []
        for messages in self._run.requests():
            prompt = await self._as_sent(messages)
            if prompt is None:
                return
            read += self._counter.messages(prompt[_shared_length(last_prompt, prompt) :])
            last_prompt = prompt
        tally.survive += 1
        tally.new += new
        tally.read += read

    async def _as_sent(self, messages: list[Json]) -> list[Json] | None:
        """None where the client gets the overflow error."""
        if await self._fits(messages):
            return messages
        shortenings = Shortenings({"messages": messages, "tools": self._run.tools}, self._window, may_clear=True)
        while shortening := await shortenings.next(self._count):
            if await self._fits(shortening.messages):
                return shortening.messages
        return None

    async def _fits(self, messages: list[Json]) -> bool:
        return await self._count(messages) + _LEAST_ROOM <= self._window

    async def _count(self, messages: list[Json]) -> int:
        return self._tool_tokens + self._counter.messages(messages)


def _shared_length(earlier: list[Json], later: list[Json]) -> int:
    for index, message in enumerate(earlier):
        if message != later[index]:
            return index
    return len(earlier)


def recorded_runs(folder: Path) -> Iterator[Run]:
    for _, turns in groupby(pi_runs.turns(folder), key=lambda turn: turn.file):
        *_, last = turns
        tools = [{"type": "function", "function": function} for function in last.tools.functions]
        yield Run([{"role": "system", "content": pi_runs.SYSTEM}, *last.history()], tools)


async def play_all(runs: Iterator[Run], counter: Counter) -> list[Tally]:
    tallies = [Tally(window) for window in WINDOWS]
    for run in runs:
        for tally in tallies:
            await Player(run, tally.window, counter).play(tally)
    return tallies


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_runs", description=__doc__)
    parser.add_argument("runs", type=Path, help="a folder with pi's transcript*.json files, at any depth")
    folder = parser.parse_args().runs

    counter = Counter(Tokenizer.from_str(json.dumps(hub_json(REPO, "tokenizer.json"))))
    tallies = asyncio.run(play_all(recorded_runs(folder), counter))
    if not tallies[0].runs:
        parser.error(f"{folder} has no recorded runs")

    print(f"{'window':>8}{'runs':>7}{'overflow on bare':>18}{'reach their end':>20}{'read over new':>15}")
    for tally in tallies:
        survivors = f"{tally.survive} ({tally.survival:.1%})"
        verdict = "  MISSED" if tally.is_missed else ""
        print(f"{tally.window:8}{tally.runs:7}{tally.overflow:18}{survivors:>20}{tally.read_ratio:15.2f}{verdict}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "whole_runs.json").write_text(json.dumps([asdict(tally) for tally in tallies]))
    raise SystemExit(any(tally.is_missed for tally in tallies))


if __name__ == "__main__":
    main()
