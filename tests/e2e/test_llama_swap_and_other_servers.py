"""What can't be run here, as fakes: llama-swap, older releases of vLLM and SGLang, and servers that we don't know."""

import pytest

from rig.fakes.engines import FakeLlama, FakeSglang, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import failing
from rig.fakes.relay import LOADING_TEXT, FakeLlamaSwap, Relay
from rig.fakes.script import Finish, Raw, muse
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT

engines = pytest.mark.parametrize("engine", [FakeVllm, FakeSglang])


@engines
def test_a_limit_that_would_have_been_refused_is_served(proxy, bare, serve_both, own, engine, api, stream):
    server = own(engine(window=1000))
    model = serve_both(server, "openai")
    assert bare.ask(model, " the" * 600, limit=900).status == 400
    reply = proxy.ask(model, " the" * 600, api=api, stream=stream, limit=900)
    assert (reply.text, reply.header("context-window")) == ("It is done.", 1000)
    assert 0 <= 1000 - reply.prompt_tokens - reply.header("max-output-tokens") <= 8


@engines
def test_the_servers_own_overflow_gets_our_wording(proxy, serve, own, engine, stream):
    server = own(engine(window=1000))
    server.overrides = dict.fromkeys(["/tokenize", "/v1/tokenize"], failing(404))
    reply = proxy.ask(serve(server), " the" * 1500, stream=stream)
    assert (reply.status, reply.error["code"], len(server.chats)) == (400, "context_length_exceeded", 1)
    assert "> 1000 maximum" in reply.error["message"]


def test_sglangs_overflow_under_a_200_is_still_a_400(proxy, serve, own):
    message = "The input (1200 tokens) is longer than the model's context length (1000 tokens)."
    server = own(FakeSglang([Raw(f'data: {{"error": {{"message": "{message}", "code": 400}}}}\n\n'.encode())]))
    reply = proxy.ask(serve(server), stream=True)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert "1200 tokens > 1000 maximum" in reply.error["message"]


def test_newer_llama_cpp_counts_in_one_step(proxy, serve, own):
    server = own(FakeLlama(window=2000))
    reply = proxy.ask(serve(server))
    assert reply.header("prompt-tokens") == reply.prompt_tokens
    assert server.paths == ["/v1/models", "/v1/chat/completions/input_tokens", "/v1/chat/completions"]


def test_llama_swap_is_read_only_once_its_model_runs(proxy, serve, own, ruminator, prefix):
    swap = own(FakeLlamaSwap(ruminator.url))
    model = serve(swap, prefix, max_thinking_tokens=20, on_thinking_cut="answer")
    proxy.http.get("/guards/windows")
    assert (set(swap.paths), swap.ready) == ({"/v1/models", "/running"}, False)

    cold = proxy.ask(model, stream=True)
    assert cold.thought.startswith(LOADING_TEXT + "Now, let me think")
    assert (cold.text, cold.report["used"], cold.header("context-window")) == (ANSWER_TEXT, 20, None)

    wait_for(lambda: "/upstream/real-name/v1/models" in swap.paths)
    warm = proxy.ask(model, " the" * 9000)
    assert (warm.header("context-window"), warm.header("prompt-tokens")) == (40192, warm.prompt_tokens)


def test_an_overflow_behind_llama_swap_gets_our_wording(proxy, serve, own, small, stream):
    swap = own(FakeLlamaSwap(small.url))
    swap.ready = True
    reply = proxy.ask(serve(swap), " the" * 3000, stream=stream)
    assert (reply.status, reply.error["code"], swap.chats) == (400, "context_length_exceeded", [])


def test_llama_swaps_loading_text_stays_out_of_a_whole_reply(proxy, serve, own, thinker):
    assert proxy.ask(serve(own(FakeLlamaSwap(thinker.url)))).thought == "Now, let me think."


def test_an_unknown_server_is_left_out_until_it_is_opted_in(proxy, serve, own):
    server = own(FakeServer([*muse(100), Finish()]))
    left_out = serve(server, "openai")
    opted_in = serve(server, "openai", info={"guards": {}})
    assert [proxy.ask(left_out).header("max-thinking-tokens") for _ in range(2)] == [None, None]
    assert len(proxy.lines(left_out, "model_info.guards")) == 1
    assert proxy.ask(opted_in, guards={"max_thinking_tokens": 10, "steers": True}).output_tokens == 10


def test_a_server_that_hides_its_kind_can_be_declared(proxy, serve, own, small):
    gateway = own(Relay(small.url))
    gateway.overrides["/v1/models"] = failing(404)
    assert proxy.ask(serve(gateway, backend="llama.cpp")).header("context-window") == 2048


def test_a_server_that_was_down_is_asked_again(proxy, serve, own, small):
    relay = own(Relay(small.url))
    relay.overrides["/v1/models"] = failing(503)
    model = serve(relay, "openai")
    assert proxy.ask(model).header("context-window") is None
    relay.overrides.clear()
    assert proxy.ask(model).header("context-window") == 2048
