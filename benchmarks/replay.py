"""Replays real agent turns through a real proxy with the guard's defaults. Exits 1 if a healthy turn changed.

A fake server plays each turn as it was recorded. The runs are a checkout of fred-chen/pi-bench at 33bb7fd. That has
no licence, so none of it is in this repository, and no text of it is printed.
"""

import argparse
import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from benchmarks import pi_runs
from benchmarks.pi_runs import SYSTEM, Call, Output, RecordedTurn, calls_in_text, parsed
from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, Step, call, words
from rig.proxy import Proxy, config, deployment
from rig.turns import PATHS, Json, Reply

HEALTHY, ANSWERS, AS_TEXT = "healthy turns with valid calls", "finished answers", "calls left as text"
REFUSED, TOLERATED = "invalid calls that pi refused", "invalid calls that pi ran"
GROUPS = (HEALTHY, ANSWERS, AS_TEXT, REFUSED, TOLERATED)
APIS = ("chat", "messages", "chat", "responses", "chat")  # an odd number, so that each is both streamed and whole
PIECE_WORDS, MOST_PIECES = 4, 24
SERVERS = 3  # each plays one turn at a time, so all that it is asked belongs to that turn
NO = Output("", "No.", [])


def group_of(turn: RecordedTurn) -> str | None:
    """None for a turn that was aborted, failed, ran to its limit or had nothing."""
    output = turn.output
    if turn.stop_reason not in ("toolUse", "stop"):
        return None
    if not all(map(turn.tools.allow, output.calls)):
        return REFUSED if turn.refused_by_pi else TOLERATED
    if output.calls:
        return HEALTHY
    if output.text.strip():
        return ANSWERS
    return AS_TEXT if calls_in_text(output.thought) else None


def outputs(group: str, turn: RecordedTurn) -> Iterator[Output]:
    """What the server plays for the first request of a turn, and for each one after it."""
    yield turn.output
    if group == AS_TEXT:
        yield from itertools.repeat(Output("", "", calls_in_text(turn.output.thought)))
    if group in (REFUSED, TOLERATED):
        yield from turn.later_outputs()
    yield from itertools.repeat(NO)


def steps(output: Output) -> list[Step]:
    total = sum(len(text.split()) for text in (output.thought, output.text, *(each[1] for each in output.calls)))
    size = max(PIECE_WORDS, -(-total // MOST_PIECES))

    def pieces(text: str) -> list[str]:
        parts = words(text)
        return ["".join(parts[at : at + size]) for at in range(0, len(parts), size)]

    played: list[Step] = [{"reasoning_content": piece} for piece in pieces(output.thought)]
    played += [{"content": piece} for piece in pieces(output.text)]
    for index, (name, arguments) in enumerate(output.calls):
        played += call(name, "", index)
        played += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces(arguments)]
    return [*played, Finish(output.finish)]


class Player(FakeLlama):
    def __init__(self, model: str) -> None:
        self.model = model
        self.outputs: Iterator[Output] = iter(())
        self.requests = 0
        super().__init__(self._next_output, window=1_000_000)  # every recorded prompt fitted its own server

    def load(self, outputs: Iterator[Output]) -> None:
        self.outputs, self.requests = outputs, 0
        self.received.clear()  # thousands of histories would fill the memory

    def _next_output(self, _: Json) -> list[Step]:
        self.requests += 1
        return steps(next(self.outputs))


def _as_messages(message: Json) -> Json:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": message["content"]}] if message["content"] else []
    for each in message.get("tool_calls", ()):
        name, arguments = each["function"]["name"], each["function"]["arguments"]
        blocks.append({"type": "tool_use", "id": each["id"], "name": name, "input": parsed(arguments)})
    return {"role": message["role"], "content": blocks}


def _as_responses(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    said = [{"role": message["role"], "content": message["content"]}] if message["content"] else []
    calls = message.get("tool_calls", ())
    return said + [{"type": "function_call", "call_id": each["id"], **each["function"]} for each in calls]


def request(turn: RecordedTurn, api: str, last: int) -> Json:
    history, functions = turn.history(last), turn.tools.functions
    if api == "chat":
        tools = [{"type": "function", "function": each} for each in functions]
        return {"prompt": [{"role": "system", "content": SYSTEM}, *history], "tools": tools}
    if api == "messages":
        tools = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions
        ]
        return {"prompt": [*map(_as_messages, history)], "tools": tools, "system": SYSTEM}
    items = [item for message in history for item in _as_responses(message)]
    return {"prompt": items, "tools": [{"type": "function", **each} for each in functions], "instructions": SYSTEM}


def _values(calls: list[Call]) -> list[object]:
    return [(name, parsed(arguments or "{}")) for name, arguments in calls]


def changes(recorded: Output, reply: Reply, api: str) -> list[str]:
    # Messages gives the arguments as an object, which has no bytes to compare.
    same_calls = _values(reply.calls) == _values(recorded.calls) if api == "messages" else reply.calls == recorded.calls
    differs = {
        f"an error with status {reply.status}": reply.error is not None,
        "thought": reply.thought != recorded.thought,
        "text": reply.text != recorded.text,
        "calls": not same_calls,
        "finish reason": reply.finishes != [recorded.finish],
    }
    return [part for part, is_different in differs.items() if is_different]


@dataclass(frozen=True)
class Result:
    group: str
    turn: RecordedTurn
    way: str
    changes: list[str]
    asked_again: bool
    calls: list[Call]
    """Those that the client got."""

    @property
    def has_valid_calls(self) -> bool:
        return bool(self.calls) and all(map(self.turn.tools.allow, self.calls))

    @property
    def has_the_written_call(self) -> bool:
        return _values(self.calls) == _values(calls_in_text(self.turn.output.thought))

    @property
    def is_unexpected(self) -> bool:
        if self.group in (HEALTHY, ANSWERS):
            return bool(self.changes) or self.asked_again
        return not self.has_the_written_call if self.group == AS_TEXT else self.outcome == "other"

    @property
    def outcome(self) -> str:
        """Of an invalid call."""
        if self.asked_again:
            return "sent back"
        if self.has_valid_calls:
            return "repaired"
        return "other" if self.changes else "passed"


def replay(
    proxy: Proxy, players: list[Player], groups: dict[str, list[RecordedTurn]], apis: Sequence[str], last: int
) -> list[Result]:
    idle: SimpleQueue[Player] = SimpleQueue()
    for player in players:
        idle.put(player)

    def play(job: tuple[str, int, RecordedTurn]) -> Result:
        group, number, turn = job
        api, stream = apis[number % len(apis)], number % 2 == 0
        player = idle.get()
        try:
            player.load(outputs(group, turn))
            sent = request(turn, api, last if group in (HEALTHY, ANSWERS) else 0)
            reply = proxy.ask(player.model, api=api, stream=stream, **sent)
            way = f"{api}, {'streamed' if stream else 'whole'}"
            return Result(group, turn, way, changes(turn.output, reply, api), player.requests > 1, reply.calls)
        except Exception as error:
            error.add_note(f"in {turn.file}, message {turn.index}")
            raise
        finally:
            idle.put(player)

    jobs = [(group, number, turn) for group, turns in groups.items() for number, turn in enumerate(turns)]
    with ThreadPoolExecutor(len(players)) as pool:
        return list(pool.map(play, jobs))


def report(results: list[Result], found: dict[str, list[RecordedTurn]], last: int) -> Iterator[str]:
    groups = {group: [result for result in results if result.group == group] for group in GROUPS}
    yield f"\n{'':32}" + "".join(
        f"{name:>17}" for name in ("found", "turns", "changed", "asked again", "ended as a call")
    )
    for group, rows in groups.items():
        counts = [len(found[group]), len(rows), sum(bool(row.changes) for row in rows)]
        counts += [sum(row.asked_again for row in rows), sum(bool(row.calls) for row in rows)]
        yield f"{group:32}" + "".join(f"{count:17}" for count in counts)

    right = [row for row in groups[AS_TEXT] if row.has_the_written_call]
    asked = sum(row.asked_again for row in right)
    yield f"\n{AS_TEXT}: {len(right)} ended as the call that was written, {asked} of them when asked again"
    for group in (REFUSED, TOLERATED):
        outcomes = Counter(row.outcome for row in groups[group])
        invalid = sum(not row.turn.tools.allow(each) for row in groups[group] for each in row.turn.output.calls)
        yield (
            f"{group}: {invalid} calls in {len(groups[group])} turns. {outcomes['repaired']} turns repaired with no "
            f"second request, {outcomes['sent back']} sent back to the model, {outcomes['passed']} passed as they "
            f"came, {outcomes['other']} changed otherwise. "
            f"{sum(row.has_valid_calls for row in groups[group])} ended in valid calls"
        )

    yield "\nNo model was asked. What the fake server plays for a second request is assumed:"
    yield "- after a call left as text, that call, made properly. A real model may not make it"
    yield "- after an invalid call, the model's next recorded turn"
    yield f'- after a healthy turn or a finished answer, "{NO.text}"'
    if last:
        yield f"Healthy turns and answers had the task and the last {last} messages, the others all of them."
    yield f"A turn comes in pieces of {PIECE_WORDS} words, or about {MOST_PIECES} larger ones, each counted as a token."
    yield "; ".join(f"{way}: {count}" for way, count in sorted(Counter(row.way for row in results).items()))

    for row in results:
        if row.is_unexpected:
            what = f"changed ({', '.join(row.changes)})" if row.changes else "unchanged"
            what += " and asked again" * row.asked_again
            yield f"{what}: {row.turn.file}, message {row.turn.index} ({row.group}; {row.way})"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="a folder with transcript*.json files, at any depth")
    parser.add_argument("--healthy", type=int, default=5000, metavar="N", help="healthy turns to play (default: 5000)")
    parser.add_argument("--others", type=int, metavar="N", help="turns to play of each other group (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="of the samples (default: 0)")
    parser.add_argument("--api", choices=PATHS, help="this one alone (default: chat, and a fifth on each other one)")
    parser.add_argument(
        "--last",
        type=int,
        default=6,
        metavar="N",
        help="messages before a healthy turn or an answer (default: 6; 0 is all)",
    )
    options = parser.parse_args(arguments)
    if min(options.healthy, options.others or 0, options.last) < 0:
        parser.error("a count must be 0 or more")

    with ExitStack() as stack:
        players = [stack.enter_context(Player(f"model-{number}")) for number in range(SERVERS)]
        proxy = stack.enter_context(Proxy())
        proxy.spawn(config(*(deployment(player.model, player.api_base) for player in players)))

        turns = list(pi_runs.turns(options.runs))
        if not turns:
            parser.error(f"{options.runs} has no transcript*.json with a turn in it")
        found: dict[str, list[RecordedTurn]] = {group: [] for group in GROUPS}
        for turn in turns:
            if group := group_of(turn):
                found[group].append(turn)
        runs, left_out = len({turn.file for turn in turns}), len(turns) - sum(map(len, found.values()))
        print(
            f"{runs} runs, {len(turns)} turns. Left out: {left_out} that were aborted, failed, cut or empty.",
            flush=True,
        )

        samples = {}
        for group, members in found.items():
            shuffled = random.Random(options.seed).sample(
                members, len(members)
            )  # so a small sample begins a larger one
            samples[group] = shuffled[: options.healthy if group == HEALTHY else options.others]
        proxy.wait_until_ready()
        began = time.monotonic()
        results = replay(proxy, players, samples, [options.api] if options.api else APIS, options.last)
        print(f"Played {len(results)} turns in {time.monotonic() - began:.0f} s.")
    print(*report(results, found, options.last), sep="\n")
    raise SystemExit(any(result.changes for result in results if result.group in (HEALTHY, ANSWERS)))


if __name__ == "__main__":
    main()
