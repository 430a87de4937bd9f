"""Each server is known by what only it has, with no opt-in. These are fakes, written from their sources."""

import pytest

from litellm_guards.servers import scope
from rig.fakes.generic import FakeServer
from rig.fakes.host import failing
from rig.fakes.others import FakeIkLlama, FakeImitator, FakeKobold, FakeLemonade, FakeMlx, FakeTabby, FakeTgi
from rig.fakes.script import Finish, muse, say

with_a_window = pytest.mark.parametrize("kind", [FakeTabby, FakeKobold, FakeLemonade, FakeTgi])
IMITATORS = {
    "Docker Model Runner": {"id": "ai/qwen3:latest", "created": 1, "owned_by": "docker"},
    "the same, with a model of Docker's own": {"id": "docker/qwen3:latest", "created": 1, "owned_by": "docker"},
    "LocalAI": {"id": "qwen3:4b"},
}


@with_a_window
def test_a_prompt_over_the_live_window_is_an_overflow(proxy, serve, own, kind, stream):
    reply = proxy.ask(serve(own(kind(window=4096)), "openai"), " the" * 6000, stream=stream)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert "> 4096 maximum" in reply.error["message"]


@with_a_window
@pytest.mark.parametrize("limit", [None, 32000])
def test_a_prompt_that_fits_is_read_whole(proxy, serve, own, kind, limit):
    reply = proxy.ask(serve(own(kind(window=4096)), "openai"), " the" * 2000, limit=limit)
    assert (reply.text, reply.header("context-window")) == ("It is done.", 4096)
    assert reply.prompt_tokens > 2000


def test_tabby_with_no_model_loaded_is_not_down(proxy, serve, own):
    server = own(FakeTabby())
    server.overrides["/props"] = failing(503)
    model = serve(server, "openai")
    assert (proxy.ask(model).text, proxy.lines(model, "503")) == ("It is done.", [])


def test_kobold_gets_no_limit_of_ours_while_its_window_is_unknown(proxy, serve, own):
    server = own(FakeKobold(window=4096))
    server.overrides["/api/extra/true_max_context_length"] = failing(403)
    assert proxy.ask(serve(server, "openai"), " the" * 2000).prompt_tokens > 2000


@pytest.mark.parametrize("kind", [FakeMlx, FakeKobold])
def test_a_server_with_a_low_default_limit_gets_ours(proxy, bare, serve_both, own, kind):
    model = serve_both(own(kind([*muse(600), *say("Done."), Finish()])), "openai")
    assert (bare.ask(model).finishes, proxy.ask(model).text) == (["length"], "Done.")


def test_a_listing_alone_is_not_enough_for_tgi_or_mlx(proxy, serve, own):
    like_tgi = own(FakeServer())
    like_mlx = own(FakeMlx())
    like_tgi.owner = "model"
    like_mlx.software = "nginx"
    replies = [proxy.ask(serve(server, "openai")) for server in (like_tgi, like_mlx)]
    assert [(reply.text, reply.header("max-thinking-tokens")) for reply in replies] == [("It is done.", None)] * 2


def test_lemonade_is_guarded_under_its_own_prefix(proxy, serve, own, api, stream):
    model = serve(own(FakeLemonade(window=4096, key="its-key")), "lemonade", params={"api_key": "its-key"})
    reply = proxy.ask(model, api=api, stream=stream)
    assert (reply.text, reply.header("context-window")) == ("It is done.", 4096)
    assert "> 4096 maximum" in proxy.ask(model, " the" * 6000, api=api, stream=stream).error["message"]


def test_a_hosted_model_behind_lemonade_is_left_out(proxy, serve, own):
    server = own(FakeLemonade())
    server.cloud_provider = "fireworks"
    model = serve(server, "openai")
    assert proxy.ask(model).header("max-thinking-tokens") is None
    assert len(proxy.lines(model, scope.HOSTED)) == 1


@pytest.mark.parametrize("listed", IMITATORS.values(), ids=IMITATORS)
def test_a_server_that_imitates_ollama_is_not_taken_for_it(proxy, serve, own, listed):
    server = own(FakeImitator(listed))
    assert proxy.ask(serve(server)).text == "It is done."
    assert "/api/chat" not in server.paths
    reply = proxy.ask(serve(server, "ollama_chat", params={"api_base": server.url}))
    assert (reply.text, reply.header("max-thinking-tokens")) == ("Imitated.", None)
    assert "truncate" not in server.received[-1].body


def test_the_uncached_part_of_a_prompt_is_no_count(proxy, serve, own):
    server = own(FakeIkLlama([*muse(100), Finish()], window=22000))
    model = serve(server, "openai", max_thinking_tokens=20, on_thinking_cut="stop")
    history = [{"role": "user", "content": " the" * 20000}]
    assert proxy.ask(model, history, stream=True).prompt_tokens > 20000
    history += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": " the" * 3000}]
    assert (proxy.ask(model, history).error["code"], len(server.chats)) == ("context_length_exceeded", 1)
