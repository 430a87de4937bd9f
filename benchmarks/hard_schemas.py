"""What the guard adds to a turn whose tools are very many, very large or full of patterns."""

import itertools
import json
from collections.abc import Iterator

from benchmarks.figure import Figure
from benchmarks.pair import Pair, cpu_seconds
from litellm_guards.rules import Json
from rig.fakes.generic import FakeServer
from rig.fakes.script import Finish, Step, call, say
from rig.proxy import Proxy

MOST_EXTRA_SECONDS = 0.5
_numbers = itertools.count()


def _tool(name: str, properties: Json) -> Json:
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def _patterns() -> tuple[list[Json], list[Step]]:
    item = {"type": "string", "allOf": [{"pattern": rf"^\w{{1,{150 + extra}}}$"} for extra in range(70)]}
    tools = [_tool("tag", {"tags": {"type": "array", "items": item}})]
    return tools, [*call("tag", json.dumps({"tags": ["a"] * 20})), Finish("tool_calls")]


def _many_tools() -> tuple[list[Json], list[Step]]:
    tools = [_tool(f"tool_{next(_numbers)}", {}) for _ in range(3000)]  # new names, so that no cache helps
    return tools, [*say("It is done, and nothing more is needed."), Finish()]


def _large_schema() -> tuple[list[Json], list[Step]]:
    properties = {f"key{number}": {"type": "string", "description": "Of no use. " * 6} for number in range(5000)}
    calls = [step for index in range(100) for step in call("set", f'{{"key{index}":"a"}}', index)]
    return [_tool("set", properties)], [*calls, Finish("tool_calls")]


CASES = {
    "70 patterns on a call of 20 items": _patterns,
    "3,000 tools and a plain answer": _many_tools,
    "a schema of 500 KB and 100 calls": _large_schema,
}


def schemas(pair: Pair) -> Iterator[Figure]:
    for name, case in CASES.items():
        with FakeServer() as server:
            model = pair.serve(server.api_base)

            def seconds(proxy: Proxy, case=case, server=server, model=model) -> float:
                tools, server.script = case()
                before = cpu_seconds(proxy)
                reply = proxy.ask(model, stream=True, tools=tools)
                assert (reply.error, reply.report) == (None, None)
                return cpu_seconds(proxy) - before

            guarded, bare = pair.medians(seconds, rounds=3)
        yield Figure(f"{name}: CPU, s", guarded, bare, most=round(bare + MOST_EXTRA_SECONDS, 3))
