"""A cut thought on a server with one slot, while another user waits for it."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.figure import Figure
from benchmarks.pair import Pair
from litellm_guards.rules.wording import WRAP_UP
from rig import llama_build, scripted, turns
from rig.llama import LlamaServer
from rig.process import wait_for
from rig.proxy import Proxy

BUDGET = 3000


def queue(pair: Pair) -> Iterator[Figure]:
    """The baseline is llama.cpp's own budget, through the bare proxy."""
    with LlamaServer(binary=llama_build.native_server()) as server, ThreadPoolExecutor() as users:
        server.start(scripted.model("ruminator"), 16384, "--parallel", "1")
        model = pair.serve(server.api_base, max_thinking_tokens=BUDGET, loop_detection=False)
        own_budget = {"thinking_budget_tokens": BUDGET, "reasoning_budget_message": WRAP_UP}

        def other_user() -> None:
            wait_for(server.busy_slots)
            with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
                turns.ask(http, "model", limit=BUDGET)

        def seconds_to_answer(proxy: Proxy) -> float:
            fields = own_budget if proxy is pair.bare else {}
            waiting = users.submit(other_user)
            began = time.perf_counter()
            reply = proxy.ask(model, stream=True, **fields)
            seconds = time.perf_counter() - began
            assert reply.text == scripted.ANSWER_TEXT
            waiting.result()
            return seconds

        yield Figure("one slot, another user waiting: the answer, s", *pair.medians(seconds_to_answer, rounds=3), 1.2)
