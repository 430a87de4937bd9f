"""TGI ends a stream with `[DONE]` and no finish reason after a call."""

from rig.fakes.generic import FakeServer
from rig.fakes.script import Raw, call, in_turn, say

DONE = Raw(b"data: [DONE]\n\n")
ARGUMENTS = '{"path": "a"}'
CALL = call("remove", ARGUMENTS)


def test_a_whole_call_is_delivered(proxy, serve, own, api, stream):
    server = own(FakeServer([*CALL, DONE]))
    reply = proxy.ask(serve(server, mode="enforce"), api=api, stream=stream, tools=True)
    assert (reply.error, reply.calls, reply.finishes) == (None, [["remove", ARGUMENTS]], ["tool_calls"])
    assert (reply.report, len(server.chats)) == (None, 1)


def test_so_is_a_text(proxy, serve, own, stream):
    reply = proxy.ask(serve(own(FakeServer([*say("It is done."), DONE])), mode="enforce"), stream=stream)
    assert (reply.text, reply.finishes) == ("It is done.", ["stop"])


def test_half_a_call_is_asked_for_again(proxy, serve, own, stream):
    server = own(FakeServer(in_turn([*CALL[:-1], DONE], [*CALL, DONE])))
    reply = proxy.ask(serve(server, mode="enforce"), stream=stream, tools=True)
    assert reply.calls == [["remove", ARGUMENTS]]


def test_a_call_in_a_stream_that_just_ends_is_not_delivered(proxy, serve, own, stream):
    reply = proxy.ask(serve(own(FakeServer(CALL)), mode="enforce"), stream=stream, tools=True)
    assert reply.error
    assert reply.calls == []


def test_a_stream_with_no_output_is_an_error(proxy, serve, own):
    assert proxy.ask(serve(own(FakeServer([DONE])), mode="enforce")).status >= 500
