"""How often SmolLM3-3B makes the right call on BFCL's problems, by four ways of bounding its thought.

The targets are 80% right, and no worse than either alternative. The wrap-up was tuned on the first 50 problems.

Each reply is saved as it comes, so a run can be stopped and started again.
"""

import argparse
import asyncio
import hashlib
import json
from contextlib import ExitStack
from pathlib import Path

from openai import APIStatusError, AsyncOpenAI

from benchmarks import RESULTS, bfcl, gsm8k, release
from benchmarks.calls_forge import Forge
from litellm_guards.rules import Json
from litellm_guards.rules.wording import WRAP_UP_WITH_TOOLS
from rig import llama_build, smollm3
from rig.llama import LlamaServer
from rig.proxy import MASTER_KEY, Proxy, config, deployment

REPLIES = RESULTS / "calls.jsonl"
WAYS = ("limit", "server_budget", "forge", "guard")
BUDGET, LIMIT = 64, 320
SLOTS = 32  # on a CPU, a token costs half as much as with 8
TIMEOUT = 7200
# With no time-outs, so that a busy CPU can't change the result.
GUARDS = {"max_thinking_tokens": BUDGET, "max_silence_seconds": 0, "probe_timeout_seconds": TIMEOUT}
RIVALS_WRAP_UP = (
    "\n\nI have thought enough. If a tool fits, I will call it now, in the given format. "
    "If none fits, or I have its result, I will say so.\n\n"
)
"""Much like the guard's. It is fixed, so that the baselines stand while the guard's words are tuned."""


def request(way: str, problem: bfcl.Problem) -> Json:
    body = {"model": "smollm3", "messages": problem.messages, "tools": problem.tools}
    body |= {"max_tokens": LIMIT, "temperature": 0}
    if way in ("server_budget", "forge"):
        body["extra_body"] = {"thinking_budget_tokens": BUDGET, "reasoning_budget_message": RIVALS_WRAP_UP}
    return body


def key(way: str, problem: bfcl.Problem) -> str:
    guards = [BUDGET, WRAP_UP_WITH_TOOLS] if way == "guard" else None
    return hashlib.sha256(json.dumps([way, guards, request(way, problem)]).encode()).hexdigest()


def saved() -> dict[str, Json]:
    lines = REPLIES.read_text().splitlines() if REPLIES.exists() else []
    return {row["key"]: row for row in map(json.loads, lines)}


async def solve(way: str, problem: bfcl.Problem, api_base: str) -> Json:
    row = {"key": key(way, problem), "way": way, "id": problem.id}
    async with AsyncOpenAI(base_url=api_base, api_key=MASTER_KEY, timeout=TIMEOUT, max_retries=0) as client:
        try:
            reply = await client.chat.completions.create(**request(way, problem))
        except APIStatusError as error:
            return row | {"error": error.message, "calls": []}
    choice = reply.choices[0]
    row["tokens"] = reply.usage.completion_tokens if reply.usage else None
    calls = [[call.function.name, call.function.arguments] for call in choice.message.tool_calls or ()]
    thought = getattr(choice.message, "reasoning_content", None)
    return row | {"finish": choice.finish_reason, "thought": thought, "text": choice.message.content, "calls": calls}


async def run(missing: list[tuple[bfcl.Problem, list[str]]], api_bases: dict[str, str]) -> None:
    slots = asyncio.Semaphore(SLOTS)

    async def solve_and_save(problem: bfcl.Problem, ways: list[str]) -> None:
        async with slots:  # one way after the other, so that the server reads the prompt once
            for way in ways:
                row = await solve(way, problem, api_bases[way])
                with REPLIES.open("a") as file:
                    file.write(json.dumps(row) + "\n")

    await asyncio.gather(*(solve_and_save(problem, ways) for problem, ways in missing))


def start(stack: ExitStack, ways: set[str], url: str | None) -> dict[str, str]:
    """Start what these ways need, and return the API base of each."""
    if url is None:
        server = stack.enter_context(LlamaServer(binary=llama_build.native_server()))
        url = server.start(smollm3.model(), 2048 * SLOTS, "--parallel", str(SLOTS), threads=2).url
    api_bases = dict.fromkeys(ways, f"{url}/v1")
    if "forge" in ways:
        api_bases["forge"] = f"{stack.enter_context(Forge()).start(url, TIMEOUT).url}/v1"
    model = deployment("smollm3", f"{url}/v1", params={"timeout": TIMEOUT}, guards=GUARDS)
    for way in filter(is_guard, ways):
        api_bases[way] = start_guard(stack, way, config(model)).api_base
    return api_bases


def is_guard(way: str) -> bool:
    """Today's guard is `guard`, and that of an earlier commit is `guard@COMMIT`."""
    return way.partition("@")[0] == "guard"


def start_guard(stack: ExitStack, way: str, settings: Json) -> Proxy:
    _, _, revision = way.partition("@")
    if revision:
        return release.start(stack, revision, settings)
    return stack.enter_context(Proxy()).start(settings)


def score(way: str, problems: list[bfcl.Problem]) -> str:
    done, total = saved(), len(problems)
    rows = [done[key(way, problem)] for problem in problems]
    right = sum(bfcl.is_right(row["calls"], problem) for row, problem in zip(rows, problems, strict=True))
    low, high = gsm8k.wilson(right, total)
    called, errors = sum(bool(row["calls"]) for row in rows), sum("error" in row for row in rows)
    # An error has no count, so say how many replies the sum is of.
    tokens = [row["tokens"] for row in rows if row.get("tokens") is not None]
    return (
        f"{way:14} made a call {called}/{total}   right {right}/{total} ({low:.0%} to {high:.0%})   errors {errors}"
        f"   output tokens {sum(tokens)} in {len(tokens)} replies"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="a file in BFCL's format")
    parser.add_argument("--answers", type=Path, help="its answers (default: NAME-answers.jsonl beside it)")
    parser.add_argument("--first", type=int, default=50, help="how many problems (default: 50)")
    parser.add_argument("--skip", type=int, default=0, help="how many to pass over before those (default: 0)")
    parser.add_argument("--against", metavar="COMMIT", help="also run the guard of this commit")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--again", action="store_true", help="ask again where these ways have a saved reply")
    parser.add_argument("--server", help="the URL of a llama-server that already runs the model, without /v1")
    options = parser.parse_args()
    if options.first < 1 or options.skip < 0:
        parser.error("--first must be 1 or more, and --skip 0 or more")
    if options.against:
        options.ways = [*options.ways, f"guard@{options.against}"]

    answers = options.answers or options.problems.with_stem(f"{options.problems.stem}-answers")
    problems = bfcl.read(options.problems, answers)[options.skip :][: options.first]
    RESULTS.mkdir(parents=True, exist_ok=True)
    done = {} if options.again else saved()
    missing = [(problem, [way for way in options.ways if key(way, problem) not in done]) for problem in problems]
    if needed := {way for _, ways in missing for way in ways}:
        with ExitStack() as stack:
            asyncio.run(run(missing, start(stack, needed, options.server)))
    print(*(score(way, problems) for way in options.ways), sep="\n")


if __name__ == "__main__":
    main()
