"""What the real Ollama of tests/engines can't show, on a fake: newer and older releases, MLX, and its cloud."""

import base64

import pytest
from aiohttp import web

from litellm_guards.servers import scope
from rig.fakes.engines import replying
from rig.fakes.host import failing
from rig.fakes.ollama import FakeOllama
from rig.proxy import Proxy, config, deployment

TOO_LONG = " the" * 6000


@pytest.fixture(params=["ollama", "ollama_chat", "openai"])
def prefix(request):
    return request.param


@pytest.fixture
def model(serve, bare, prefix):
    def model(server, name="model"):
        params = {"model": f"{prefix}/{name}", "api_base": server.api_base if prefix == "openai" else server.url}
        return bare.add(deployment(serve(server, params=params), server.url, params=params))

    return model


def logprobs_sent(server):
    return ["logprobs" in body for body in server.native_chats]


def test_logprobs_that_are_refused_beside_tools_are_sent_once(proxy, model, own, stream):
    server = own(FakeOllama())
    name = model(server)
    replies = [proxy.ask(name, stream=stream, tools=True) for _ in range(2)]
    assert [reply.calls for reply in replies] == [[["remove", '{"path":"build"}']]] * 2
    assert logprobs_sent(server) == [True, False, False]


def test_logprobs_go_only_beside_tools_and_never_to_mlx(proxy, model, own):
    server = own(FakeOllama())
    mlx = own(FakeOllama(details={"format": "safetensors"}))
    server.takes_logprobs = mlx.takes_logprobs = True
    for name in model(server), model(mlx):
        assert [proxy.ask(name, tools=tools).status for tools in (False, True, True)] == [200] * 3
    assert (logprobs_sent(server), logprobs_sent(mlx)) == ([False, True, True], [False] * 3)


def test_an_error_that_is_not_about_logprobs_leaves_them_on(proxy, model, own):
    server = own(FakeOllama())
    name = model(server)
    server.takes_logprobs = True
    server.overrides["/api/chat"] = replying({"error": "the runner crashed"}, 500)
    assert "the runner crashed" in proxy.ask(name, tools=True).error["message"]
    server.overrides.clear()
    assert (proxy.ask(name, tools=True).status, logprobs_sent(server)[-1]) == (200, True)


@pytest.mark.parametrize("version", ["0.31.0", "0.12.5"])
@pytest.mark.parametrize("tools", [False, True])
def test_a_prompt_over_the_window_is_an_overflow(proxy, model, own, version, tools):
    server = own(FakeOllama())
    server.version = version
    name = model(server)
    assert "> 4096 maximum" in proxy.ask(name, TOO_LONG, tools=tools).error["message"]
    assert (proxy.ask(name, " the" * 2500, tools=tools).status, server.chats) == (200, [])


@pytest.mark.parametrize("prefix", ["openai"])
@pytest.mark.parametrize("status", [400, 403])
def test_what_its_own_route_refuses_goes_to_v1_unless_it_is_too_long(proxy, model, own, status):
    server = own(FakeOllama())
    name = model(server)
    server.overrides["/api/chat"] = failing(status)
    replies = [proxy.ask(name, prompt) for prompt in (TOO_LONG, "Hello", TOO_LONG)]
    assert [reply.error and reply.error["code"] for reply in replies[::2]] == ["context_length_exceeded"] * 2
    assert (replies[1].text, len(server.chats)) == ("It is done.", 2)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("glm-5:cloud", {}), ("gpt-oss:120b-cloud", {}), ("model", {"remote_host": "https://ollama.com:443"})],
)
def test_a_cloud_model_is_asked_as_without_the_guard(proxy, bare, model, own, name, shown):
    server = own(FakeOllama(**shown))
    served = model(server, name)
    sent = []
    for one in proxy, bare:
        assert one.ask(served).status == 200
        sent.append([(asked.path, asked.content) for asked in server.received if b"Hello" in asked.content][-1])
    assert sent[0] == sent[1]
    assert len(proxy.lines(served, scope.HOSTED)) == 1


def test_an_image_given_by_its_url_is_still_downloaded_under_the_prefix_for_generate(own):
    async def picture(_):
        return web.Response(body=b"pixels", content_type="image/png")

    def ask(path):
        content = [{"type": "image_url", "image_url": {"url": server.url + path}}]
        return proxy.ask("m", [{"role": "user", "content": content}])

    server = own(FakeOllama())
    server.overrides["/a.png"] = picture
    allowed = {"user_url_allowed_hosts": [server.url.removeprefix("http://")]}
    proxy = own(Proxy()).start(config(deployment("m", server.url, "ollama"), litellm_settings=allowed))
    assert (ask("/a.png").text, ask("/missing.png").status) == ("Done.", 400)
    assert [body["messages"][0]["images"] for body in server.native_chats] == [[base64.b64encode(b"pixels").decode()]]


def test_ollamas_cloud_is_left_out_by_its_address_alone(prefix):
    hosts = ("ollama.com", "api.OLLAMA.com.", "myollama.com", "ollama.com.lan")
    reasons = [scope.why_left_out(prefix, f"https://{host}/v1", {}, "enforce") for host in hosts]
    assert reasons == [scope.HOSTED, scope.HOSTED, None, None]
