"""The real JavaScript SDKs take what the guard adds to a reply, through their own stream helpers."""

import pytest

from rig import sdks
from rig.fakes.script import Finish, Raw, call, muse, say, think
from rig.fakes.silent import Silence, SilentLlama
from rig.proxy import MASTER_KEY

SDKS = [
    *("openai chat", "openai 6 chat", "ai chat", "langchain chat"),
    *("openai responses", "openai 6 responses", "ai responses", "langchain responses"),
    *("anthropic messages", "ai messages"),
]
SHOW_THOUGHTS = ["openai responses", "openai 6 responses", "ai responses", "anthropic messages", "ai messages"]
SILENCE = Silence()
CALL = [*call("remove", '{"path": "a"}'), Finish("tool_calls")]
SLOW_CALL = [CALL[0], Silence(2), *CALL[1:]]
CALLED = [["remove", {"path": "a"}]]
FAULT = Raw(b'data: {"error": {"message": "failed on cue", "code": 500}}\n\n')


@pytest.fixture(autouse=True, scope="module")
def _short_timers(proxy):
    with proxy.short_heartbeat_timers():
        yield


@pytest.fixture
def results(proxy, serve, own):
    """What each SDK makes of a turn in which the server plays this script."""

    def results(script, stream=True, **guards):
        turns = []
        for sdk in SDKS:
            server = own(SilentLlama(proxy, script))
            turns.append({"sdk": sdk, "model": serve(server, name=server.name, **guards), "stream": stream})
        return dict(zip(SDKS, sdks.take_turns(proxy.url, MASTER_KEY, turns), strict=True))

    return results


def asked_again(first, second):
    return lambda body: first if len(body["messages"]) == 1 else second


def assert_all_got(results, text, calls):
    got = {sdk: result.get("error") or (result["text"], result["calls"]) for sdk, result in results.items()}
    assert got == dict.fromkeys(SDKS, (text, calls))


def test_a_thought_a_text_and_a_call(results, stream):
    got = results([*think("Let me see."), *say("Now."), *CALL], stream)
    assert_all_got(got, "Now.", CALLED)
    assert {sdk: got[sdk]["thought"] for sdk in SHOW_THOUGHTS} == dict.fromkeys(SHOW_THOUGHTS, "Let me see.")


def test_heartbeats_before_a_held_call(results):
    assert_all_got(results([Silence(4), *SLOW_CALL]), "", CALLED)


def test_heartbeats_in_a_thought_in_a_text_and_in_a_held_call(results):
    got = results([*think("Let me"), SILENCE, *think(" see."), *say("I do it"), SILENCE, *say(" now."), *SLOW_CALL])
    assert_all_got(got, "I do it now.", CALLED)
    assert {sdk: got[sdk]["thought"] for sdk in SHOW_THOUGHTS} == dict.fromkeys(SHOW_THOUGHTS, "Let me see.")


def test_a_call_that_was_left_as_text(results, stream):
    leaked = '<tool_call>{"name": "remove", "arguments": {"path": "a"}}</tool_call>'
    assert_all_got(results([*think("Hm."), *say(leaked), Finish()], stream), "", CALLED)


@pytest.mark.parametrize("thought", [think("Hm."), []], ids=["thought", "no thought"])
def test_a_retry_that_thinks_after_the_first_text(results, thought):
    invalid = [*thought, *say("Now."), *call("remove", "{}"), Finish("tool_calls")]
    assert_all_got(results(asked_again(invalid, [*think("I forgot it."), *SLOW_CALL])), "Now.", CALLED)


def test_a_model_that_thinks_after_its_first_text(results):
    script = [*say("Now."), *think("Let me see."), *say(" Yes."), *think("And so."), *SLOW_CALL]
    assert_all_got(results(script), "Now. Yes.", CALLED)


def test_a_thought_that_is_cut_and_stopped(results, stream):
    assert_all_got(results(muse(100), stream, max_thinking_tokens=20, on_thinking_cut="stop"), "", [])


@pytest.mark.parametrize("before", [[], [*think("Hm."), *say("Half")]], ids=["no output", "output"])
def test_an_error_after_a_heartbeat(results, before):
    got = results([*before, SILENCE, FAULT], rescue=False)
    assert {sdk: result for sdk, result in got.items() if "failed on cue" not in result.get("error", "")} == {}
