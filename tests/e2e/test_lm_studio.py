"""LM Studio, as a fake."""

import json

import pytest

from rig.fakes.engines import replying
from rig.fakes.generic import HEALTHY, FakeServer
from rig.fakes.host import CHAT, failing, hang
from rig.fakes.lm_studio import FakeLmStudio
from rig.fakes.script import Finish, Raw, call, muse

TOO_LONG = " 123" * 2000  # too long by our estimate, but not for certain
KEEP = "Trying to keep the first 5010 tokens when context the overflows."
NAMED = "Cannot truncate prompt with n_keep (5010) >= n_ctx (4096)"


def error_event(error):
    return [Raw(f"event: error\ndata: {json.dumps({'error': error})}\n\n".encode())]


SHAPES = {
    "a 400": lambda server: server.overrides.update({CHAT: replying({"error": NAMED}, 400)}),
    "a 400 with no window": lambda server: server.overrides.update({CHAT: replying({"error": KEEP}, 400)}),
    "an error under a 200": lambda server: server.overrides.update({CHAT: replying({"error": NAMED})}),
    "an event": lambda server: setattr(server, "script", error_event({"message": NAMED})),
    "an event of text": lambda server: setattr(server, "script", error_event(NAMED)),
    "a stream that just ends": lambda server: setattr(server, "script", []),
    "a finish with no token": lambda server: setattr(server, "script", [Finish()]),
}


@pytest.mark.parametrize("prefix", ["openai", "lm_studio"])
def test_a_prompt_that_cannot_fit_is_refused_unsent_with_no_opt_in(proxy, serve, own, prefix, api, stream):
    server = own(FakeLmStudio(window=4096))
    reply = proxy.ask(serve(server, prefix), " the" * 6000, api=api, stream=stream)
    assert (reply.status, "> 4096 maximum" in reply.error["message"], server.chats) == (400, True, [])


def test_a_prompt_that_only_our_estimate_finds_too_long_is_served(proxy, serve, own, stream):
    earlier = {"role": "assistant", "content": "Yes.", "reasoning_content": "-the" * 5000}
    history = [{"role": "user", "content": " the" * 3000}, earlier, {"role": "user", "content": "Go"}]
    reply = proxy.ask(serve(own(FakeLmStudio(window=4096)), "lm_studio"), history, stream=stream)
    assert (reply.text, reply.error) == ("It is done.", None)


@pytest.mark.parametrize("reported", [2048, 4500], ids=["what it kept", "what it was sent"])
def test_usage_that_shows_a_dropped_part_is_an_overflow(proxy, serve, own, reported, stream):
    server = own(FakeLmStudio([*call("remove", '{"path": "build"}'), Finish("tool_calls")], window=4096))
    server.count = lambda _: reported
    reply = proxy.ask(serve(server, "lm_studio"), " the" * 3900, stream=stream, tools=True)
    assert (reply.calls, "> 4096 maximum" in reply.error["message"]) == ([], True)


def test_a_prompt_that_loads_the_model_is_checked_too(proxy, serve, own):
    def load(_):
        server.is_loaded = True
        return HEALTHY

    server = own(FakeLmStudio(load, window=4096))
    server.is_loaded = False
    server.count = lambda _: 2048
    assert proxy.ask(serve(server, "lm_studio"), " the" * 6000).error["code"] == "context_length_exceeded"


def test_the_window_of_a_model_that_was_unloaded_refuses_nothing(proxy, serve, own):
    server = own(FakeLmStudio(window=4096))
    model = serve(server, "lm_studio", window_max_age_seconds=0)
    assert proxy.ask(model).header("context-window") == 4096
    server.is_loaded = False
    proxy.http.get("/guards/windows")
    assert proxy.ask(model, " the" * 6000).text == "It is done."


@pytest.mark.parametrize("has_v1_api", [True, False], ids=["0.4", "0.3"])
def test_the_window_is_that_of_the_loaded_model(proxy, serve, own, has_v1_api):
    server = own(FakeLmStudio(window=4096))
    server.has_v1_api = has_v1_api
    server.is_loaded = False
    model = serve(server, window_max_age_seconds=0)
    assert proxy.ask(model).header("context-window") is None
    server.is_loaded = True
    proxy.http.get("/guards/windows")
    assert proxy.ask(model).header("context-window") == 4096


@pytest.mark.parametrize("kind", [FakeLmStudio, FakeServer], ids=["itself", "a relay"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_its_overflow_gets_our_wording(proxy, serve, own, kind, shape, stream):
    server = own(kind(window=4096))
    SHAPES[shape](server)
    reply = proxy.ask(serve(server, info={"max_input_tokens": 4096}), TOO_LONG, stream=stream)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert "> 4096 maximum" in reply.error["message"]


def test_a_thought_is_stopped_at_its_budget(proxy, serve, own):
    reply = proxy.ask(serve(own(FakeLmStudio(muse(200))), max_thinking_tokens=50, on_thinking_cut="stop"))
    assert (reply.finishes, reply.output_tokens, reply.report["action"]) == (["length"], 50, "stopped")


def test_an_empty_reply_to_a_short_prompt_is_no_overflow(proxy, serve, own, stream):
    reply = proxy.ask(serve(own(FakeLmStudio([Finish()], window=4096))), stream=stream)
    assert (reply.status, reply.error) == (200, None)


@pytest.mark.parametrize("fault", [failing(403), hang, replying({"models": 7})], ids=["refuses", "hangs", "nonsense"])
def test_a_probe_that_fails_leaves_the_turn_alone(proxy, serve, own, fault):
    server = own(FakeLmStudio())
    server.overrides["/api/v1/models"] = fault
    reply = proxy.ask(serve(server, probe_timeout_seconds=0.3))
    assert (reply.text, reply.header("context-window")) == ("It is done.", None)
