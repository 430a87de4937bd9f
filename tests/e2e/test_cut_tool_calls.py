"""Cut calls, and what they leave in a history."""

import asyncio
import json

import pytest

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.wording import steer
from rig import turns
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, error
from rig.fakes.script import Finish, Pause, call, paced, think
from rig.scripted import ANSWER_TEXT

WHOLE = '{"path": "build"}'


def test_a_real_cut_call_never_reaches_the_client(proxy, bare, serve_both, caller, api, stream, prefix):
    model = serve_both(caller, prefix, on_thinking_cut="stop")
    assert bare.ask(model, stream=True, tools=True, limit=12).calls == [["remove", '{"path": "src/old']]

    reply = proxy.ask(model, api=api, stream=stream, tools=True, limit=12)

    assert (reply.calls, reply.finishes) == ([], ["length"])
    assert "src" not in json.dumps(reply.events)
    if api == "chat":
        assert reply.report["steer"] == steer(Cut(Cause.CLIENT_LIMIT, 12, 12, Part.CALL))


@pytest.mark.parametrize(
    ("arguments", "reason", "limit"),
    [
        ('{"path": "src', "length", None),
        ('{"path": "src"}', "length", None),
        ('{"path": "src', "tool_calls", 6),
        ('{"path": "src"}', "tool_calls", 6),
    ],
    ids=["plain", "closed for the model", "mislabelled", "closed and mislabelled"],
)
def test_whole_calls_before_a_cut_one_are_delivered(proxy, serve, own, api, stream, arguments, reason, limit):
    server = own(FakeServer([*call("remove", WHOLE), *call("remove", arguments, 1), Finish(reason)]))
    reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, limit=limit)
    assert (reply.calls, reply.finishes) == ([["remove", WHOLE]], ["length"])


def test_a_call_that_the_model_gets_wrong_each_time_passes(proxy, serve, own, stream):
    server = own(FakeServer([*call("remove", "{path: oops"), Finish("tool_calls")]))
    reply = proxy.ask(serve(server), stream=stream, tools=True)
    assert (reply.calls, reply.finishes, reply.report["action"]) == (
        [["remove", "{path: oops"]],
        ["tool_calls"],
        "passed",
    )


def test_the_deadline_withholds_the_call_that_it_cuts(proxy, serve, own):
    server = own(FakeServer([*call("remove", '{"path": "src"}'), Pause(100)]))
    reply = proxy.ask(serve(server, max_turn_seconds=1), stream=True, tools=True)
    assert (reply.calls, reply.report["cause"]) == ([], "deadline")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_client_hears_something_while_a_long_call_is_held(proxy, serve, own, api):
    steps = paced(call("remove", '{"path": "' + "a " * 35 + '"}'), 0.1)
    server = own(FakeServer([*think("So."), *steps, Finish("tool_calls")]))
    model = serve(server)
    with proxy.http.stream("POST", turns.PATHS[api], json=turns.request_body(model, "Hi", api, True, None, True)) as r:
        made_when_heard = {server.tokens_made for _ in r.iter_raw()}
    assert len({made for made in made_when_heard if 3 < made < 37}) >= 2


def test_keeping_one_client_alive_does_not_cost_a_slow_reply_its_status(proxy, serve, own):
    server = own(FakeServer())
    model = serve(server)
    proxy.ask(model, api="responses", stream=True, tools=True)

    async def slow_to_fail(_):
        await asyncio.sleep(1.5)
        return error(503, "busy")

    server.overrides[CHAT] = slow_to_fail
    assert proxy.ask(model, api="responses", stream=True, tools=True).status == 503


def history(**assistant):
    result = [{"role": "tool", "tool_call_id": "1", "content": "failed"}] if "tool_calls" in assistant else []
    asked = {"role": "user", "content": "Tidy up."}
    return [asked, {"role": "assistant", **assistant}, *result, asked]


@pytest.mark.parametrize("arguments", ['{"path": "src', ""])
def test_a_cut_call_in_the_history_is_repaired(proxy, bare, serve_both, thinker, prefix, arguments):
    model = serve_both(thinker, prefix)
    messages = history(tool_calls=[{"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}])
    assert bare.ask(model, messages).status == 500
    assert proxy.ask(model, messages).text == ANSWER_TEXT
    assert len(proxy.lines(model, "repaired 1 message")) == 1


def test_a_cut_call_in_a_responses_history_is_repaired(proxy, serve, thinker):
    items = [
        {"role": "user", "content": "Tidy up."},
        {"type": "function_call", "call_id": "1", "name": "remove", "arguments": '{"path": "src'},
        {"type": "function_call_output", "call_id": "1", "output": "failed"},
    ]
    assert proxy.ask(serve(thinker), items, api="responses").text == ANSWER_TEXT


def test_a_message_of_nothing_but_cut_thinking_is_repaired(proxy, serve, thinker, prefix):
    messages = history(content=None, reasoning_content="Now, let me")
    # Older LiteLLM drops a null content on the way, and the server refuses what is left.
    dropped = history(reasoning_content="Now, let me")
    assert proxy.http.post(f"{thinker.api_base}/chat/completions", json={"messages": dropped}).status_code == 400
    for sent in (messages, dropped):
        assert proxy.ask(serve(thinker, prefix), sent).text == ANSWER_TEXT
