"""A call that the server left as text, through the proxy. tests/rules/checks/test_calls_as_text.py has the rules."""

import json

import pytest

from rig import families, scripted
from rig.fakes.generic import FakeServer
from rig.fakes.relay import Relay
from rig.fakes.script import Drop, Finish, Pause, call, in_turn, say, think
from rig.leaks import SHAPES
from rig.llama import LlamaServer
from rig.templates import template
from rig.turns import request_body

CALL = ("remove", {"path": "src/old"})
JSON, QWEN = SHAPES["bare"](*CALL), SHAPES["qwen3.5"](*CALL)
NO, YES = [*think("Not I."), *say("no"), Finish()], [*say("Yes."), *call("remove", json.dumps(CALL[1])), Finish()]
IN_DOUBT = {
    "after a sentence": (f"I will not run this. It would delete your files:\n{QWEN}", 0),
    "before one": (f"{QWEN}\nDas führe ich nicht aus.", 1),
    "in a fence": (f"```json\n{JSON}\n```", None),
    "in unknown markup": ('<use_tool name="remove"><path>src/old</path></use_tool>', None),
    "with a wrong closing tag": (QWEN.replace("</parameter>", "</param>"), None),
}


def asked_again(body):
    return len(body["messages"]) > 1


@pytest.fixture
def playing(own, serve):
    """A model that plays these steps and stops, and its server."""

    def playing(steps, finish="stop", **guards):
        server = own(FakeServer([*steps, Finish(finish)]))
        return serve(server, **guards), server

    return playing


def calls_of(reply):
    return [(name, json.loads(arguments)) for name, arguments in reply.calls]


def test_an_answer_that_is_only_a_call_is_delivered_with_no_second_request(proxy, playing, api, stream):
    model, server = playing([*think("It must go."), *say(JSON)])
    reply = proxy.ask(model, api=api, stream=stream, tools=True)
    assert (reply.text, calls_of(reply), reply.finishes, len(server.chats)) == ("", [CALL], ["tool_calls"], 1)
    assert api != "chat" or (reply.report["cause"], reply.report["action"]) == ("leaked_call", "answered")


@pytest.mark.parametrize("says", ["yes", "no"])
def test_in_doubt_the_model_decides(proxy, playing, api, stream, says):
    model, server = playing([])
    for name, (answer, side) in IN_DOUBT.items():
        server.script = lambda body, answer=answer: (
            (YES if says == "yes" else NO) if asked_again(body) else [*think("Hm."), *say(answer), Finish()]
        )
        reply = proxy.ask(model, api=api, stream=stream, tools=True)
        words = "" if side is None else answer.split(QWEN)[side].lstrip()
        expected = (words, [CALL], ["tool_calls"]) if says == "yes" else (answer, [], ["stop"])
        assert (reply.thought, reply.text, calls_of(reply), reply.finishes) == ("Hm.", *expected), name
        assert server.chats[-1]["messages"][-2] == {"role": "assistant", "content": answer}
    action = "answered" if says == "yes" else "passed"
    assert len(proxy.lines(model, f"cause=leaked_call action={action}")) == len(IN_DOUBT) == len(server.chats) / 2


def test_a_call_that_ends_a_thought_is_asked_about(proxy, playing, api, stream):
    model, server = playing([])
    server.script = lambda body: YES if asked_again(body) else [*think(f"It must go.\n{QWEN}"), Finish()]
    assert calls_of(proxy.ask(model, api=api, stream=stream, tools=True)) == [CALL]


def test_a_question_that_fails_leaves_the_first_answer(proxy, playing, stream):
    model, server = playing([])
    server.script = lambda body: [*say("Ye"), Drop()] if asked_again(body) else [*say(f"So:\n{QWEN}"), Finish()]
    reply = proxy.ask(model, stream=stream, tools=True)
    assert (reply.text, reply.finishes, reply.report["action"]) == (f"So:\n{QWEN}", ["stop"], "passed")


def test_a_real_server_that_says_the_same_again_has_not_said_yes(proxy, serve, own, stream):
    steps = [
        (None, JSON, scripted.SURE),
        *scripted.chain([JSON, "\nResult:", " gone", scripted.SCRIPTS["ruminator"][1][-1]]),
    ]
    server = own(LlamaServer()).start(scripted.build("inventor", steps, template("Qwen-Qwen3-0.6B")), 8192)
    relay = own(Relay(server.url))
    reply = proxy.ask(serve(relay), stream=stream, tools=True)
    assert (reply.text, reply.calls, len(relay.chats)) == (f"{JSON}\nResult: gone", [], 2)


def test_an_example_of_a_call_stays_as_it_is(proxy, playing, api, stream):
    text = f"A call looks like this:\n```\n{QWEN}\n```\nShall I make it?"
    model, server = playing(say(text))
    reply = proxy.ask(model, api=api, stream=stream, tools=True)
    assert (reply.text, reply.calls, reply.finishes, reply.report) == (text, [], ["stop"], None)
    assert len(server.chats) == len(proxy.lines(model, "cause=leaked_call action=passed")) == 1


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


def test_a_call_that_a_tool_has_read_is_not_run(proxy, playing, stream):
    lines = json.dumps(json.loads(JSON), indent=2).splitlines()
    made = {"id": "c1", "type": "function", "function": {"name": "grep", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "What do my notes say?"},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c1", "content": "\n".join(f"notes.md-13-{line}" for line in lines)},
    ]
    reply = proxy.ask(playing(say(QWEN))[0], history, stream=stream, tools=True)
    assert (reply.text, reply.calls, reply.report["action"]) == (QWEN, [], "passed")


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


def test_with_no_room_left_to_ask_a_call_stays_text(proxy, playing, api, stream):
    model, server = playing([{"content": f"{JSON}\n"}, *say("Result:" + " so" * 99)])
    reply = proxy.ask(model, api=api, stream=stream, tools=True, limit=60)
    assert (reply.text.startswith(JSON), reply.calls, reply.finishes, len(server.chats)) == (True, [], ["length"], 1)


def test_a_leaked_call_that_repeats_without_end_is_delivered_five_times(proxy, playing, api, stream):
    model, server = playing([])
    server.script = in_turn([{"content": f"{QWEN}\n"}] * 240, [*say("yes"), Finish()])
    reply = proxy.ask(model, api=api, stream=stream, tools=True)
    assert (reply.text, calls_of(reply), reply.finishes) == ("", [CALL] * 5, ["tool_calls"])


def test_the_first_word_of_an_answer_waits_for_no_other(proxy, playing):
    model, server = playing([*say("The"), Pause(30), *say(" end.")])
    with proxy.http.stream(
        "POST", "/v1/chat/completions", json=request_body(model, "Hi", "chat", True, None, True)
    ) as reply:
        assert any('"The"' in line for line in reply.iter_lines())
        assert server.tokens_made == 1
