import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from rig import turns
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, error, failing
from rig.fakes.script import Finish, Pause, Raw, call, say, think
from rig.fakes.silent import Silence, SilentLlama
from rig.process import wait_for
from rig.proxy import MASTER_KEY

OPENING = {"role": "assistant", "content": ""}
ANSWER = [*say("It is done."), Finish()]
FAULT = Raw(b'data: {"error": {"message": "failed on cue", "code": 500}}\n\n')
OVERFLOW = failing(
    400,
    "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it",
    type="exceed_context_size_error",
    n_ctx=4096,
    n_prompt_tokens=9000,
)


@pytest.fixture(autouse=True)
def timers(proxy):
    with proxy.short_heartbeat_timers():
        yield


@pytest.fixture
def silent(proxy, serve, own):
    """Serves a script that may have a `Silence` in it, for one client."""

    def silent(script=ANSWER, prefix="hosted_vllm", *, is_queued=False, then=None, params=None):
        server = own(SilentLlama(proxy, script, is_queued=is_queued))
        if then:
            server.after_queue = then
        return serve(server, prefix, name=server.name, params=params)

    return silent


def on_each_api(ask):
    with ThreadPoolExecutor() as threads:
        return dict(zip(turns.PATHS, threads.map(ask, turns.PATHS), strict=True))


def is_heartbeat(event):
    if "choices" in event:
        deltas = [choice["delta"] for choice in event["choices"]]
        return deltas in ([{"content": ""}], [OPENING])
    if event["type"] == "content_block_delta":
        return "" in event["delta"].values()
    return event["type"] in ("ping", "response.in_progress")


def heartbeats(reply):
    count = len([event for event in reply.events if is_heartbeat(event)])
    if reply.events[0].get("type") == "response.created":
        return count - 1  # LiteLLM sends one `response.in_progress` of its own
    return count


def assert_in_good_form(api, reply):
    types = [event.get("type") for event in reply.events]
    opener = {"messages": "message_start", "responses": "response.created"}.get(api)
    if opener:
        assert (types[0], types.count(opener)) == (opener, 1)
    if api == "chat":
        assert len({event["id"] for event in reply.events}) == 1
        assert reply.events[0]["id"]
        roles = [choice["delta"].get("role") for event in reply.events for choice in event["choices"]]
        assert (roles[0], roles.count("assistant")) == ("assistant", 1)
    if api == "messages":
        blocks = " ".join(f"{one['type'].split('_')[-1]}{one['index']}" for one in reply.events if "index" in one)
        in_turn = (rf"start{index}( delta{index})* stop{index}" for index in range(types.count("content_block_start")))
        assert re.fullmatch(" ".join(in_turn), blocks)
        assert types.count("message_delta") == 1
    if api == "responses":
        assert [event["sequence_number"] for event in reply.events] == [*range(len(types))]
        assert len({event["response"]["id"] for event in reply.events if "response" in event}) == 1


@pytest.mark.parametrize("is_queued", [False, True], ids=["headers early", "headers late"])
def test_a_wait_for_the_first_token(proxy, silent, prefix, is_queued):
    def ask(api):
        return proxy.ask(silent([Silence(2), *ANSWER], prefix, is_queued=is_queued), api=api, stream=True)

    for api, reply in on_each_api(ask).items():
        assert (reply.text, reply.finishes, reply.output_tokens) == ("It is done.", ["stop"], 3)
        assert heartbeats(reply) > 0
        assert reply.headers["x-litellm-call-id"]
        assert_in_good_form(api, reply)


@pytest.mark.parametrize("params", [{}, {"keepalive_seconds": 0.3}], ids=["default", "with LiteLLM's pings"])
def test_a_wait_for_a_held_call(proxy, silent, params):
    head, *rest = call("remove", '{"path": "a b c d e f g h"}')
    script = [*say("Now."), head, Silence(2), *rest, Finish("tool_calls")]

    def ask(api):
        return proxy.ask(silent(script, params=params), api=api, stream=True, tools=True)

    for api, reply in on_each_api(ask).items():
        assert (reply.text, reply.calls) == ("Now.", [["remove", '{"path": "a b c d e f g h"}']])
        assert heartbeats(reply) > 0
        assert_in_good_form(api, reply)


class TestACallThatIsHeldFromTheFirstToken:
    @pytest.fixture(autouse=True)
    def timers(self):
        """The real ones, under which only the held call brings a heartbeat so soon."""

    @pytest.fixture
    def model(self, silent, prefix):
        head, *rest = call("remove", '{"path": "a"}')
        return silent([head, Silence(2), *rest, Finish("tool_calls")], prefix)

    def test_the_client_gets_litellms_headers(self, proxy, model):
        reply = proxy.ask(model, stream=True, tools=True)
        assert reply.headers["x-litellm-model-id"]
        assert heartbeats(reply) > 1
        assert_in_good_form("chat", reply)

    def test_it_gains_no_text_block(self, proxy, model):
        events = proxy.ask(model, api="messages", stream=True, tools=True).events
        assert [event["content_block"]["type"] for event in events if "content_block" in event] == ["tool_use"]


def test_on_messages_pings_give_way_to_an_empty_block(proxy, silent):
    steps = [Silence(4), *think("Hm."), *say("Now."), *call("remove", '{"path": "a"}'), Finish("tool_calls")]
    reply = proxy.ask(silent(steps), api="messages", stream=True, tools=True)
    types = [event["type"] for event in reply.events]
    assert types[:4] == ["message_start", "ping", "content_block_start", "content_block_delta"]
    assert (reply.thought, reply.text, reply.calls) == ("Hm.", "Now.", [["remove", '{"path": "a"}']])
    assert_in_good_form("messages", reply)


def test_a_wait_between_generations(proxy, silent):
    def script(body):
        is_retry = len(body["messages"]) > 1
        return [Silence(2), *ANSWER] if is_retry else [*think("Hm"), Finish()]

    def ask(api):
        return proxy.ask(silent(script), api=api, stream=True)

    for api, reply in on_each_api(ask).items():
        assert reply.text == "It is done."
        assert heartbeats(reply) > 0
        assert_in_good_form(api, reply)


def test_openais_sdk_makes_one_reply_of_it(proxy, silent):
    model = silent(is_queued=True)
    with openai.OpenAI(base_url=proxy.api_base, api_key=MASTER_KEY, max_retries=0) as client:
        with client.chat.completions.stream(model=model, messages=[{"role": "user", "content": "Hello"}]) as chat:
            message = chat.get_final_completion().choices[0].message
        with client.responses.stream(model=model, input="Hello") as stream:
            response = stream.get_final_response()
    assert (message.role, message.content, response.output_text) == ("assistant", "It is done.", "It is done.")


def test_a_responses_id_still_leads_litellm_to_that_turn(proxy, silent):
    model = silent(is_queued=True)
    shown = proxy.ask(model, api="responses", stream=True).events[-1]["response"]["id"]
    stands_for = proxy.http.get("/spy/response_id", params={"shown": shown}).json()
    assert wait_for(lambda: proxy.logs(model))[0]["request_id"] in (stands_for, shown)
    assert stands_for != shown


@pytest.mark.parametrize("fault", ["a status", "an event"])
def test_an_error_after_a_silence_still_falls_back(proxy, serve, own, silent, prefix, fault):
    spare = serve(own(FakeLlama(ANSWER)))

    def ask(api):
        if fault == "a status":
            model = silent(prefix=prefix, is_queued=True, then=failing(500))
        else:
            model = silent([Silence(), FAULT], prefix)
        return proxy.ask(model, api=api, stream=True, fallbacks=[spare])

    for api, reply in on_each_api(ask).items():
        assert (reply.error, reply.text) == (None, "It is done.")
        assert_in_good_form(api, reply)


@pytest.mark.parametrize("params", [{}, {"keepalive_seconds": 1.3}], ids=["default", "with LiteLLM's pings"])
def test_with_no_fallback_it_is_an_error_event_of_that_api(proxy, silent, params):
    replies = on_each_api(lambda api: proxy.ask(silent([Silence(2), FAULT], params=params), api=api, stream=True))
    assert [reply.status for reply in replies.values()] == [200] * 3
    # After its own pings, LiteLLM may put its own words in place of the server's.
    words = "failed on cue|stream start" if params else "failed on cue"
    for reply in replies.values():
        assert re.search(words, reply.error["message"])
    assert [reply.events[-1].get("type") for reply in replies.values()] == [None, "error", "response.failed"]


class TestTheHeadersOfAStreamThatOpensEarly:
    """They can't be taken back, so they never describe an attempt that may not be the one to answer."""

    @pytest.fixture(autouse=True)
    def timers(self):
        """The real ones, until `ask` has seen the request get as far as the test needs."""

    @pytest.fixture
    def ask(self, proxy, serve, own):
        """Serves a model whose server holds the request until the stream is open, and then gives it to `then`."""

        def ask(then=None, params=None, *, name=None, **request):
            server = own(SilentLlama(proxy, ANSWER, is_queued=True, name=name))
            server.after_queue = then or server.after_queue
            model = serve(server, name=server.name, params=params)
            with ThreadPoolExecutor() as threads:
                reply = threads.submit(proxy.ask, model, stream=True, **request)
                wait_for(lambda: server.chats)
                with proxy.short_heartbeat_timers():
                    return reply.result()

        return ask

    @pytest.fixture
    def spare(self, serve, own):
        return serve(own(FakeLlama(ANSWER, window=65536)))

    def test_the_only_deployment_is_described(self, ask, api):
        reply = ask(api=api)
        assert (reply.text, reply.header("context-window")) == ("It is done.", 32768)

    def test_another_models_fallback_makes_no_difference(self, ask, spare):
        reply = ask(fallbacks=[{"another": [spare]}])
        assert (reply.text, reply.header("context-window")) == ("It is done.", 32768)

    @pytest.mark.parametrize("setting", ["fallbacks", "context_window_fallbacks"])
    def test_a_fallback_has_another_window(self, ask, spare, setting):
        reply = ask(failing(500) if setting == "fallbacks" else OVERFLOW, **{setting: [{"*": [spare]}]})
        assert (reply.text, reply.header("context-window")) == ("It is done.", None)
        assert reply.headers["x-litellm-call-id"]

    def test_a_standby_has_another_window(self, ask, serve, own):
        group = serve(own(FakeLlama(ANSWER, window=65536)), params={"order": 2})
        reply = ask(failing(500), {"order": 1}, name=group)
        assert (reply.text, reply.header("context-window")) == ("It is done.", None)

    def test_litellm_is_pausing_before_a_retry(self, proxy, serve, own):
        async def ask_for_a_pause(_):
            response = error(429, "on cue")
            response.headers["retry-after"] = "60"
            return response

        def headers_of_reply():
            body = turns.request_body(model, "Hello", "chat", True, None, False) | {"num_retries": 1}
            with proxy.http.stream("POST", turns.PATHS["chat"], json=body) as response:
                return response.headers

        server = own(FakeLlama())
        server.overrides[CHAT] = ask_for_a_pause
        model = serve(server)
        with ThreadPoolExecutor() as threads:
            asking = threads.submit(headers_of_reply)
            wait_for(lambda: proxy.logs(model))
            with proxy.short_heartbeat_timers():
                headers = asking.result()
        assert headers["content-type"] == "text/event-stream"
        assert "x-guards-context-window" not in headers


def test_a_late_overflow_keeps_its_code(proxy, silent):
    errors = on_each_api(lambda api: proxy.ask(silent(is_queued=True, then=OVERFLOW), api=api, stream=True).error)
    assert errors["chat"]["code"] == errors["responses"]["code"] == "context_length_exceeded"
    assert errors["messages"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("who", ["observed", "left out", "not streamed"])
def test_nothing_is_added_for_others(proxy, serve, own, who):
    async def fail_late(_):
        await asyncio.sleep(2)  # a heartbeat would have come, and the status would then be 200
        return error(500, "on cue")

    server = own(FakeLlama())
    server.overrides[CHAT] = fail_late
    mode = {"observed": "observe", "left out": "off", "not streamed": "enforce"}[who]
    model = serve(server, mode=mode)
    replies = on_each_api(lambda api: proxy.ask(model, api=api, stream=who != "not streamed"))
    assert [replies[api].status for api in ("chat", "messages")] == [500, 500]


def test_a_client_that_leaves_frees_the_server_and_starts_no_fallback(proxy, serve, own, prefix):
    server = own(FakeLlama([Pause(60), *ANSWER]))
    spare = own(FakeLlama())
    model = serve(server, prefix)
    fallbacks = [serve(spare)]

    def leave(api):
        body = turns.request_body(model, "Hello", api, True, None, False) | {"fallbacks": fallbacks}
        with proxy.http.stream("POST", turns.PATHS[api], json=body, timeout=httpx.Timeout(20)) as response:
            next(response.iter_lines())
            wait_for(lambda: len(server.chats) == 3)

    on_each_api(leave)
    wait_for(lambda: server.open_requests == 0, 5)
    time.sleep(0.5)
    assert spare.chats == []


@pytest.mark.parametrize(("params", "seconds"), [({}, 6000), ({"timeout": 600}, 600), ({"timeout": 50}, 50)])
def test_litellm_waits_as_long_on_each_api(proxy, serve, own, api, params, seconds):
    model = serve(own(FakeLlama()), params=params)
    body = turns.request_body(model, "Hello", api, True, None, False)
    proxy.http.post(turns.PATHS[api], json=body, headers={"x-stainless-timeout": "600"})  # as Claude Code sends
    assert float(wait_for(lambda: proxy.logs(model))[0]["timeout"]) == seconds
