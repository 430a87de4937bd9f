"""The budget, under `stop`."""

import pytest

from litellm_guards.rules.wording import ACT_NOW
from rig.fakes.generic import FakeServer
from rig.fakes.script import Finish, call, muse, say
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT


def tokens_in(proxy, server, text):
    return len(proxy.http.post(f"{server.url}/tokenize", json={"content": text}).json()["tokens"])


def test_a_runaway_thought_is_cut_at_its_budget(proxy, serve, ruminator, api, stream, prefix):
    model = serve(ruminator, prefix, max_thinking_tokens=200, on_thinking_cut="stop")
    prompt_tokens = proxy.ask(serve(ruminator), limit=1).prompt_tokens

    reply = proxy.ask(model, api=api, stream=stream)

    assert (reply.status, reply.finishes, reply.text) == (200, ["length"], "")
    assert tokens_in(proxy, ruminator, reply.thought) == pytest.approx(200, abs=2)
    assert (reply.prompt_tokens, reply.output_tokens) == (prompt_tokens, 200)
    assert (reply.header("context-window"), reply.header("max-thinking-tokens")) == (40192, 200)
    wait_for(lambda: ruminator.busy_slots() == 0, 3)  # left alone, it would think for far longer
    [logged] = wait_for(lambda: proxy.successes(model))
    assert (logged["prompt_tokens"], logged["completion_tokens"]) == (prompt_tokens, 200)
    assert len(proxy.lines(model, "cut a turn in its thought: cause=thinking_budget action=stopped")) == 1


def test_a_client_that_steers_is_told_why_it_was_stopped(proxy, serve, ruminator, stream):
    report = proxy.ask(serve(ruminator, max_thinking_tokens=50), stream=stream, guards={"steers": True}).report
    assert ACT_NOW in report.pop("steer")
    assert report == {"cause": "thinking_budget", "action": "stopped", "limit": 50, "used": 50}


@pytest.mark.parametrize(
    ("api", "own_budget"),
    [
        ("chat", {"reasoning": {"max_tokens": 40}}),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 40}}),
    ],
)
def test_a_clients_own_lower_budget_is_enforced(proxy, serve, ruminator, api, own_budget, prefix):
    model = serve(ruminator, prefix, params={"drop_params": True}, on_thinking_cut="stop")
    reply = proxy.ask(model, api=api, **own_budget)
    assert (reply.output_tokens, reply.header("max-thinking-tokens")) == (40, 40)


def test_the_servers_own_budget_passes_untouched(proxy, serve, ruminator):
    reply = proxy.ask(serve(ruminator), thinking_budget_tokens=20)
    assert (reply.text, reply.finishes, reply.report) == (ANSWER_TEXT, ["stop"], None)


def test_the_budget_cuts_neither_an_answer_nor_a_call(proxy, serve, own, stream):
    arguments = '{"path": "' + "a " * 100 + '"}'
    server = own(FakeServer([*muse(9), *say("word " * 100), *call("remove", arguments), Finish("tool_calls")]))
    reply = proxy.ask(serve(server, max_thinking_tokens=10), stream=stream, tools=True)
    assert (reply.text, reply.calls, reply.report) == ("word " * 100, [["remove", arguments]], None)


def test_all_of_a_turns_thoughts_share_one_budget(proxy, serve, own):
    server = own(FakeServer([*muse(30), *say("First."), *muse(30), *say("Second."), Finish()]))
    reply = proxy.ask(serve(server, max_thinking_tokens=50), stream=True)
    assert (reply.text, reply.finishes, reply.report["used"]) == ("First.", ["length"], 50)


@pytest.mark.parametrize("unstreamable", [{"n": 2}, {"logprobs": True}])
def test_a_request_that_cannot_be_streamed_gets_the_limit_alone(proxy, serve, ruminator, unstreamable):
    reply = proxy.ask(serve(ruminator), guards={"max_thinking_tokens": 10, "max_output_tokens": 40}, **unstreamable)
    choices = reply.events[0]["choices"]
    assert [choice["finish_reason"] for choice in choices] == ["length"] * unstreamable.get("n", 1)
    assert tokens_in(proxy, ruminator, reply.thought) == 40
