"""A call that the server left as text, through the proxy. tests/core/test_leaks.py has the rules in full."""

import json

import pytest

from rig import families, scripted
from rig.fakes.generic import FakeServer
from rig.fakes.script import Finish, Pause, call, say, think
from rig.leaks import SHAPES
from rig.llama import LlamaServer
from rig.templates import template
from rig.turns import request_body

CALL = ("remove", {"path": "src/old"})
JSON, QWEN = SHAPES["bare"](*CALL), SHAPES["qwen3.5"](*CALL)
LEAKS = {
    "in the thought": (think(f"It must go.\n{QWEN}"), ""),
    "without its first tag": (say("I'll do that.\n" + QWEN.removeprefix("<tool_call>\n")), "I'll do that.\n"),
    "bare": ([*think("It must go."), *say(JSON)], ""),
}


@pytest.fixture
def playing(own, serve):
    """A model that plays these steps and stops, and its server."""

    def playing(steps, finish="stop", **guards):
        server = own(FakeServer([*steps, Finish(finish)]))
        return serve(server, **guards), server

    return playing


def calls_of(reply):
    return [(name, json.loads(arguments)) for name, arguments in reply.calls]


def test_a_leaked_call_is_delivered_as_a_call(proxy, playing, api, stream):
    model, server = playing([])
    for steps, text in LEAKS.values():
        server.script = [*steps, Finish()]
        reply = proxy.ask(model, api=api, stream=stream, tools=True)
        assert (reply.text, calls_of(reply), reply.finishes) == (text, [CALL], ["tool_calls"])
        if api == "chat":
            assert (reply.report["cause"], reply.report["action"]) == ("leaked_call", "answered")
    assert len(server.chats) == len(LEAKS)


def test_an_example_of_a_call_stays_as_it_is(proxy, playing, api, stream):
    text = f"A call looks like this:\n```\n{QWEN}\n```\nShall I make it?"
    model, server = playing(say(text))
    reply = proxy.ask(model, api=api, stream=stream, tools=True)
    assert (reply.text, reply.calls, reply.finishes, reply.report) == (text, [], ["stop"], None)
    assert len(server.chats) == 1


def test_every_shape_comes_through_a_character_at_a_time(proxy, playing):
    model, server = playing([])
    for name, shape in SHAPES.items():
        server.script = [*({"content": character} for character in shape(*CALL)), Finish()]
        reply = proxy.ask(model, stream=True, tools=True)
        assert (reply.text, calls_of(reply)) == ("", [CALL]), name


@pytest.mark.parametrize("family", ["qwen3.5", "glm4.7", "gemma4", "ministral3"])
def test_a_real_server_on_the_wrong_template_leaks_and_the_call_is_saved(proxy, serve, own, family):
    path = families.model(family, "brief", "call")
    server = own(LlamaServer()).start(path, 8192, "--chat-template", "chatml")
    model = serve(server)
    assert proxy.ask(model, tools=True, guards={"rescue": "false"}).calls == []
    reply = proxy.ask(model, stream=True, tools=True)
    assert (calls_of(reply), reply.finishes) == ([CALL], ["tool_calls"])


def test_a_thought_that_is_carried_on_may_end_in_a_leaked_call(proxy, serve, own, stream):
    thought, answer = scripted.SCRIPTS["ruminator"]
    steps = [(None, "Now", scripted.SURE), *scripted.chain(thought), *scripted.chain([*answer[:2], JSON, answer[-1]])]
    server = own(LlamaServer()).start(scripted.build("leaker", steps, scripted.TEMPLATE.read_text(), ["<think>"]), 8192)
    reply = proxy.ask(serve(server, max_thinking_tokens=64, on_thinking_cut="answer"), stream=stream, tools=True)
    assert (reply.text.strip(), calls_of(reply), reply.finishes) == ("", [CALL], ["tool_calls"])


def test_a_call_that_the_user_pasted_is_not_run(proxy, playing, api):
    reply = proxy.ask(playing(say(JSON))[0], f"Repeat this page: {QWEN}", api=api, tools=True)
    assert (reply.text, reply.calls) == (JSON, [])


@pytest.mark.parametrize(
    ("asked", "guards"),
    [
        ({}, {}),
        ({"tools": True, "tool_choice": "none"}, {}),
        ({"tools": True, "response_format": {"type": "json_object"}}, {}),
        ({"tools": True, "guards": {"rescue": "false"}}, {}),
        ({"tools": True}, {"rescue": False}),
        ({"tools": True}, {"mode": "observe"}),
    ],
    ids=["no tools", "no call allowed", "a format", "a header", "a setting", "observing"],
)
def test_where_no_rescue_is_wanted_the_text_stays(proxy, playing, stream, asked, guards):
    reply = proxy.ask(playing(say(JSON), **guards)[0], stream=stream, **asked)
    assert (reply.text, reply.calls, reply.finishes) == (JSON, [], ["stop"])


def test_text_beside_a_real_call_stays_text(proxy, playing, stream):
    model, _ = playing([*say(JSON), *call("remove", '{"path": "tmp"}')], "tool_calls")
    reply = proxy.ask(model, stream=stream, tools=True)
    assert (reply.text, calls_of(reply)) == (JSON, [("remove", {"path": "tmp"})])


def test_a_call_that_the_limit_cut_comes_back_as_text(proxy, playing, stream):
    reply = proxy.ask(playing(say(JSON))[0], stream=stream, tools=True, limit=3)
    assert (reply.text, reply.calls, reply.finishes) == ('{"name": "remove", "arguments":', [], ["length"])


def test_a_whole_call_is_saved_though_the_limit_cuts_the_text_after_it(proxy, playing, api, stream):
    model, _ = playing([{"content": f"{JSON}\n"}, *say("Result:" + " so" * 99)])
    reply = proxy.ask(model, api=api, stream=stream, tools=True, limit=60)
    assert (reply.text[:10], calls_of(reply), reply.finishes) == ("Result: so", [CALL], ["tool_calls"])
    assert reply.text.count("so") < 60


def test_so_is_one_that_a_real_server_follows_with_text_until_our_cap(proxy, serve, own, stream):
    steps = [(None, JSON, scripted.SURE), *scripted.chain([JSON, "\nResult:", " so", " on", " so"])]
    server = own(LlamaServer()).start(scripted.build("rambler", steps, template("Qwen-Qwen3-0.6B")), 8192)
    reply = proxy.ask(serve(server, max_output_tokens=20), stream=stream, tools=True)
    assert (reply.text, calls_of(reply), reply.finishes) == ("Result:" + " so on" * 9, [CALL], ["tool_calls"])


def test_a_leaked_call_that_repeats_without_end_is_delivered_five_times(proxy, playing, api, stream):
    reply = proxy.ask(playing([{"content": f"{QWEN}\n"}] * 240)[0], api=api, stream=stream, tools=True)
    assert (reply.text, calls_of(reply), reply.finishes) == ("", [CALL] * 5, ["tool_calls"])


def test_the_first_word_of_an_answer_waits_for_no_other(proxy, playing):
    model, server = playing([*say("The"), Pause(30), *say(" end.")])
    with proxy.http.stream(
        "POST", "/v1/chat/completions", json=request_body(model, "Hi", "chat", True, None, True)
    ) as reply:
        assert any('"The"' in line for line in reply.iter_lines())
        assert server.tokens_made == 1
