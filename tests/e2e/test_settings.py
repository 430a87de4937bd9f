import pytest

from rig.fakes.generic import FakeServer
from rig.proxy import Proxy, config, deployment


def limits(reply):
    return reply.header("max-output-tokens"), reply.header("max-thinking-tokens")


@pytest.mark.parametrize(
    ("may_raise", "asked", "expected"),
    [(False, 50, (50, 50)), (False, 900, (300, 100)), (False, 0, (300, 100)), (True, 900, (900, 900))],
)
def test_a_header_loosens_a_limit_only_where_allowed(proxy, serve, thinker, api, may_raise, asked, expected):
    model = serve(thinker, max_output_tokens=300, max_thinking_tokens=100, clients_may_raise=may_raise)
    guards = {"max_output_tokens": asked, "max_thinking_tokens": asked}
    assert limits(proxy.ask(model, api=api, guards=guards)) == expected


def test_no_field_of_the_body_loosens_a_limit(proxy, serve, thinker):
    model = serve(thinker, max_thinking_tokens=100)
    loose = {"guards": {"max_thinking_tokens": 0, "mode": "off"}}
    for extra in (
        {"model_info": loose},
        {"metadata": {"model_info": loose}},
        {"litellm_metadata": {"model_info": loose}},
    ):
        reply = proxy.ask(model, **extra)
        assert reply.status == 400 or reply.header("max-thinking-tokens") == 100, extra


@pytest.mark.parametrize("guards", [{"max_thinking_tokens": "8k"}, {"max_thinking_token": 5}, {"mode": "off"}])
def test_a_bad_header_is_a_400_that_names_it(proxy, serve, own, api, guards):
    server = own(FakeServer())
    reply = proxy.ask(serve(server), api=api, guards=guards)
    assert (reply.status, server.chats) == (400, [])
    assert f"x-guards-{next(iter(guards)).replace('_', '-')}" in reply.error["message"]


def test_a_bad_setting_on_a_model_added_later_is_logged_and_its_default_applies(proxy, serve, thinker):
    model = serve(thinker, max_thinking_tokens=-1, max_output_tokens=500)
    assert [limits(proxy.ask(model)) for _ in range(2)] == [(500, 8000)] * 2
    assert len(proxy.lines("max_thinking_tokens=-1", model, "ERROR")) == 1


def test_mode_off_skips_the_deployment(proxy, serve, own):
    server = own(FakeServer())
    assert limits(proxy.ask(serve(server, mode="off"))) == (None, None)
    assert server.paths == ["/v1/chat/completions"]


def test_bad_settings_stop_the_proxy_and_are_all_named(own):
    proxy = own(Proxy())
    entry = deployment("qwen", "http://127.0.0.1:1/v1", guards={"context_cap": -1})
    proxy.spawn(config(entry), env={"GUARDS_MAX_THINKING_TOKEN": "5", "GUARDS_MAX_OUTPUT_TOKENS": "8k"})
    assert proxy.process.wait(240) != 0
    last_words = proxy.log[-3000:]
    for named in (
        "GUARDS_MAX_THINKING_TOKEN='5'",
        "max_thinking_tokens",  # as what was meant
        "GUARDS_MAX_OUTPUT_TOKENS='8k'",
        "context_cap=-1",
        "'qwen'",
    ):
        assert named in last_words
