"""The whole wire with no proxy and no socket, so that the server's bytes can be split anywhere."""

import asyncio
import json
import re
from itertools import chain, pairwise, zip_longest

import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from litellm_guards.rules.turn import TurnLoop
from litellm_guards.rules.wording import WRAP_UP
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire import transport
from litellm_guards.runtime.wire.merge import Load
from litellm_guards.servers.server import Server
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry
from litellm_guards.telemetry.metrics import Metrics
from litellm_guards.telemetry.record import Api
from rig import turns
from rig.fakes.host import event
from rig.fakes.script import call, say

TELEMETRY = Telemetry(Metrics(CollectorRegistry()))
texts = st.lists(st.text(min_size=1, max_size=5) | st.sampled_from(["[DONE]", "data: {}\n\n", "\u2028"]), max_size=12)
splits = st.lists(st.integers(0, 4000), max_size=30)


def stream_of(deltas, reason="stop"):
    """As llama.cpp writes it, one token to a delta."""

    def chunk(delta, made, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return event({"id": "1", "choices": [choice], "timings": {"prompt_n": 7, "predicted_n": made}})

    usage = event({"id": "1", "choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": len(deltas)}})
    body = b"".join(chunk(delta, made) for made, delta in enumerate(deltas, start=1))
    return body + chunk({}, len(deltas), reason) + usage + b"data: [DONE]\n\n"


class Pieces(httpx.AsyncByteStream):
    def __init__(self, content, cuts):
        self.pieces = [content[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
        self.closed = False

    async def __aiter__(self):
        for piece in self.pieces:
            yield piece

    async def aclose(self):
        self.closed = True


class BusyLoad(Load):
    is_heavy = True


def ask(*generations, cuts=(), stream=True, tools=False, is_busy=False, **guards):
    """The reply, read as a client reads it, with the requests that the server got as `sent`."""
    bodies = [Pieces(generation, cuts) for generation in generations]
    load = BusyLoad() if is_busy else Load()
    sent = []

    def serve(request):
        if request.url.path != turns.PATHS["chat"]:
            return httpx.Response(200, json={"data": [{"owned_by": "llamacpp", "meta": {"n_ctx": 99999}}]})
        sent.append(request.content)
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=bodies[len(sent) - 1])

    async def through_the_guard(request):
        async with httpx.AsyncClient(transport=httpx.MockTransport(serve)) as pool:
            server = Server.at("http://127.0.0.1/v1", "m", None, {}, lambda: pool)
            deployment = Deployment("id", "m", server, Settings(**guards), TELEMETRY)
            attempt = Attempt(deployment, deployment.settings, Api.CHAT)
            await attempt.read_window()
            response = await transport.GuardTransport(attempt, pool, load).handle_async_request(request)
            content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    guarded = httpx.MockTransport(lambda request: asyncio.run(through_the_guard(request)))
    with httpx.Client(base_url="http://127.0.0.1", transport=guarded) as http:
        reply = turns.ask(http, "m", stream=stream, tools=tools)
    assert all(body.closed for body in bodies[: len(sent)])
    reply.sent = sent
    return reply


def thinking(tokens):
    return [{"reasoning_content": token} for token in tokens]


@given(texts, texts, splits, st.booleans(), st.integers(1, 14))
@example([], [], [], True, 1)
def test_any_turn_has_one_finish_and_all_its_text_up_to_the_cut(thought, answer, cuts, stream, budget):
    content = stream_of([*thinking(thought), *({"content": token} for token in answer)])
    reply = ask(content, cuts=cuts, stream=stream, max_thinking_tokens=budget, rescue=False)
    seen = reply.thought, reply.text, reply.finishes, reply.output_tokens, reply.report and reply.report["used"]
    if len(thought) >= budget:
        assert seen == ("".join(thought[:budget]), "", ["length"], budget, budget)
    else:
        assert seen == ("".join(thought), "".join(answer), ["stop"], len(thought) + len(answer), None)


@given(texts, splits, st.booleans())
def test_any_thought_is_carried_on_as_it_was_written(thought, cuts, stream):
    thought = ["Hm", *thought]
    generations = stream_of(thinking([*thought, "more"])), stream_of(say("It is done."))
    reply = ask(*generations, cuts=cuts, stream=stream, max_thinking_tokens=len(thought), on_thinking_cut="answer")
    assert reply.thought == json.loads(reply.sent[1])["messages"][-1]["reasoning_content"] == "".join(thought) + WRAP_UP
    assert (reply.text, reply.finishes, reply.output_tokens) == ("It is done.", ["stop"], len(thought) + 3)


@given(st.integers(0, 10), st.sampled_from(["length", "tool_calls", "stop"]), splits, st.booleans())
def test_wherever_the_limit_falls_only_whole_calls_arrive(short_by, reason, cuts, stream):
    calls = [[name, f'{{"path": "{name} a b"}}'] for name in ("first", "second", "third")]
    deltas = [delta for index, (name, arguments) in enumerate(calls) for delta in call(name, arguments, index)]
    limit = len(deltas) - short_by
    tools = turns.tools_for("chat", [turns.TOOL | {"name": name} for name, _ in calls])
    reply = ask(stream_of(deltas[:limit], reason), cuts=cuts, stream=stream, tools=tools, max_output_tokens=limit)
    assert (reply.calls, reply.finishes) == (calls[: (limit - 1) // 5], ["length"])
    assert "smaller pieces" in reply.report["steer"]


PROSE = [
    "The",
    " a",
    "\n\n",
    " ",
    "0",
    ", ",
    "```",
    "<",
    "[",
    "{",
    '"name"',
    "remove",
    "</think>",
    "<tool_call>",
    "漢",
    "🙂",
]
prose = st.lists(st.sampled_from(PROSE) | st.text(min_size=1, max_size=6), max_size=25)
arguments = st.dictionaries(st.text(max_size=4), st.text(max_size=9) | st.integers(), max_size=3).map(json.dumps)


@st.composite
def fragments_of(draw, calls):
    """The calls in one of the ways that servers write them."""
    has_index = draw(st.booleans())
    has_id = draw(st.booleans())
    is_interleaved = draw(st.booleans())
    runs = []
    for index, (name, text) in enumerate(calls):
        where = {"index": index} if has_index else {}
        in_name = draw(st.integers(1, len(name)))
        in_text = draw(st.lists(st.integers(0, len(text)), max_size=3))
        pieces = [text[start:end] for start, end in pairwise([0, *sorted(in_text), None])]
        functions = [{"name": name[in_name:]}, *({"arguments": piece} for piece in pieces)]
        head = where | ({"id": f"id{index}"} if has_id else {}) | {"function": {"name": name[:in_name]}}
        runs.append([head, *(where | {"function": function} for function in functions)])
    ordered = chain(*zip_longest(*runs)) if has_index and is_interleaved else chain(*runs)
    return [{"tool_calls": [fragment]} for fragment in ordered if fragment]


@settings(max_examples=400)
@given(prose, prose, st.lists(arguments, max_size=4), prose, splits, st.booleans(), st.booleans(), st.data())
def test_a_healthy_turn_is_assembled_as_the_server_sent_it(thought, text, calls, after, cuts, stream, tools, data):
    calls = [[f"tool{index}", text] for index, text in enumerate(calls)]
    after = [*after, "."]
    content = [[{"content": token} for token in tokens] for tokens in (text, after)]
    deltas = [*thinking(["Hm", *thought]), *content[0], *data.draw(fragments_of(calls)), *content[1]]
    reason = "tool_calls" if calls else "stop"

    declared = [{"function": {"name": name}} for name in ("remove", "tool0", "tool1", "tool2", "tool3")]
    reply = ask(stream_of(deltas, reason), cuts=cuts, stream=stream, tools=tools and declared, on_thinking_cut="answer")

    assert (reply.thought, reply.text, reply.calls) == ("Hm" + "".join(thought), "".join(text + after), calls)
    assert (reply.finishes, reply.output_tokens, reply.report, len(reply.sent)) == ([reason], len(deltas), None, 1)


WRITTEN_CALL = ["<tool_call>", '{"name": "remove",', ' "arguments":', ' {"path": "a"}}', "</tool_call>"]
passages = st.lists(prose | st.sampled_from([WRITTEN_CALL, ["<think>"], ["</think>"], [" Shall", " I?"]]), max_size=5)


@settings(max_examples=200)
@given(prose, passages, st.integers(2, 9), st.integers(1, 40), st.integers(1, 80))
def test_a_busy_worker_gives_the_same_reply(thought, passages, tokens_per_read, budget, limit):
    content = stream_of([*thinking(thought), *({"content": token} for token in chain(*passages))])
    event_ends = [found.end() for found in re.finditer(b"\n\n", content)]
    limits = {"max_thinking_tokens": budget, "max_output_tokens": limit, "merge_seconds": 1e-6}
    generations = [content, *[stream_of(say("No."))] * 3]

    def seen(is_busy):
        reply = ask(*generations, cuts=event_ends[::tokens_per_read], tools=True, is_busy=is_busy, **limits)
        return reply.thought, reply.text, reply.calls, reply.finishes, reply.output_tokens, reply.sent

    assert seen(is_busy=True) == seen(is_busy=False)


@given(st.integers(0, 400), splits, st.booleans())
def test_a_stream_that_breaks_off_anywhere_never_looks_whole(length, cuts, stream):
    with pytest.raises(httpx.RemoteProtocolError):
        ask(stream_of(say("one two three four"))[:length], cuts=cuts, stream=stream)


@given(splits)
def test_observe_mode_passes_the_same_events(cuts):
    content = stream_of(thinking("abcdef"))
    sent = [json.loads(line[6:]) for line in content.split(b"\n") if line.startswith(b"data: {")]
    assert ask(content, cuts=cuts, max_thinking_tokens=2, mode="observe").events == sent


def fault(*_, **__):
    raise ZeroDivisionError


def test_a_fault_before_sending_lets_the_request_through_as_it_was(monkeypatch, caplog):
    monkeypatch.setattr(transport.Planner, "plan", fault)
    reply = ask(stream_of(thinking("abcdef")), max_thinking_tokens=2)
    assert (reply.thought, reply.finishes) == ("abcdef", ["stop"])
    assert json.loads(reply.sent[0]) == turns.request_body("m", "Hello", "chat", True, None, False)
    assert [record.exc_info[0] for record in caplog.records if record.levelname == "ERROR"] == [ZeroDivisionError]


def test_a_later_fault_is_an_error(monkeypatch, stream):
    monkeypatch.setattr(TurnLoop, "feed", fault)
    with pytest.raises(ZeroDivisionError):
        ask(stream_of(say("one two")), stream=stream)
