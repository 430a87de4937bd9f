"""A cut thought, carried on to an answer."""

import json

import pytest

from litellm_guards.rules.wording import WRAP_UP
from rig import scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.relay import Relay
from rig.fakes.script import Drop, Finish, Raw, muse
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT

ANSWER_TOKENS = 6


def test_the_client_sees_one_ordinary_turn(proxy, serve, ruminator, api, stream, prefix):
    stopped = proxy.ask(serve(ruminator, max_thinking_tokens=100, on_thinking_cut="stop"))

    reply = proxy.ask(
        serve(ruminator, prefix, max_thinking_tokens=100, on_thinking_cut="answer"), api=api, stream=stream
    )

    assert (reply.thought, reply.text, reply.finishes) == (stopped.thought + WRAP_UP, ANSWER_TEXT, ["stop"])
    assert (reply.prompt_tokens, reply.output_tokens) == (stopped.prompt_tokens, 100 + ANSWER_TOKENS)
    if api == "chat":
        assert len({event["id"] for event in reply.events}) == 1
        assert reply.report == {
            "cause": "thinking_budget",
            "action": "answered",
            "limit": 100,
            "used": 100,
            "steer": None,
        }


def test_it_goes_on_to_a_tool_call(proxy, serve, caller, api, stream):
    reply = proxy.ask(
        serve(caller, max_thinking_tokens=3, on_thinking_cut="answer"), api=api, stream=stream, tools=True
    )
    [[name, arguments]] = reply.calls
    assert (name, json.loads(arguments), reply.finishes) == ("remove", {"path": "src/old/cache"}, ["tool_calls"])


def test_the_server_reuses_its_cache(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("ruminator"), 8192)
    proxy.ask(serve(server, max_thinking_tokens=300, on_thinking_cut="answer"), " the" * 3000)
    evaluated = [line for line in server.log.splitlines() if "prompt eval time" in line][-1]
    assert int(evaluated.split("/")[1].split()[0]) < 400


@pytest.mark.parametrize("limit", [60, 300, 500])
def test_room_is_kept_for_the_answer(proxy, serve, ruminator, limit):
    reply = proxy.ask(serve(ruminator, max_thinking_tokens=500, on_thinking_cut="answer"), limit=limit)
    assert (reply.text, reply.finishes) == (ANSWER_TEXT, ["stop"])
    assert reply.output_tokens <= limit


def test_it_answers_at_the_edge_of_the_window(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("ruminator"), 2048)
    reply = proxy.ask(serve(server, on_thinking_cut="answer"), " the" * 1700)
    assert (reply.text, reply.finishes) == (ANSWER_TEXT, ["stop"])


@pytest.mark.parametrize(
    "second",
    [
        [*muse(500), Finish()],
        [Raw(b'data: {"error": {"message": "no", "code": 500}}\n\n')],
        [Drop()],
        [Finish()],
    ],
    ids=["thinks again", "error", "drops", "says nothing"],
)
def test_a_failed_second_part_ends_as_stop_does(proxy, serve, own, second, stream):
    server = own(FakeLlama(lambda body: second if "continue_final_message" in body else muse(500)))
    reply = proxy.ask(serve(server, max_thinking_tokens=20, on_thinking_cut="answer"), stream=stream)
    assert (reply.finishes, reply.report["action"], len(reply.thought.split())) == (["length"], "stopped", 20)
    assert reply.report["steer"]
    assert len(server.chats) == 3  # the last is a steer


LONG = " the" * 2500


def test_a_starved_limit_is_lifted(proxy, serve, thinker, api):
    model = serve(thinker)
    reply = proxy.ask(model, LONG, api=api, stream=True, tools=True, limit=16)
    assert (reply.text, reply.header("max-output-tokens")) == (ANSWER_TEXT, 32000)
    assert len(proxy.lines(model, "lifted a starved limit, 16 -> 32000")) == 1


def test_a_lift_stops_at_the_deployments_own_limit(proxy, serve, own, thinker):
    relay = own(Relay(thinker.url))
    proxy.ask(serve(relay, params={"max_tokens": 700}), LONG, stream=True, tools=True, max_completion_tokens=1)
    assert {relay.chats[0].get(name, 700) for name in ("max_tokens", "max_completion_tokens")} == {700}


def test_a_starved_limit_with_no_room_is_an_overflow(proxy, serve, thinker):
    reply = proxy.ask(serve(thinker, context_cap=2800), LONG, stream=True, tools=True, limit=1)
    assert reply.error["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("change", "settings"),
    [({"stream": False}, {}), ({"tools": False}, {}), ({"prompt": "Hi"}, {}), ({}, {"lift_starved_limit": False})],
)
def test_any_other_short_limit_stays(proxy, serve, thinker, change, settings):
    request = {"prompt": LONG, "stream": True, "tools": True, "limit": 3} | change
    reply = proxy.ask(serve(thinker, **settings), **request)
    assert (reply.output_tokens, reply.report["cause"]) == (3, "client_limit")
