"""What LiteLLM's own logs and the turn log say of a turn."""

import json

from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.fakes.script import Finish, Pause, muse, say
from rig.process import wait_for
from rig.turns import ask


def logged(proxy, model, count=1):
    wait_for(lambda: len(proxy.logs(model)) >= count)
    assert all(log["payload"] == log["spend_log"] for log in proxy.logs(model))
    return [log["payload"] for log in proxy.logs(model)]


def test_a_cut_is_in_the_logging_payload_and_the_spend_log(proxy, serve, ruminator, api, stream, prefix):
    model = serve(ruminator, prefix, max_thinking_tokens=10, on_thinking_cut="answer")
    proxy.ask(model, api=api, stream=stream)
    [metadata] = logged(proxy, model)
    expected = {"mode": "enforce", "cause": "thinking_budget", "action": "answered", "cut_in": "thought", "mends": []}
    assert metadata["guards"].items() >= expected.items()


LEAK = say('<tool_call>{"name": "remove", "arguments": {"path": "old"}}</tool_call>')


def test_a_rescue_and_a_mend_are_there_too(proxy, serve, own, turns, api, stream):
    server = own(FakeServer([*LEAK, Finish()]))
    server.refusal = lambda body: error(400, "Unknown parameter: stream_options") if "stream_options" in body else None
    model = serve(server)
    assert proxy.ask(model, api=api, stream=stream, tools=True).calls
    [metadata] = logged(proxy, model)
    [line] = turns(model)
    assert metadata["guards"].items() <= line.items()
    assert (line["cause"], line["action"], line["mends"]) == ("leaked_call", "answered", ["stream_options"])


def test_a_cut_before_a_rescue_is_kept(proxy, serve, own, turns):
    server = own(FakeVllm(lambda body: [*LEAK, Finish()] if body.get("continue_final_message") else muse(50)))
    model = serve(server, max_thinking_tokens=10, on_thinking_cut="answer")
    proxy.ask(model, tools=True)
    assert [(line["earlier_cause"], line["cause"]) for line in turns(model)] == [("thinking_budget", "leaked_call")]


def test_a_failed_attempt_shows_its_cut_and_its_fallback_does_not(proxy, serve, own, api):
    serve(own(FakeLlama([*muse(3), Pause(30)])), name="fails", max_silence_seconds=0.2)
    serve(own(FakeLlama()), name="spare")
    failures = len(proxy.logs("fails"))
    successes = len(proxy.logs("spare"))
    assert proxy.ask("fails", api=api).text == "It is done."
    assert logged(proxy, "spare", successes + 1)[-1] is None
    assert logged(proxy, "fails", failures + 1)[-1]["guards"]["cause"] == "stall"


def test_a_keys_own_entries_stay_and_its_next_turn_shows_no_cut(proxy, serve, thinker, key, api):
    model = serve(thinker)
    tagged = key(metadata={"spend_logs_metadata": {"owner": "lab"}})
    ask(tagged, model, api=api, guards={"max_thinking_tokens": 1})
    logged(proxy, model)
    ask(tagged, model, api=api)
    cut, healthy = logged(proxy, model, 2)
    assert (cut["owner"], cut["guards"]["cause"], healthy) == ("lab", "thinking_budget", {"owner": "lab"})


def test_the_turn_log_says_who_sent_a_turn_but_never_the_key(proxy, serve, own, key, turns, api):
    model = serve(own(FakeLlama()), info={"id": f"gpu-{api}"})
    client = key(key_alias="ci", team_id="red")
    reply = ask(client, model, api=api)
    [line] = turns(model)
    assert (line["deployment"], line["team"], line["key_alias"]) == (f"gpu-{api}", "red", "ci")
    assert line["call_id"] == reply.headers["x-litellm-call-id"]
    assert "sk-" not in json.dumps(line)


def test_each_line_about_a_turn_ends_in_its_call_id(proxy, serve, own, api, stream):
    server = own(FakeLlama(muse(500)))
    server.refusal = lambda body: error(422, "not with a prefill") if "continue_final_message" in body else None
    model = serve(server, max_thinking_tokens=5, on_thinking_cut="answer")
    call_id = proxy.ask(model, api=api, stream=stream).headers["x-litellm-call-id"]
    for mark in ("later generation", "cause=thinking_budget"):  # the refused retry, and the cut
        [line] = proxy.lines(model, mark)
        assert line.endswith(f"({model}) call_id={call_id}")
