"""Turns that die by themselves: empty, broken, looping or stalled."""

import json

import pytest

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks import empty
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.wording import LOOP_NOTICE, WRAP_UP, steer
from rig import scripted
from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import error, event
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, Pause, Raw, call, in_turn, muse, paced, say, think
from rig.llama import LlamaServer
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT
from rig.turns import tool_loop

ARGUMENTS = '{"path": "src"}'
CALL = [*call("remove", ARGUMENTS), Finish("tool_calls")]
PARSER_ERROR = Raw(event({"error": {"code": 500, "message": "Failed to parse input at pos 31: <tool_call>"}}))


@pytest.fixture(scope="module")
def quitter():
    with LlamaServer() as server:
        yield server.start(scripted.model("quitter"), 8192)


def told(reply):
    return reply.report["cause"], reply.report["action"]


class TestEmpty:
    def test_a_turn_that_ends_in_its_thought_is_carried_on(self, proxy, serve, quitter, api, stream):
        model = serve(quitter, on_thinking_cut="stop")
        reply = proxy.ask(model, api=api, stream=stream)
        assert (reply.text, reply.finishes, reply.thought.endswith(WRAP_UP)) == (ANSWER_TEXT, ["stop"], True)
        assert len(proxy.lines(model, "rescued a turn in its thought: cause=empty action=answered")) == 1
        if api == "chat":
            assert reply.report == {"cause": "empty", "action": "answered", "limit": None, "used": None, "steer": None}

    def test_with_rescues_off_it_passes(self, proxy, serve, own, quitter):
        relay = own(Relay(quitter.url))
        reply = proxy.ask(serve(relay), guards={"rescue": False})
        assert (reply.text, reply.finishes, reply.report, len(relay.chats)) == ("", ["stop"], None, 1)

    def test_a_stop_string_that_fires_in_the_thought_is_followed_by_an_answer(self, proxy, serve, thinker, stream):
        model = serve(thinker)
        in_thought_alone = proxy.ask(model).thought.split()[1]
        assert proxy.ask(model, stop=[in_thought_alone], guards={"rescue": False}).text == ""
        assert proxy.ask(model, stream=stream, stop=[in_thought_alone]).text == ANSWER_TEXT

    def test_forced_json_that_the_server_took_for_a_thought_is_the_answer(self, proxy, serve, own, stream):
        server = own(FakeLlama([*think('{"done": true}'), Finish()]))
        schema = {"name": "state", "schema": {"type": "object", "required": ["done"]}}
        reply = proxy.ask(serve(server), stream=stream, response_format={"type": "json_schema", "json_schema": schema})
        assert (reply.text, len(server.chats)) == ('{"done": true}', 1)

    @pytest.mark.parametrize(("temperature", "in_retry"), [(0, None), (0.2, 0.2)])
    def test_the_retry_is_sampled(self, proxy, serve, own, api, temperature, in_retry):
        server = own(FakeLlama(in_turn([Finish()], CALL)))
        model = serve(server)
        proxy.ask(model, api=api, tools=True, temperature=temperature)
        assert bool(proxy.lines("a retry is sampled", model)) is (temperature == 0)
        assert [chat.get("temperature") for chat in server.chats] == [temperature, in_retry]

    def test_an_empty_reply_is_asked_for_again(self, proxy, serve, own, api, stream):
        server = own(FakeServer(in_turn([*say("\n"), Finish()], CALL)))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, limit=100)
        assert (reply.calls, reply.finishes, reply.output_tokens) == ([["remove", ARGUMENTS]], ["tool_calls"], 4)
        *messages, note = server.chats[1]["messages"]
        assert server.chats[1] | {"messages": messages} == server.chats[0] | {"max_tokens": 99}
        assert note == {"role": "user", "content": empty.NOTE}

    def test_twice_empty_it_ends_as_it_came(self, proxy, serve, own, stream):
        server = own(FakeLlama([Finish()]))
        reply = proxy.ask(serve(server), tool_loop(["Done"]), stream=stream, tools=True)
        assert (reply.text, reply.finishes, told(reply), len(server.chats)) == ("", ["stop"], ("empty", "passed"), 2)

    def test_observe_mode_only_says_so(self, proxy, serve, own, quitter, stream):
        relay = own(Relay(quitter.url))
        model = serve(relay, mode="observe")
        assert (proxy.ask(model, stream=stream).text, len(relay.chats)) == ("", 1)
        wait_for(lambda: proxy.lines(model, "would rescue a turn in its thought: cause=empty"))


class TestBrokenCall:
    def test_it_is_asked_for_again(self, proxy, serve, own, api, stream):
        server = own(FakeLlama(in_turn([*think("Let me see."), *call("remove", '{"pa'), PARSER_ERROR], CALL)))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
        assert (reply.calls, reply.finishes, reply.error) == ([["remove", ARGUMENTS]], ["tool_calls"], None)
        assert api != "chat" or told(reply) == ("broken_call", "answered")

    def test_twice_it_is_the_servers_error(self, proxy, serve, own, stream):
        server = own(FakeLlama([*think("Let me see."), PARSER_ERROR]))
        model = serve(server)
        assert "Failed to parse input" in proxy.ask(model, stream=stream, tools=True).error["message"]
        assert (len(server.chats), len(proxy.lines(model, "cause=broken_call action=passed"))) == (2, 1)

    def test_an_answer_that_has_gone_out_is_never_written_twice(self, proxy, serve, own, stream):
        server = own(FakeLlama(in_turn([*say("I will."), Pause(0.1), PARSER_ERROR], [*say("Now."), *CALL])))
        reply = proxy.ask(serve(server), stream=stream, tools=True)
        assert (reply.text, reply.calls) == ("I will." if stream else "Now.", [["remove", ARGUMENTS]])

    def test_the_retry_is_told_why_and_its_thought_is_carried_on(self, proxy, serve, own, api, stream):
        server = own(FakeVllm(in_turn([*muse(500), PARSER_ERROR], [*muse(500), *CALL], CALL)))
        model = serve(server, max_thinking_tokens=800)
        reply = proxy.ask(model, api=api, stream=stream, tools=True)
        assert (reply.calls, reply.finishes) == ([["remove", ARGUMENTS]], ["tool_calls"])
        _, note, thought = server.chats[2]["messages"]
        assert ("Failed to parse input at pos 31" in note["content"], thought["role"]) == (True, "assistant")
        assert len(proxy.lines(model, "cause=thinking_budget action=answered limit=800 used=800")) == 1

    def test_a_retry_that_the_template_refuses_is_mended(self, proxy, serve, own):
        class Alternating(FakeLlama):
            def refusal(self, body):
                roles = [message["role"] for message in body["messages"]]
                return error(500, "Conversation roles must alternate user/assistant") if roles == ["user"] * 2 else None

        server = own(Alternating(in_turn([*think("Hm."), PARSER_ERROR], CALL)))
        assert proxy.ask(serve(server), tools=True).calls == [["remove", ARGUMENTS]]
        assert [len(chat["messages"]) for chat in server.chats] == [1, 2, 1]


class TestLoops:
    def test_an_answer_that_repeats_without_end_is_cut(self, proxy, serve, own, api, stream):
        model = serve(own(FakeServer([*say(" roundandroundandround" * 3000), Finish()])))
        reply = proxy.ask(model, api=api, stream=stream)
        assert (reply.finishes, 16_000 <= len(reply.text) < 20_000) == (["length"], True)
        assert reply.text.endswith(LOOP_NOTICE)
        if api == "chat":
            assert reply.report["steer"] == steer(Cut(Cause.LOOP, None, None, Part.ANSWER))
        assert len(proxy.lines(model, "in its answer: cause=loop action=stopped")) == 1

    @pytest.mark.parametrize(("rows", "calls"), [(500, 1), (3000, 0)], ids=["equal lines", "without end"])
    def test_a_calls_arguments_may_repeat_for_16000_characters(self, proxy, serve, own, stream, rows, calls):
        script = [*call("remove", json.dumps({"path": " and so it goes on.\n" * rows})), Finish("tool_calls")]
        reply = proxy.ask(serve(own(FakeServer(script))), stream=stream, tools=True)
        assert (len(reply.calls), reply.report and reply.report["cause"]) == (calls, None if calls else "loop")

    @pytest.mark.parametrize("cycle", [1, 3])
    def test_each_call_comes_five_times_at_most(self, proxy, serve, own, api, stream, cycle):
        script = [step for index in range(240) for step in call("remove", f'{{"path":"{index % cycle}"}}', index)]
        reply = proxy.ask(serve(own(FakeServer([*script, Finish("tool_calls")]))), api=api, stream=stream, tools=True)
        assert (len(reply.calls), reply.finishes) == (5 * cycle, ["tool_calls"])

    @pytest.mark.parametrize(("results", "notes"), [("aaaaa", 1), ("aaaa", 0), ("abcdef", 0)])
    def test_the_model_is_told_of_a_result_that_keeps_coming(self, proxy, serve, own, results, notes):
        server = own(FakeServer())
        model = serve(server)
        proxy.ask(model, tool_loop(results), tools=True)
        sent = [message["content"] for message in server.chats[0]["messages"] if message["role"] == "tool"]
        assert (sum(len(result) > 1 for result in sent), len(proxy.lines(model, "same result"))) == (notes, notes)

    def test_data_is_no_loop(self, proxy, serve, own, stream):
        array = json.dumps({"path": "char zeros[] = {\n" + ("0x00, " * 16 + "\n") * 256 + "};"})
        board = [{"reasoning_content": ". " * 64 + "\n"}] * 64
        script = [*board, {"tool_calls": [{"index": 0, "function": {"name": "remove", "arguments": array}}]}]
        reply = proxy.ask(serve(own(FakeLlama([*script, Finish("tool_calls")]))), stream=stream, tools=True)
        assert (reply.calls, reply.report) == ([["remove", array]], None)


@pytest.mark.parametrize(
    "frame",
    [{"choices": [None]}, {"choices": "a"}, {"choices": [{"delta": 1}]}, {"choices": [{"delta": {"tool_calls": [1]}}]}],
    ids=str,
)
def test_a_malformed_frame_is_the_servers_fault(proxy, serve, own, prefix, stream, frame):
    reply = proxy.ask(serve(own(FakeLlama([Raw(event(frame)), *CALL])), prefix), stream=stream)
    assert reply.error
    assert reply.status >= 500 or (reply.status, stream) == (200, True)


class TestStall:
    def test_litellms_retries_do_not_wait_it_out_again(self, proxy, serve, own, prefix):
        server = own(FakeServer([*say("So far"), Pause(100)]))
        reply = proxy.ask(serve(server, prefix, params={"num_retries": 2}, max_silence_seconds=0.3))
        assert (reply.status, "max_silence_seconds" in reply.error["message"], len(server.chats)) == (408, True, 1)

    def test_it_is_an_error_that_names_the_setting(self, proxy, serve, own, api, stream):
        server = own(FakeServer([*say("So far"), Pause(100)]))
        model = serve(server, max_silence_seconds=0.3)
        reply = proxy.ask(model, api=api, stream=stream)
        assert ("max_silence_seconds" in reply.error["message"], reply.finishes) == (True, [])
        assert len(proxy.lines(model, "cause=stall action=stopped")) == len(server.chats) == 1
        wait_for(lambda: server.open_requests == 0, 5)

    @pytest.mark.parametrize(
        "script",
        [[Pause(1.5), *CALL], [*paced(think("Let me see."), 0.05), Pause(1.5), *CALL]],
        ids=["a long prefill", "a call that the server buffers"],
    )
    def test_an_honest_silence_passes(self, proxy, serve, own, script):
        reply = proxy.ask(serve(own(FakeServer(script)), max_silence_seconds=0.7), stream=True, tools=True)
        assert (reply.calls, reply.report) == ([["remove", ARGUMENTS]], None)
