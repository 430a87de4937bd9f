import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from rig import scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, error, failing, until
from rig.fakes.script import Finish, Raw, call, in_turn, say, think
from rig.llama import LlamaServer
from rig.process import free_port

FULL = "Context size has been exceeded."
FULL_EVENT = Raw(b'data: {"error": {"code": 500, "message": "%s", "type": "server_error"}}\n\n' % FULL.encode())
DONE = [*say("It is done."), Finish()]


class Restarting(FakeLlama):
    """A real scripted model loads too fast to be caught at it."""

    chats_to_refuse = 0

    def restart(self, chats_to_refuse=math.inf, window=None):
        """It is loading until it has refused that many chat requests."""
        self.chats_to_refuse = chats_to_refuse
        self.window = window or self.window
        return self

    async def handle(self, request):
        if not self.chats_to_refuse:
            return await super().handle(request)
        if request.path == CHAT:
            self.chats_to_refuse -= 1
        return error(503, "Loading model", type="unavailable_error")


def nowhere():
    return SimpleNamespace(api_base=f"http://127.0.0.1:{free_port()}/v1")


class TestLoading:
    def test_it_is_waited_out_and_the_turn_fits_the_new_window(self, proxy, serve, own, api, stream):
        server = own(Restarting(DONE))
        model = serve(server)
        assert proxy.ask(model).header("context-window") == 32768
        server.restart(1, window=2048)
        reply = proxy.ask(model, api=api, stream=stream, limit=20000)
        assert (reply.text, reply.header("context-window")) == ("It is done.", 2048)
        assert server.limit(server.chats[-1]) < 2048

    @pytest.mark.parametrize(("window", "status"), [(8192, 200), (2048, 400)])
    def test_only_the_new_window_refuses_a_prompt(self, proxy, serve, own, window, status):
        server = own(Restarting(DONE, window=2048))
        model = serve(server, window_max_age_seconds=0)
        assert proxy.ask(model, "word " * 3000).status == 400
        server.restart(2, window)
        assert proxy.ask(model, "word " * 3000).status == status

    def test_retries_share_max_silence_seconds(self, proxy, serve, own):
        server = own(Restarting().restart())
        model = serve(server, max_silence_seconds=0.9)
        reply = proxy.ask(model, num_retries=1)
        assert reply.status == 503
        assert model in reply.error["message"]
        assert len(server.chats) <= 4

    def test_a_fallback_takes_it_at_once(self, proxy, serve, own, api):
        server = own(Restarting().restart())
        model = serve(server)
        assert proxy.ask(model, api=api, fallbacks=[serve(own(FakeLlama(DONE)))]).text == "It is done."
        assert len(server.chats) == 1

    def test_the_last_fallback_is_waited_for(self, proxy, serve, own, api):
        spare = serve(own(Restarting(DONE).restart(2)))
        assert proxy.ask(serve(nowhere()), api=api, fallbacks=[spare]).text == "It is done."

    def test_another_replica_takes_it(self, proxy, serve, own, api):
        server = own(Restarting().restart())
        model = serve(server, params={"weight": 1000})
        serve(own(FakeLlama(DONE)), name=model, params={"weight": 1})
        replies = [proxy.ask(model, f"Hello {number}", api=api, num_retries=1) for number in range(3)]
        assert [reply.text for reply in replies] == ["It is done."] * 3
        assert len(server.chats) <= 1

    @pytest.mark.parametrize("other_is", ["loading", "down"])
    @pytest.mark.parametrize("weight", [1, 10**6])
    def test_where_no_replica_is_up_one_that_loads_is_waited_for(self, proxy, serve, own, other_is, weight):
        model = serve(own(Restarting(DONE).restart(3)), params={"weight": 1000})
        other = own(Restarting(DONE).restart(3)) if other_is == "loading" else nowhere()
        serve(other, name=model, params={"weight": weight})
        assert proxy.ask(model, num_retries=1).text == "It is done."

    def test_a_fallback_that_is_down_is_no_reason_to_give_up(self, proxy, serve, own):
        model = serve(own(Restarting(DONE).restart(2)))
        assert proxy.ask(model, fallbacks=[serve(nowhere())]).text == "It is done."

    def test_another_503_is_not_waited_for(self, proxy, serve, own):
        server = own(FakeLlama())
        server.overrides[CHAT] = failing(503, "The queue is full")
        assert (proxy.ask(serve(server)).status, len(server.chats)) == (503, 1)


class TestDown:
    def test_it_is_a_503_that_names_the_model(self, proxy, serve, api, stream, prefix):
        model = serve(nowhere(), prefix, mode="enforce")
        reply = proxy.ask(model, api=api, stream=stream)
        assert reply.status == 503
        assert model in reply.error["message"]
        assert "SSL" not in reply.error["message"]
        assert proxy.lines("guards:", model, reply.headers["x-litellm-call-id"])

    def test_a_real_server_that_comes_back_is_used_at_once(self, proxy, serve, own):
        server = own(LlamaServer()).start(scripted.model("thinker"), 4096)
        model = serve(server)
        assert proxy.ask(model).text == scripted.ANSWER_TEXT
        server.stop()
        assert proxy.ask(model).status == 503
        server.start(scripted.model("thinker"), 2048)
        reply = proxy.ask(model)
        assert (reply.text, reply.header("context-window")) == (scripted.ANSWER_TEXT, 2048)


class TestAFullCache:
    @pytest.mark.parametrize("before", [[], think("Let me see.")], ids=["in prefill", "in the thought"])
    def test_the_same_request_is_sent_again(self, proxy, serve, own, api, stream, before):
        scripts = in_turn([*before, FULL_EVENT], DONE)
        server = own(FakeLlama(scripts))
        assert proxy.ask(serve(server), api=api, stream=stream).text == "It is done."
        assert server.chats[0]["messages"] == server.chats[1]["messages"]

    def test_a_retry_that_is_crowded_out_too_goes_again(self, proxy, serve, own, stream):
        scripts = in_turn(*[[*think("Let me see."), FULL_EVENT]] * 3, DONE)
        assert proxy.ask(serve(own(FakeLlama(scripts))), stream=stream).text == "It is done."

    def test_as_a_status(self, proxy, serve, own, stream):
        async def once(_):
            server.overrides.clear()
            return error(500, FULL)

        server = own(FakeLlama(DONE))
        server.overrides[CHAT] = once
        reply = proxy.ask(serve(server), stream=stream)
        assert (reply.text, reply.report["cause"]) == ("It is done.", "cache_full")

    def test_words_that_have_gone_out_come_once_and_the_call_follows(self, proxy, serve, own, api, stream):
        steps = [*say("I will remove it."), *call("remove", '{"path": "a b"}')]
        scripts = in_turn([*steps[:-1], FULL_EVENT], [*steps, Finish("tool_calls")])
        reply = proxy.ask(serve(own(FakeLlama(scripts))), api=api, stream=stream, tools=True)
        assert (reply.text, reply.calls) == ("I will remove it.", [["remove", '{"path": "a b"}']])

    def test_each_time_it_is_the_servers_error_and_no_overflow(self, proxy, serve, own, api, stream):
        reply = proxy.ask(serve(own(FakeLlama([FULL_EVENT]))), api=api, stream=stream)
        assert reply.status == 500
        assert FULL in reply.error["message"]

    def test_turns_that_ran_out_together_go_again_one_at_a_time(self, proxy, serve, own):
        async def crowded(request):
            if len(server.chats) <= 3:
                await until(lambda: len(server.chats) >= 3)
                return error(500, FULL)
            retries.append("began")
            await asyncio.sleep(0.5)  # time for another retry to come, were it allowed to
            retries.append("ended")
            return await server.handle(request)

        retries = []
        server = own(FakeLlama(DONE))
        server.overrides[CHAT] = crowded
        model = serve(server, window_max_age_seconds=600)
        proxy.http.get("/guards/windows")
        with ThreadPoolExecutor() as threads:
            assert [reply.text for reply in threads.map(lambda _: proxy.ask(model), range(3))] == ["It is done."] * 3
        assert retries == ["began", "ended"] * 3

    def test_on_a_real_server(self, proxy, serve, own):
        server = own(LlamaServer()).start(scripted.model("ruminator"), 2048, "--parallel", "2", "--kv-unified")
        model = serve(server, max_thinking_tokens=700, loop_detection=False)
        with ThreadPoolExecutor() as threads:
            replies = [*threads.map(lambda word: proxy.ask(model, f"{word} " * 900, stream=True), ("one", "two"))]
        assert FULL in server.log
        assert [reply.text for reply in replies] == [scripted.ANSWER_TEXT] * 2
