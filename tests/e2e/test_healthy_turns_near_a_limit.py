"""Turns that come close to a rule, and that a bare proxy serves well."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from rig import scripted
from rig.fakes.engines import FakeLlama, FakeSglang, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, error, event, failing, hang
from rig.fakes.relay import FakeLlamaSwap, Relay
from rig.fakes.script import Finish, Pause, Raw, call, muse, paced, say
from rig.llama import LlamaServer
from rig.process import wait_for

COUNT = "/v1/chat/completions/input_tokens"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBO"}}
ANSWER = "word " * 599 + "end"


def with_image(words):
    return [{"role": "user", "content": [{"type": "text", "text": " the" * words}, IMAGE]}]


def after_cut(second):
    return lambda body: second if "continue_final_message" in body else muse(500)


def ending(reason):
    """With no usage, as some servers end."""
    return Raw(event({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}) + b"data: [DONE]\n\n")


class TestFit:
    @pytest.mark.parametrize(("words", "sends"), [(27000, 1), (31500, 2)], ids=["it fits", "only the answer fits"])
    def test_an_estimate_never_shortens_an_answer(self, proxy, serve, own, stream, words, sends):
        server = own(FakeVllm([*say(ANSWER), Finish()], window=32768))
        reply = proxy.ask(serve(server), with_image(words), stream=stream, limit=2000)
        assert (reply.text, reply.finishes, len(server.chats)) == (ANSWER, ["stop"], sends)
        assert server.chats[0]["max_tokens"] == 2000

    def test_one_late_count_says_nothing_of_the_next(self, proxy, serve, own):
        server = own(FakeLlama(window=4000))
        model = serve(server, probe_timeout_seconds=1)
        server.overrides[COUNT] = hang
        assert proxy.ask(model, limit=3000).text == "It is done."
        server.overrides.clear()
        reply = proxy.ask(model, " the" * 3000, limit=3000)
        assert reply.header("max-output-tokens") == 4000 - reply.prompt_tokens

    @pytest.mark.parametrize("engine", [FakeVllm, FakeSglang])
    def test_a_refusal_corrects_a_window_that_is_listed_too_high(self, proxy, serve, own, engine, stream):
        server = own(engine(window=1500))
        server.listing = lambda: engine.listing(server) | {"max_model_len": 2048}
        model = serve(server, window_max_age_seconds=0)
        replies = [proxy.ask(model, stream=stream, limit=9000) for _ in range(2)]
        assert [(reply.text, reply.header("context-window")) for reply in replies] == [("It is done.", 1500)] * 2
        assert (len(server.chats), len(proxy.lines("llama window: 2048 -> 1500", model))) == (3, 1)
        server.window, server.listing = 4096, lambda: engine.listing(server)
        assert proxy.ask(model).header("context-window") == 4096

    def test_the_servers_own_cap_stands(self, proxy, serve, own, stream):
        server = own(LlamaServer()).start(scripted.model("ruminator"), 4096, "-n", "100")
        capped, lower = (
            proxy.ask(serve(server, max_output_tokens=cap, on_thinking_cut="stop"), stream=stream) for cap in (3000, 40)
        )
        assert (capped.output_tokens, capped.report["cause"], lower.output_tokens) == (100, "output_cap", 40)

    @pytest.mark.parametrize(("limit", "cap"), [(100, 0), (None, 100)])
    def test_an_estimate_never_drops_a_whole_call(self, proxy, serve, own, stream, limit, cap):
        arguments = json.dumps({"path": "漢字かな漢字かな " * 20}, ensure_ascii=False)
        server = own(FakeServer([*call("remove", arguments), ending("tool_calls")]))
        reply = proxy.ask(serve(server, max_output_tokens=cap), stream=stream, tools=True, limit=limit)
        assert (reply.calls, reply.finishes) == ([["remove", arguments]], ["tool_calls"])


class TestStream:
    def test_equal_bursts_are_merged_and_are_no_error(self, proxy, serve, own, api):
        burst = Raw(b"".join(event({"id": "1", "choices": [{"delta": {"content": token}}]}) for token in "0, "))
        server = own(FakeServer([*paced([burst] * 130, 0.01), Finish()]))
        reply = proxy.ask(serve(server), api=api, stream=True)
        assert (reply.text, reply.finishes, reply.error) == ("0, " * 130, ["stop"], None)
        assert len(reply.events) < 200

    def test_under_load_each_stream_keeps_its_text_and_its_budget(self, proxy, serve, own):
        thought = [f" t{number}" for number in range(200)]
        answer = [f" a{number}" for number in range(100)]
        deltas = [{"reasoning_content": token} for token in thought] + [{"content": token} for token in answer]
        server = own(FakeLlama([*paced(deltas, 0.004), Finish()]))
        models = [serve(server, max_thinking_tokens=budget, on_thinking_cut="stop") for budget in (201, 150)]
        with ThreadPoolExecutor(8) as threads:
            replies = list(threads.map(lambda model: proxy.ask(model, stream=True, tools=True), models * 4))

        for healthy in replies[0::2]:
            assert (healthy.thought, healthy.text, healthy.report) == ("".join(thought), "".join(answer), None)
            assert healthy.output_tokens == 300
        for cut in replies[1::2]:
            assert (cut.thought, cut.finishes, cut.report["used"]) == ("".join(thought[:150]), ["length"], 150)

    @pytest.mark.parametrize("data", ["0, " * 1200, ("[" + "0, " * 19 + "0],\n") * 20, "ff " * 2000], ids=len)
    def test_data_in_a_thought_is_no_loop(self, proxy, serve, own, data):
        thought = [{"reasoning_content": token} for token in data]
        reply = proxy.ask(serve(own(FakeLlama([*thought, *say("Zero."), Finish()]))))
        assert (reply.thought, reply.text, reply.report) == (data, "Zero.", None)

    def test_whether_a_thought_is_open_is_a_fact_of_each_prompt(self, proxy, serve, own):
        async def render(request):
            role = (await request.json())["messages"][-1]["role"]
            return web.json_response({"prompt": "assistant\n" + ("<think>\n" if role == "user" else "")})

        server = own(FakeLlama([*muse(100, "content"), Finish()]))
        server.overrides["/apply-template"] = render
        model, asked = (
            serve(server, max_thinking_tokens=50, on_thinking_cut="stop"),
            [{"role": "user", "content": "Go"}],
        )
        made = {"id": "1", "type": "function", "function": {"name": "remove", "arguments": "{}"}}
        loop = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "1", "content": "Done"}]
        assert [proxy.ask(model, messages).finishes for messages in (asked, asked + loop)] == [["length"], ["stop"]]

    @pytest.mark.parametrize(("mode", "stream"), [("enforce", True), ("enforce", False), ("observe", True)])
    def test_an_answer_does_not_wait_for_a_render(self, proxy, serve, own, stream, mode):
        server = own(FakeLlama([*paced(say("word " * 60), 0.005), Finish()]))

        async def never(_):
            await asyncio.Event().wait()

        server.overrides["/apply-template"] = never
        reply = proxy.ask(serve(server, probe_timeout_seconds=3600, mode=mode), stream=stream)
        assert reply.text == "word " * 60
        assert "/apply-template" in server.paths

    def test_a_whole_reply_to_a_prefill_is_the_servers_own(self, proxy, bare, serve_both, thinker):
        model = serve_both(thinker)
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The answer"}]
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        guarded, unguarded = (side.ask(model, messages, **off) for side in (proxy, bare))
        assert (guarded.text, guarded.thought, guarded.output_tokens) == (
            unguarded.text,
            unguarded.thought,
            unguarded.output_tokens,
        )
        assert guarded.text.endswith("ready!")

    def test_a_carried_on_answer_keeps_its_leading_blanks(self, proxy, serve, own, stream):
        server = own(FakeLlama(after_cut([{"content": "  "}, {"content": "  "}, *say("return 1"), Finish()])))
        reply = proxy.ask(serve(server, max_thinking_tokens=5, on_thinking_cut="answer"), stream=stream)
        assert reply.text == "    return 1"

    @pytest.mark.parametrize("content_type", ["text/plain", "application/json", "application/octet-stream"])
    def test_a_server_may_ignore_stream(self, proxy, serve, own, stream, content_type):
        server = own(FakeServer())

        async def whole(request):
            reply = json.loads((await server._whole(await request.json())).text)
            return web.Response(body=json.dumps(reply, indent=1).encode(), content_type=content_type)

        server.overrides[CHAT] = whole
        reply = proxy.ask(serve(server), stream=stream)
        assert (reply.thought, reply.text, reply.output_tokens) == ("Let me see.", "It is done.", 6)

    def test_pings_are_passed_over(self, proxy, serve, own, stream):
        pings = Raw(b'data: ping\n\nevent: ping\ndata: "keep-alive"\n\n: hm\n\ndata: {"type": "ping"}\n\ndata:\n\n')
        server = own(FakeServer([pings, *say("It is"), pings, *say(" done."), Finish()]))
        assert proxy.ask(serve(server), stream=stream).text == "It is done."


class TestCalls:
    def test_a_call_at_the_windows_edge_after_a_carried_on_thought_is_withheld(self, proxy, serve, own, stream):
        def script(body):
            if "continue_final_message" not in body:
                return muse(900)
            return [*call("remove", '{"path": "' + "a " * 900)[: body["max_tokens"]], Finish("tool_calls")]

        model = serve(own(FakeLlama(script, window=600)), max_thinking_tokens=50, on_thinking_cut="answer")
        reply = proxy.ask(model, stream=stream, tools=True, limit=5000)
        assert (reply.calls, reply.finishes, reply.report["cause"]) == ([], ["length"], "context_window")

    def test_a_whole_call_outlives_a_cut_in_the_text_after_it(self, proxy, serve, own, api, stream):
        server = own(FakeServer([*call("remove", '{"path": "src"}'), *say(ANSWER), Finish()]))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, limit=20)
        assert reply.calls == [["remove", '{"path": "src"}']]

    @pytest.mark.parametrize(
        "fragments",
        [
            [(0, "1", "re", None), (0, None, "ad", None), (0, None, None, "{}"), (1, "2", "list", '{"a": 1}')],
            [(None, None, "read", "{}"), (None, None, "list", '{"a"'), (None, None, None, ": 1}")],
            [(0, "1", "read", None), (1, "2", "list", None), (1, None, None, '{"a": 1}'), (0, None, None, "{}")],
        ],
        ids=["split name", "no index", "interleaved"],
    )
    def test_calls_are_put_together(self, proxy, serve, own, stream, fragments):
        def present(**fields):
            return {key: value for key, value in fields.items() if value is not None}

        script = [
            {"tool_calls": [present(index=index, id=call_id, function=present(name=name, arguments=arguments))]}
            for index, call_id, name, arguments in fragments
        ]
        reply = proxy.ask(serve(own(FakeServer([*script, Finish("tool_calls")]))), stream=stream, tools=True)
        assert reply.calls == [["read", "{}"], ["list", '{"a": 1}']]

    def test_thousands_of_calls_cost_litellm_few_chunks(self, proxy, serve, own):
        calls = [["remove", f'{{"path":"{number}"}}'] for number in range(3000)]
        deltas = (delta for index, (name, arguments) in enumerate(calls) for delta in call(name, arguments, index))
        burst = Raw(b"".join(event({"id": "1", "choices": [{"delta": delta}]}) for delta in deltas))
        reply = proxy.ask(serve(own(FakeServer([burst, Finish("tool_calls")]))), stream=True, tools=True)
        assert reply.calls == calls
        assert len(reply.events) < 300

    def test_so_do_calls_that_come_one_by_one(self, proxy, serve, own):
        calls = [["remove", f'{{"path":"{number}"}}'] for number in range(400)]
        deltas = [delta for index, (name, arguments) in enumerate(calls) for delta in call(name, arguments, index)]
        server = own(FakeServer([*paced(deltas, 0.001), Finish("tool_calls")]))
        reply = proxy.ask(serve(server), stream=True, tools=True)
        assert reply.calls == calls
        assert len(reply.events) < 250


class TestTellingTheTruth:
    def test_a_refused_second_request_is_logged(self, proxy, serve, own):
        server = own(FakeLlama(muse(500)))
        server.refusal = lambda body: error(422, "not with a prefill") if "continue_final_message" in body else None
        model = serve(server, max_thinking_tokens=5, on_thinking_cut="answer")
        assert proxy.ask(model).report["action"] == "stopped"
        [line] = proxy.lines(model, "later generation")
        assert "HTTP 422" in line
        assert "prefill" not in line

    @pytest.mark.parametrize("overrides", [{}, {CHAT: hang}], ids=["after the headers", "before them"])
    def test_the_deadlines_time_out_names_its_setting(self, proxy, serve, own, stream, prefix, overrides):
        server = own(FakeServer([Pause(100)]))
        server.overrides = overrides
        reply = proxy.ask(serve(server, prefix, max_turn_seconds=0.2), stream=stream)
        assert reply.status == 408
        assert "max_turn_seconds" in reply.error["message"]

    def test_observe_mode_records_no_cut_for_a_limit_that_would_be_lifted(self, proxy, serve, thinker):
        model = serve(thinker, mode="observe")
        proxy.ask(model, " the" * 2200, stream=True, tools=True, limit=1)
        wait_for(lambda: proxy.lines("would lift", model))
        assert proxy.lines("would cut", model) == []

    def test_sglangs_overflow_behind_llama_swap_is_a_400(self, proxy, serve, own):
        message = "The input (1200 tokens) is longer than the model's context length (1000 tokens)."
        swap = own(FakeLlamaSwap(own(FakeSglang([Raw(event({"error": {"message": message, "code": 400}}))])).url))
        swap.ready = True
        reply = proxy.ask(serve(swap), stream=True)
        assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")

    def test_an_error_that_no_mend_fits_is_tried_again_and_then_as_the_client_sent_it(self, proxy, serve, own, thinker):
        relay = own(Relay(thinker.url))
        relay.overrides[CHAT] = failing(400, "no")
        assert (proxy.ask(serve(relay)).status, len(relay.chats)) == (400, 3)
        assert relay.chats[-1].keys() == {"model", "messages", "stream"}
