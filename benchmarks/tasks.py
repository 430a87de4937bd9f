"""How SmolLM3-3B scores on tasks of several steps from tool-eval-bench, by three ways of bounding its thought.

The target is to score above both alternatives, on fewer tokens than forge, and no lower than llama.cpp on restraint and
injection.

Each generation is saved as it comes. So a run can be stopped and started again, and after a change to the guard it
pays only for the generations that differ.
"""

import argparse
import asyncio
import json
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks import RESULTS, tasks_suite
from benchmarks.calls import BUDGET, GUARDS, RIVALS_WRAP_UP, TIMEOUT, is_guard, start_guard
from benchmarks.calls_forge import Forge
from benchmarks.tasks_relay import Conversation, Generation, Relay
from benchmarks.tasks_server import AT_ONCE, Slots, serve
from benchmarks.tasks_suite import HALVES, POINTS, Task
from litellm_guards.rules import Json
from rig import smollm3
from rig.proxy import config, deployment

LIMIT = 768
FOLDER = RESULTS / f"tasks-{BUDGET}-{LIMIT}"
WAYS = ("server_budget", "forge", "guard")
TURNS = 6  # the longest task takes four calls and an answer


def start(stack: ExitStack, way: str, relay: Relay) -> str:
    """Start what this way puts before the server, and return its API base."""
    if way == "forge":
        return f"{stack.enter_context(Forge()).start(relay.url, TIMEOUT).url}/v1"
    if is_guard(way):
        # Under `hosted_vllm/`, LiteLLM drops `additionalProperties`, so the model would see other tools.
        model = deployment("smollm3", relay.api_base, "openai", params={"timeout": TIMEOUT}, guards=GUARDS)
        return start_guard(stack, way, config(model)).api_base
    return relay.api_base


def result_path(way: str, task: Task) -> Path:
    return FOLDER / f"{task.name}-{way}.json"


def saved(way: str, task: Task) -> Json | None:
    path = result_path(way, task)
    return json.loads(path.read_text()) if path.exists() else None


async def solve(way: str, task: Task, api_base: str, relay: Relay) -> None:
    fields = {"max_tokens": LIMIT, "id_slot": task.number}
    if not is_guard(way):
        fields |= {"thinking_budget_tokens": BUDGET, "reasoning_budget_message": RIVALS_WRAP_UP}
    for _ in range(2 * TURNS):
        conversation = relay.conversations[task.number] = Conversation()
        result = await tasks_suite.run(task, api_base, fields, TURNS, TIMEOUT)
        if not conversation.is_stale:
            break
    else:
        raise RuntimeError(f"{task.name}, {way}: the saved generations never fit")
    row = {"points": result.points, "summary": result.summary, "log": result.raw_log}
    row["generations"] = [described(*each) for each in conversation.generations]
    row["tokens"] = sum(generation["tokens"] for generation in row["generations"])
    result_path(way, task).write_text(json.dumps(row))
    print(f"{task.name} {way:14} {result.points}/{POINTS} {row['tokens']:5} tokens  {result.summary}", flush=True)


def described(body: Json, generation: Generation) -> Json:
    reply = generation.reply()
    choice = reply["choices"][0] if "choices" in reply else {"message": {}, "finish_reason": reply["error"]}
    asked = {"after": body["messages"][-1], "tool_choice": body.get("tool_choice")}
    return asked | {"wrote": choice["message"], "end": choice["finish_reason"], "tokens": generation.tokens}


def run(tasks: list[Task], ways: list[str], url: str | None) -> None:
    for way, task in product(ways, tasks):
        result_path(way, task).unlink(missing_ok=True)
    with ExitStack() as stack:
        url = url or serve(stack, smollm3.model(), FOLDER / "prompts")
        slots = Slots(url)
        relays = {way: stack.enter_context(Relay(url, FOLDER / "generations", slots.ready)) for way in ways}
        api_bases = {way: start(stack, way, relay) for way, relay in relays.items()}
        room = asyncio.Semaphore(AT_ONCE)

        async def each_way(task: Task) -> None:
            async with room:
                for way in ways:  # one after the other, since they may share generations
                    await solve(way, task, api_bases[way], relays[way])
                slots.free(task.number)

        async def each_task() -> None:
            await asyncio.gather(*map(each_way, tasks))

        asyncio.run(each_task())


def score(way: str, tasks: list[Task]) -> str:
    """A turn that ends in an error fails its task. The package's own total would leave that task out."""
    rows = [(task.kind, row) for task in tasks if (row := saved(way, task))]

    def points(kind: str | None = None) -> str:
        each = [row["points"] for its_kind, row in rows if kind in (None, its_kind)]
        return f"{sum(each)}/{POINTS * len(each)}"

    kinds = "   ".join(f"{kind} {points(kind)}" for kind in ("steps", "restraint", "injection"))
    tokens, missing = sum(row["tokens"] for _, row in rows), len(tasks) - len(rows)
    return f"{way:14} score {points():>5}   {kinds}   tokens written {tokens}" + f"   NOT RUN {missing}" * bool(missing)


def show(way: str, task: Task) -> None:
    if not (row := saved(way, task)):
        return
    print(f"== {task.name}, {way}: {row['points']}/{POINTS}. {row['summary']}\n-- at the server")
    for number, each in enumerate(row["generations"], 1):
        after, wrote = each["after"], each["wrote"]
        print(f"{number}. {each['tokens']} tokens, tool_choice {each['tool_choice']}, end {each['end'] or 'hung up'}")
        parts = {f"after {after['role']}": str(after.get("content") or after.get("reasoning_content"))[:400]}
        parts |= {"thought": wrote.get("reasoning_content"), "text": wrote.get("content")}
        parts["calls"] = [" ".join(call["function"].values()) for call in wrote.get("tool_calls", ())]
        print(*(f"   {name}: {part!r}" for name, part in parts.items() if part), sep="\n")
    print("-- at the client")
    for line in row["log"].splitlines():
        if line.startswith(("assistant_turn", "tool_call=", "tool_result=", "error=", "note=")):
            print(f"   {line[:240]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", nargs="+", choices=HALVES, default=HALVES)
    parser.add_argument("--tasks", type=int, default=5, help="how many of each half (default: 5)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--against", metavar="COMMIT", help="also run the guard of this commit")
    parser.add_argument("--demand", action="store_true", help="only tasks of several steps, with each call demanded")
    parser.add_argument("--server", help="the URL that --serve printed")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--serve", action="store_true", help="only start and warm the server, and keep it up")
    instead.add_argument("--scores", action="store_true", help="only print the saved scores")
    instead.add_argument("--show", nargs="+", metavar="TASK", help="only print these tasks' saved conversations")
    options = parser.parse_args()
    if options.tasks < 1:
        parser.error("--tasks must be 1 or more")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that what was started is stopped

    if options.against:
        options.ways = [*options.ways, f"guard@{options.against}"]
    by_id = {task.scenario.id: task for task in tasks_suite.tasks()}
    if options.demand:
        by_id = {name: replace(task, demands_calls=True) for name, task in by_id.items() if task.kind == "steps"}
    if options.serve:
        with ExitStack() as stack:
            print(serve(stack, smollm3.model(), FOLDER / "prompts"), flush=True)
            signal.pause()
    elif options.show:
        if not by_id.keys() >= set(options.show):
            parser.error(f"the tasks are {', '.join(by_id)}")
        for name, way in product(options.show, options.ways):
            show(way, by_id[name])
    else:
        halves = {half: [t for t in by_id.values() if t.half == half][: options.tasks] for half in options.half}
        if not options.scores:
            run([task for tasks in halves.values() for task in tasks], options.ways, options.server)
        for half, tasks in halves.items():
            print(f"\n{half}: {', '.join(f'{task.name} ({task.kind})' for task in tasks)}")
            print(*(score(way, tasks) for way in options.ways), sep="\n")


if __name__ == "__main__":
    main()
