import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from rig import turns
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, error
from rig.fakes.script import Finish, Pause, Raw, call, paced, say, think
from rig.process import wait_for
from rig.proxy import MASTER_KEY

WAIT = 1.6
OPENING = {"role": "assistant", "content": ""}
ANSWER = [*say("It is done."), Finish()]
FAULT = Raw(b'data: {"error": {"message": "failed on cue", "code": 500}}\n\n')


@pytest.fixture(autouse=True, scope="module")
def _short_timers(proxy):
    with proxy.short_heartbeat_timers():
        yield


def on_each_api(ask):
    with ThreadPoolExecutor() as threads:
        return dict(zip(turns.PATHS, threads.map(ask, turns.PATHS), strict=True))


def late(server, response=None):
    """It holds back its headers, as llama.cpp does while a request is queued."""

    async def handle(request):
        await asyncio.sleep(WAIT)
        return response() if response else await server.handle(request)

    server.overrides[CHAT] = handle
    return server


def heartbeats(reply):
    def is_one(event):
        if "choices" in event:
            return [choice["delta"] for choice in event["choices"]] in ([{"content": ""}], [OPENING])
        is_empty_delta = "" in event.get("delta", {}).values() if event["type"] == "content_block_delta" else False
        return is_empty_delta or event["type"] in ("ping", "response.in_progress")

    return sum(map(is_one, reply.events)) - (reply.events[0].get("type") == "response.created")


def assert_in_good_form(api, reply):
    types = [event.get("type") for event in reply.events]
    if opener := {"messages": "message_start", "responses": "response.created"}.get(api):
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


@pytest.mark.parametrize("headers_come", ["early", "late"])
def test_a_wait_for_the_first_token(proxy, serve, own, prefix, headers_come):
    server = FakeLlama([Pause(WAIT + 1), *ANSWER]) if headers_come == "early" else late(FakeLlama([Pause(1), *ANSWER]))
    model = serve(own(server), prefix)
    for api, reply in on_each_api(lambda api: proxy.ask(model, api=api, stream=True)).items():
        assert (reply.text, reply.finishes, reply.output_tokens) == ("It is done.", ["stop"], 3)
        assert heartbeats(reply) > 0
        assert reply.header("context-window") == server.window
        assert reply.headers["x-litellm-call-id"]
        assert_in_good_form(api, reply)


@pytest.mark.parametrize("params", [{}, {"keepalive_seconds": 0.3}], ids=["default", "with LiteLLM's pings"])
def test_a_wait_for_a_held_call(proxy, serve, own, params):
    steps = call("remove", '{"path": "a b c d e f g h"}')
    model = serve(own(FakeLlama([*say("Now."), *paced(steps, 2.5 / len(steps)), Finish("tool_calls")])), params=params)
    for api, reply in on_each_api(lambda api: proxy.ask(model, api=api, stream=True, tools=True)).items():
        assert (reply.text, reply.calls) == ("Now.", [["remove", '{"path": "a b c d e f g h"}']])
        assert heartbeats(reply) > 0
        assert_in_good_form(api, reply)


def test_a_call_that_is_held_from_the_first_token_leaves_the_client_litellms_headers(proxy, serve, own, prefix):
    head, *rest = call("remove", '{"path": "a"}')
    model = serve(own(FakeLlama([head, Pause(3), *rest, Finish("tool_calls")])), prefix)
    reply = proxy.ask(model, stream=True, tools=True)
    assert reply.headers["x-litellm-model-id"]
    assert heartbeats(reply) > 1
    assert_in_good_form("chat", reply)


def test_a_held_call_gains_no_text_block(proxy, serve, own, prefix):
    steps = call("remove", '{"path": "a b c"}')
    model = serve(own(FakeLlama([*paced(steps, 1.4 / len(steps)), Finish("tool_calls")])), prefix)
    events = proxy.ask(model, api="messages", stream=True, tools=True).events
    assert [event["content_block"]["type"] for event in events if "content_block" in event] == ["tool_use"]


def test_on_messages_pings_give_way_to_an_empty_block(proxy, serve, own):
    steps = [Pause(5.5), *think("Hm."), *say("Now."), *call("remove", '{"path": "a"}'), Finish("tool_calls")]
    reply = proxy.ask(serve(own(FakeLlama(steps))), api="messages", stream=True, tools=True)
    types = [event["type"] for event in reply.events]
    assert types[:4] == ["message_start", "ping", "content_block_start", "content_block_delta"]
    assert (reply.thought, reply.text, reply.calls) == ("Hm.", "Now.", [["remove", '{"path": "a"}']])
    assert_in_good_form("messages", reply)


def test_a_wait_between_generations(proxy, serve, own):
    def script(body):
        return [Pause(WAIT + 1), *ANSWER] if len(body["messages"]) > 1 else [{"reasoning_content": "Hm"}, Finish()]

    model = serve(own(FakeLlama(script)))
    for api, reply in on_each_api(lambda api: proxy.ask(model, api=api, stream=True)).items():
        assert reply.text == "It is done."
        assert heartbeats(reply) > 0
        assert_in_good_form(api, reply)


def test_openais_sdk_makes_one_reply_of_it(proxy, serve, own):
    model = serve(own(late(FakeLlama(ANSWER))))
    with openai.OpenAI(base_url=proxy.api_base, api_key=MASTER_KEY, max_retries=0) as client:
        with client.chat.completions.stream(model=model, messages=[{"role": "user", "content": "Hello"}]) as chat:
            message = chat.get_final_completion().choices[0].message
        with client.responses.stream(model=model, input="Hello") as stream:
            response = stream.get_final_response()
    assert (message.role, message.content, response.output_text) == ("assistant", "It is done.", "It is done.")


def test_a_responses_id_still_leads_litellm_to_that_turn(proxy, serve, own):
    model = serve(own(late(FakeLlama(ANSWER))))
    shown = proxy.ask(model, api="responses", stream=True).events[-1]["response"]["id"]
    stands_for = proxy.http.get("/spy/response_id", params={"shown": shown}).json()
    assert wait_for(lambda: proxy.logs(model))[0]["request_id"] in (stands_for, shown)
    assert stands_for != shown


@pytest.mark.parametrize("fault", ["a status", "an event"])
def test_an_error_after_a_silence_still_falls_back(proxy, serve, own, prefix, fault):
    broken = late(FakeLlama(), lambda: error(500, "on cue")) if fault == "a status" else FakeLlama([Pause(WAIT), FAULT])
    model, spare = serve(own(broken), prefix), serve(own(FakeLlama(ANSWER)))
    for api, reply in on_each_api(lambda api: proxy.ask(model, api=api, stream=True, fallbacks=[spare])).items():
        assert (reply.error, reply.text) == (None, "It is done.")
        assert_in_good_form(api, reply)


@pytest.mark.parametrize("params", [{}, {"keepalive_seconds": 1.3}], ids=["default", "with LiteLLM's pings"])
def test_with_no_fallback_it_is_an_error_event_of_that_api(proxy, serve, own, params):
    model = serve(own(FakeLlama([Pause(WAIT), FAULT])), params=params)
    replies = on_each_api(lambda api: proxy.ask(model, api=api, stream=True))
    assert [reply.status for reply in replies.values()] == [200] * 3
    for reply in replies.values():
        hidden_by_its_pings = "|stream start" * bool(params)
        assert re.search("failed on cue" + hidden_by_its_pings, reply.error["message"])
    assert [reply.events[-1].get("type") for reply in replies.values()] == [None, "error", "response.failed"]


def test_a_stream_opened_between_attempts_has_no_headers_of_the_failed_one(proxy, serve, own):
    broken = own(FakeLlama(window=777))
    model, spare = serve(broken), serve(own(FakeLlama(ANSWER)))

    async def ask_for_a_pause(_):
        response = error(429, "on cue")
        response.headers["retry-after"] = "3"
        return response

    broken.overrides[CHAT] = ask_for_a_pause
    reply = proxy.ask(model, stream=True, fallbacks=[spare], num_retries=1)
    assert (reply.text, heartbeats(reply) > 0, reply.header("context-window")) == ("It is done.", True, None)


def test_a_late_overflow_keeps_its_code(proxy, serve, own):
    words = "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"
    fields = {"type": "exceed_context_size_error", "n_ctx": 4096, "n_prompt_tokens": 9000}
    model = serve(own(late(FakeLlama(), lambda: error(400, words, **fields))))
    errors = on_each_api(lambda api: proxy.ask(model, api=api, stream=True).error)
    assert errors["chat"]["code"] == errors["responses"]["code"] == "context_length_exceeded"
    assert errors["messages"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("who", ["observed", "left out", "not streamed"])
def test_nothing_is_added_for_others(proxy, serve, own, who):
    mode = {"observed": "observe", "left out": "off", "not streamed": "enforce"}[who]
    model = serve(own(late(FakeLlama(), lambda: error(500, "on cue"))), mode=mode)
    replies = on_each_api(lambda api: proxy.ask(model, api=api, stream=who != "not streamed"))
    assert [replies[api].status for api in ("chat", "messages")] == [500, 500]


def test_a_client_that_leaves_frees_the_server_and_starts_no_fallback(proxy, serve, own, prefix):
    server, spare = own(FakeLlama([Pause(60), *ANSWER])), own(FakeLlama())
    model, fallbacks = serve(server, prefix), [serve(spare)]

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
