"""Thousands of mixed turns. The baseline is the same proxy after the first of them."""

import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from benchmarks.figure import Figure
from benchmarks.pair import Pair
from rig import llama_build, scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import Json
from rig.fakes.script import Finish, Step, muse, say
from rig.llama import LlamaServer
from rig.proxy import Proxy
from rig.turns import PATHS, TOOL, request_body

ROUNDS = 10
WARM_ROUNDS = 2
TURNS_A_ROUND = 2000
AT_ONCE = 16


def soak(pair: Pair) -> Iterator[Figure]:
    proxy = pair.guarded
    wrong_turns = 0
    vitals = []
    newer = llama_build.native_server()  # it ends thoughts in place, and the fake's empty turns take second requests
    with LlamaServer(binary=newer) as real, FakeLlama(_echo) as echo, ThreadPoolExecutor(AT_ONCE) as pool:
        real.start(scripted.model("ruminator"), 8192)
        models = [
            (pair.serve(real.api_base, prefix), pair.serve(echo.api_base, prefix))
            for prefix in ("hosted_vllm", "openai")
        ]
        for round_number in range(ROUNDS):
            numbers = range(round_number * TURNS_A_ROUND, (round_number + 1) * TURNS_A_ROUND)
            were_right = list(pool.map(partial(_turn, proxy, models), numbers))
            wrong_turns += were_right.count(False)
            # The relaunch falls in the middle of these.
            doomed = [pool.submit(_doomed, proxy, models[number % 2][0]) for number in range(AT_ONCE)]
            time.sleep(0.5)
            real.start(scripted.model("ruminator"), 8192 + 256 * (round_number + 1))
            for turn in doomed:
                turn.result()
            if round_number + 1 in (WARM_ROUNDS, ROUNDS):
                vitals.append(_vitals(proxy))
    early, late = vitals
    for name in early:
        yield Figure(f"after {ROUNDS * TURNS_A_ROUND} turns: {name}", late[name], early[name], most_ratio=1.1)
    yield Figure("turns that failed, or got another's limits or text", wrong_turns, 0, most=0)


def _echo(body: Json) -> list[Step]:
    """It says the prompt back: plainly, in a leaked call, or only once its thought is closed for it."""
    content = body["messages"][0]["content"]
    prompt = content if isinstance(content, str) else content[0]["text"]
    if "continue_final_message" in body:
        return [*say(prompt), Finish()]
    if "empty" in prompt:
        return [*muse(5), Finish()]
    if "leak" in prompt:
        return [*muse(5), *say(json.dumps({"name": TOOL["name"], "arguments": {"path": prompt}})), Finish()]
    return [*muse(5), *say(prompt), Finish()]


def _turn(proxy: Proxy, models: list[tuple[str, str]], number: int) -> bool:
    """Whether it got its own limits and its own text."""
    chance = random.Random(number)
    real, echo = chance.choice(models)
    api = chance.choice(list(PATHS))
    stream = chance.random() < 0.5
    kind = chance.choice(["echo", "leak", "empty", "stop", "answer", "leave"])
    # These differ from those of the turns beside it, and fit the smallest window.
    budget = 10 + number % 50
    limit = 600 + number % 5000
    if kind == "leave":
        with proxy.http.stream("POST", PATHS[api], json=request_body(real, "Hello", api, True, None, False)) as left:
            return bool(next(left.iter_raw())) and left.is_success
    guards = {"max_thinking_tokens": budget, "on_thinking_cut": "answer" if kind == "answer" else "stop"}
    model = real if kind in ("stop", "answer") else echo
    prompt = f"{kind}-{number}"
    reply = proxy.ask(model, prompt, api=api, stream=stream, limit=limit, tools=kind == "leak", guards=guards)
    outcomes = {
        "echo": reply.text == prompt,
        "empty": reply.text == prompt,
        "leak": [json.loads(arguments) for _, arguments in reply.calls] == [{"path": prompt}],
        "stop": reply.output_tokens == budget,
        "answer": reply.text == scripted.ANSWER_TEXT,
    }
    bounds = reply.header("max-thinking-tokens"), reply.header("max-output-tokens")
    return outcomes[kind] and bounds == (budget, limit)


def _doomed(proxy: Proxy, model: str) -> None:
    proxy.ask(model, stream=True, guards={"max_thinking_tokens": 600})


def _vitals(proxy: Proxy) -> dict[str, float]:
    time.sleep(6)  # until idle connections have closed
    objects = proxy.http.get("/spy/objects").json()
    process = psutil.Process(proxy.pid)
    return {
        "memory, MB": process.memory_info().rss / 1e6,
        "file descriptors": process.num_fds(),
        "tasks": proxy.http.get("/spy/tasks").json(),
        "objects": objects["all"],
    }
