import re

import pytest

from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, say
from rig.scripted import ANSWER_TEXT

OVERFLOW = (
    r"prompt is too long: (\d+) tokens > 2048 maximum\. "
    r"This model's maximum context length is 2048 tokens \(context_length_exceeded\)\."
)


@pytest.mark.parametrize("prompt", [" the" * 1300, "漢字かな" * 110, "привет 🙂 " * 80], ids=["latin", "cjk", "mixed"])
def test_near_the_edge_the_limit_is_the_room_left(proxy, serve, small, api, prefix, prompt):
    reply = proxy.ask(serve(small, prefix), prompt, api=api, tools=True, limit=30000)
    assert reply.header("prompt-tokens") == reply.prompt_tokens > 1000
    assert reply.header("max-output-tokens") == 2048 - reply.prompt_tokens


@pytest.mark.parametrize("length", [1900, 3000])
def test_too_little_room_is_an_overflow_before_any_streaming(proxy, serve, own, small, api, stream, prefix, length):
    relay = own(Relay(small.url))
    reply = proxy.ask(serve(relay, prefix), " the" * length, api=api, stream=stream)
    assert (reply.status, relay.chats) == (400, [])
    assert int(re.fullmatch(OVERFLOW, reply.error["message"])[1]) > 2048
    assert api == "messages" or reply.error["code"] == "context_length_exceeded"


def test_a_short_limit_that_fits_is_served(proxy, serve, small):
    assert proxy.ask(serve(small), " the" * 1950, limit=30).text == ANSWER_TEXT


def test_an_overflow_falls_back_and_is_fitted_afresh(proxy, serve, small, thinker, api, stream, prefix):
    first = serve(small, prefix)
    second = serve(thinker, prefix)
    fallbacks = [{first: [second]}]
    reply = proxy.ask(first, " the" * 3000, api=api, stream=stream, limit=20000, context_window_fallbacks=fallbacks)
    assert reply.text == ANSWER_TEXT
    assert (reply.header("context-window"), reply.header("max-output-tokens")) == (40192, 20000)


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"max_tokens": 900, "max_completion_tokens": 50, "n_predict": 700}, 50),
        ({"max_tokens": 60, "n_predict": -1}, 60),
        ({"max_tokens": None, "n_predict": 99999}, 1000),
        ({}, None),  # any limit would lift the server's own cap
    ],
)
def test_every_spelling_of_the_limit_agrees(proxy, serve, own, thinker, prefix, asked, sent):
    relay = own(Relay(thinker.url))
    proxy.ask(serve(relay, prefix, max_output_tokens=1000), **asked)
    spellings = ("max_tokens", "max_completion_tokens", "n_predict")
    assert {value for name, value in relay.chats[0].items() if name in spellings} == {sent} - {None}


@pytest.mark.parametrize(
    ("settings", "limit", "cause"),
    [
        ({"max_output_tokens": 80}, None, "output_cap"),
        ({}, 80, "client_limit"),
        ({"context_cap": 400}, None, "context_window"),
    ],
)
def test_the_report_names_the_limit_that_was_reached(proxy, serve, ruminator, stream, settings, limit, cause):
    reply = proxy.ask(serve(ruminator, on_thinking_cut="stop", **settings), stream=stream, limit=limit)
    assert (reply.finishes, reply.report["cause"]) == (["length"], cause)
    assert reply.report["limit"] == reply.output_tokens == reply.header("max-output-tokens")
    assert (reply.report["steer"] is None) == (cause == "context_window")


def test_a_prompt_that_plainly_fits_is_not_counted(proxy, serve, own, thinker):
    relay = own(Relay(thinker.url))
    assert proxy.ask(serve(relay)).header("prompt-tokens") is None
    assert relay.paths == ["/v1/models", "/v1/chat/completions"]


def test_a_conversations_next_turn_counts_only_what_is_new(proxy, serve, own, thinker):
    relay = own(Relay(thinker.url))
    model = serve(relay)
    messages = [{"role": "user", "content": " the" * 12000}]
    proxy.ask(model, messages, tools=True)
    relay.received.clear()
    messages += [{"role": "assistant", "content": ANSWER_TEXT}, {"role": "user", "content": "And 漢字?"}]
    reply = proxy.ask(model, messages, tools=True)
    assert reply.header("prompt-tokens") == reply.prompt_tokens
    assert max(len(asked.content) for asked in relay.received[:-1]) < 2000


def test_a_cap_that_the_server_ignores_is_enforced_on_the_stream(proxy, serve, own, stream):
    server = own(FakeServer([*say("word " * 500), Finish()]))
    server.obeys_limit = False
    reply = proxy.ask(serve(server, max_output_tokens=100), stream=stream)
    assert server.chats[0]["max_tokens"] == 100
    assert (reply.finishes, reply.report["cause"], reply.output_tokens) == (["length"], "output_cap", 109)


def test_an_estimate_lowers_the_limit_and_never_refuses(proxy, serve, own):
    server = own(FakeServer())
    model = serve(server, info={"max_input_tokens": 2000})
    assert [proxy.ask(model, " the" * length, limit=1900).status for length in (1000, 9000)] == [200, 200]
    assert 500 < server.chats[0]["max_tokens"] < 1000


def test_each_deployment_of_a_group_gets_its_own_limit(proxy, serve, own):
    servers = own(FakeVllm(window=1000)), own(FakeLlama(window=3000))
    model = serve(servers[1], name=serve(servers[0]))
    replies = [proxy.ask(model, limit=5000) for _ in range(30)]
    assert {(reply.status, reply.header("context-window")) for reply in replies} == {(200, 1000), (200, 3000)}
    for server in servers:
        assert all(0 <= server.window - server.count(body) - body["max_tokens"] <= 8 for body in server.chats)


def test_an_image_is_not_counted_as_text(proxy, serve, own, prefix):
    server = own(FakeVllm(window=4000))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBO+w0K" * 100_000}}
    reply = proxy.ask(serve(server, prefix), [{"role": "user", "content": [image]}], limit=2000)
    assert (reply.status, server.chats[0]["max_tokens"]) == (200, 2000)
