"""What the guard adds to one turn on an idle proxy, with a real llama-server."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.figure import Figure
from benchmarks.pair import Pair
from rig import scripted
from rig.llama import LlamaServer
from rig.proxy import Proxy
from rig.turns import PATHS, request_body

LONG_PROMPT = 100_000
ROOM = 4000


def short(pair: Pair) -> Iterator[Figure]:
    with LlamaServer() as server:
        server.start(scripted.model("thinker"), 40192)
        for prefix in ("hosted_vllm", "openai"):
            fresh = pair.serve(server.api_base, prefix)
            # The window is due to be read on every turn, as it is after a pause of a second or more.
            due = pair.serve(server.api_base, prefix, window_max_age_seconds=0)
            for model, stream in itertools.product((fresh, due), (True, False)):
                case = "streamed" if stream else "whole"
                if model == due:
                    case += ", window due"
                times = pair.medians(partial(_turn_milliseconds, model=model, stream=stream), rounds=100)
                yield Figure(f"a short turn, {prefix}/, {case}: ms", *times, most_ratio=1.05)


def _turn_milliseconds(proxy: Proxy, model: str, stream: bool) -> float:
    time.sleep(0.03)  # until both proxies have logged their last turn
    began = time.perf_counter()
    assert proxy.ask(model, stream=stream).text == scripted.ANSWER_TEXT
    return 1000 * (time.perf_counter() - began)


def long(pair: Pair) -> Iterator[Figure]:
    """One conversation grows by a turn through each proxy in turn, so both find the server's cache warm."""
    said = {"role": "assistant", "content": scripted.ANSWER_TEXT}
    messages = [{"role": "user", "content": " the" * 980}, said] * 100
    with LlamaServer() as server:
        server.start(scripted.model("thinker"), LONG_PROMPT + ROOM, "--parallel", "1")
        model = pair.serve(server.api_base)

        def first_token_milliseconds(proxy: Proxy) -> float:
            time.sleep(0.5)
            messages.append({"role": "user", "content": "Go on."})
            body = request_body(model, messages, "chat", True, 16384, True)
            began = time.perf_counter()
            with proxy.http.stream("POST", PATHS["chat"], json=body, timeout=900) as response:
                heard = [time.perf_counter() for line in response.iter_lines() if "reasoning_content" in line]
            if proxy is pair.guarded:  # the prompt was counted, and the limit fitted to the room
                assert int(response.headers["x-guards-max-output-tokens"]) < 2 * ROOM
            messages.append(said)
            return 1000 * (heard[0] - began)

        first_token_milliseconds(pair.bare)
        times = pair.medians(first_token_milliseconds, rounds=20)
    yield Figure("the next turn of 100,000 tokens: first token, ms", *times, most_ratio=1.10)
