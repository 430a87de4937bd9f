"""A limit of an operator, a team or a key holds on every route and with every option, or the request is refused."""

import json

import pytest
from aiohttp import web
from websockets.sync.client import connect

from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, failing
from rig.fakes.script import Finish, say, think
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment
from rig.turns import ask

CODE = "guards_limit_not_enforceable"
LONG_THOUGHT = [*think(" ".join(f"step{number}" for number in range(300))), *say("It is done."), Finish()]
BUDGET = {"guards": {"max_thinking_tokens": 20}}
HELLO = [{"role": "user", "content": "Hello"}]
PREFILL = [*HELLO, {"role": "assistant", "content": "<think>"}]
BATCH = {"input_file_id": "file-1", "endpoint": "/v1/chat/completions", "completion_window": "24h"}


@pytest.fixture(scope="module")
def behind_pass_through():
    with FakeLlama() as local, FakeServer() as hosted:
        yield local, hosted


@pytest.fixture(scope="module")
def proxy(behind_pass_through):
    local, hosted = behind_pass_through
    relays = [
        {"path": path, "target": server.url, "include_subpath": True, "auth": False}
        for path, server in (("/open-local", local), ("/open-hosted", hosted))
    ]
    general = {"custom_auth": "rig.spy.limited_keys", "pass_through_endpoints": relays}
    text = deployment("text", local.api_base, mode="completion", guards={"max_turn_seconds": 60})
    settings = config(text, spy=True, general_settings=general)
    env = {"VLLM_API_BASE": local.url, "HOSTED_VLLM_API_BASE": local.url, "MISTRAL_API_BASE": hosted.url}
    env |= {"OPENAI_API_BASE": hosted.api_base, "GEMINI_API_BASE": hosted.url}  # so that nothing leaves loopback
    with Proxy() as proxy:
        yield proxy.start(settings, env=env | {"MISTRAL_API_KEY": "none"})
        assert proxy.lines("a fault in the guard") == proxy.lines("guards: could not") == []
        assert proxy.lines("NOT guarded") == []


@pytest.fixture
def team(key):
    return key(team_metadata=BUDGET)


@pytest.fixture
def server(own):
    return own(FakeLlama(LONG_THOUGHT))


def was_cut(reply):
    return "step5" in reply and "step100" not in reply


def answering(**body):
    async def answer(_):
        return web.json_response(body)

    return answer


@pytest.mark.parametrize(
    "option",
    [
        *({"custom_llm_provider": name} for name in ("hosted_vllm", "openai", "text-completion-openai", "anthropic")),
        {"use_litellm_proxy": True},
        {"azure": True},
        {"deployment_id": "model"},
        {"text_completion": True},
        {"api_key": "mine"},
        {"mock_response": 1},
        {"litellm_metadata": {"model_info": {"original_model_id": "other"}}},
        {"use_chat_completions_api": False},
        {"model_info": {"id": "other", "guards": False}},
        {"extra_body": {"n_predict": -1, "max_tokens": 9999}},
    ],
    ids=str,
)
def test_no_option_leads_a_request_past_the_guard(serve, server, team, prefix, api, option):
    reply = ask(team, serve(server, prefix), api=api, **option)
    assert (reply.status, reply.header("max-thinking-tokens"), was_cut(reply.thought)) == (200, 20, True)
    assert {chat["model"] for chat in server.chats} == {"model"}


def test_no_name_for_a_model_leads_past_the_guard(serve, server, team):
    model = serve(server, params={"model": "hosted_vllm/its-own-name"}, info={"id": "its-id"})
    names = [("its-id", {}), ("hosted_vllm/its-own-name", {}), (f"{model},{model}", {"fastest_response": True})]
    assert [was_cut(ask(team, name, **extra).thought) for name, extra in names] == [True] * 3


UNWATCHABLE = [
    {"n": 2},
    {"n": 2, "stream": True},
    {"best_of": 2},
    {"n_probs": 2},
    {"logprobs": True},
    {"extra_body": {"n": 2}},
    {"include_reasoning": False},
    {"messages": PREFILL},
]


@pytest.mark.parametrize("option", UNWATCHABLE, ids=str)
def test_a_request_that_cannot_be_cut_is_refused_only_under_a_set_limit(proxy, serve, server, key, prefix, option):
    plain = serve(server, prefix)
    limited = [(key(team_metadata=BUDGET), plain), (key(metadata=BUDGET), plain)]
    for client, model in [*limited, (key(), serve(server, prefix, **BUDGET["guards"]))]:
        reply = ask(client, model, **option)
        assert (reply.status, reply.error["code"], reply.header("max-thinking-tokens")) == (400, CODE, None)
        assert "max_thinking_tokens=20" in reply.error["message"]
    assert server.chats == []
    assert len(proxy.lines(CODE, plain)) == 2

    served = ask(key(), plain, guards={"max_thinking_tokens": 20, "max_output_tokens": 200}, **option)
    assert (served.status, served.header("max-output-tokens"), served.header("max-thinking-tokens")) == (200, 200, 0)


def test_a_refused_request_goes_to_no_fallback_and_a_failed_one_does(serve, server, own, team):
    hosted = own(FakeServer())
    model = serve(server)
    fallbacks = [serve(hosted, "deepseek")]
    replies = [
        ask(team, model, n=2, fallbacks=fallbacks),
        ask(team, model, api="messages", messages=PREFILL, fallbacks=fallbacks),
        ask(team, model, api="responses", extra_body={"n": 2}, fallbacks=fallbacks),
    ]
    assert [(reply.status, CODE in reply.error["message"]) for reply in replies] == [(400, True)] * 3
    text = team.post("/v1/completions", json={"model": model, "prompt": "Hi", "fallbacks": fallbacks})
    assert (text.status_code, text.json()["error"]["code"], hosted.paths) == (400, CODE, [])
    server.overrides[CHAT] = failing(500)
    assert ask(team, model, fallbacks=fallbacks).text == "It is done."


def test_a_request_too_short_to_pass_the_limit_is_served(serve, server, team, key):
    model = serve(server)
    assert [ask(team, model, limit=limit, logprobs=True).status for limit in (20, 21)] == [200, 400]
    assert [ask(team, model, limit=limit, n=2).status for limit in (10, 11)] == [200, 400]
    assert ask(team, model, limit=10, logprobs=True, max_new_tokens=999).status == 400
    capped = ask(key(team_metadata={"guards": {"max_output_tokens": 30}}), model, logprobs=True)
    assert (capped.output_tokens, capped.header("max-output-tokens")) == (30, 30)
    assert ask(key(team_metadata={"guards": {"max_turn_seconds": 9}}), model, limit=1, n=2).status == 400


@pytest.mark.parametrize("option", [{"n": 1}, {"logprobs": True, "stream": True}, {"include_reasoning": True}], ids=str)
def test_a_look_alike_that_can_be_cut_is_served(serve, server, team, option):
    reply = ask(team, serve(server), **option)
    assert (reply.status, reply.header("max-thinking-tokens"), was_cut(reply.thought)) == (200, 20, True)


@pytest.mark.parametrize(
    ("operators", "teams", "status"),
    [
        ({"max_thinking_tokens": 0}, None, 200),
        ({"max_silence_seconds": 900}, None, 200),
        ({}, {"rescue": False}, 200),
        ({"max_thinking_tokens": 8000}, None, 400),
        ({"max_repeats": 2}, None, 400),
        ({}, {"max_thinking_tokens": 9000}, 400),
        ({"mode": "observe"}, BUDGET["guards"], 200),
        ({"mode": "off"}, BUDGET["guards"], 200),
    ],
    ids=str,
)
def test_what_counts_as_a_set_limit(serve, server, key, operators, teams, status):
    assert ask(key(team_metadata={"guards": teams}), serve(server, **operators), n=2).status == status


def test_the_queue_has_the_teams_limits(serve, server, team, key, stream):
    body = {"model": serve(server), "messages": HELLO, "priority": 0, "stream": stream}
    assert was_cut(team.post("/queue/chat/completions", json=body).text)
    assert "step299" in key().post("/queue/chat/completions", json=body).text
    refused = team.post("/queue/chat/completions", json=body | {"n": 2})
    assert (refused.status_code, CODE in refused.text) == (400, True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1beta/models/{}:generateContent", {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}),
        ("/v1beta/models/{}:streamGenerateContent", {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}),
        ("/openai/deployments/{}/chat/completions", {"messages": HELLO}),
        ("/cursor/chat/completions", {"input": "Hello"}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 999}),
        ("/v1/responses", {"input": "Hello"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_route_that_litellm_can_translate_is_guarded(proxy, serve, server, key, prefix, path, body):
    model = serve(server, prefix, info={"supported_endpoints": ["/v1/messages", "/v1/responses"]})
    team = key(team_metadata={"guards": {"max_output_tokens": 30}})
    reply = team.post(path.format(model), json=body | {"model": model})
    assert (reply.status_code, len(server.chats) > 0, "step100" in reply.text) == (200, True, False)
    assert wait_for(lambda: proxy.lines("cause=", model))


def test_a_websocket_has_the_teams_limits(proxy, serve, server, team, prefix):
    model = serve(server, prefix)
    url = f"{proxy.url.replace('http', 'ws')}/v1/responses?model={model}"
    headers = {"authorization": team.headers["authorization"]}
    with connect(url, additional_headers=headers, proxy=None) as socket:
        socket.send(json.dumps({"type": "response.create", "model": model, "input": "Hello"}))
        events = (socket.recv(20) for _ in range(500))
        last = next(
            event
            for event in events
            if json.loads(event)["type"] in ("response.completed", "response.incomplete", "error")
        )
    assert (was_cut(last), server.chats[0]["model"]) == (True, "model")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": "Hello"}),
        ("/v1/completions", {"prompt": ["a", "b"], "max_tokens": 20}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 20, "extra_body": {"n_predict": -1}}),
        ("/v1/responses/compact", {"input": "Hello"}),
        ("/vllm/v1/chat/completions", {"messages": HELLO}),
    ],
    ids=str,
)
def test_any_other_route_is_refused_only_under_a_set_limit(serve, server, key, prefix, path, body):
    body = body | {"model": serve(server, prefix)}
    reply = key(team_metadata=BUDGET).post(path, json=body)
    assert reply.status_code == 400, reply.text
    assert CODE in reply.text
    assert "max_thinking_tokens=20" in reply.text
    assert set(server.paths) <= {"/v1/models", "/props"}
    assert CODE not in key().post(path, json=body).text


def test_a_route_that_the_guard_has_never_heard_of_is_refused(serve, server, team):
    reply = team.post("/v1beta/interactions", json={"model": serve(server), "input": "Hello"})
    assert (reply.status_code, reply.json()["error"]["code"], server.chats) == (400, CODE, [])


def test_a_batch_is_refused_only_under_a_set_limit(proxy, serve, server, team, key):
    """Where the package prisma is missing, LiteLLM turns any error on this route into a 500."""
    model = serve(server, "openai")
    assert team.post("/v1/batches", json=BATCH | {"model": model}).is_error
    assert proxy.lines(CODE, "max_thinking_tokens=20", model)
    assert "/v1/batches" not in server.paths
    key().post("/v1/batches", json=BATCH | {"model": model})
    assert "/v1/batches" in server.paths


def test_a_short_completion_and_an_embedding_are_served(serve, server, team, prefix):
    model = serve(server, prefix)
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    choices = [{"index": 0, "text": "there", "finish_reason": "stop"}]
    server.overrides["/v1/completions"] = answering(id="1", model="model", created=1, choices=choices, usage=usage)
    server.overrides["/v1/embeddings"] = answering(data=[{"index": 0, "embedding": [0.5]}], usage=usage)
    assert "there" in team.post("/v1/completions", json={"model": model, "prompt": "Hi", "max_tokens": 20}).text
    assert "0.5" in team.post("/v1/embeddings", json={"model": model, "input": "Hi"}).text


def test_litellms_health_check_is_never_refused(proxy, behind_pass_through):
    proxy.http.get("/health", params={"model": "text"})
    assert "/v1/completions" in behind_pass_through[0].paths


def test_a_pass_through_route_is_refused_only_where_it_leads_to_a_limited_server(proxy, behind_pass_through, team):
    local, hosted = behind_pass_through
    body = {"model": "model", "messages": HELLO}
    for path in ("/open-local", "/vllm"):
        reply = team.post(f"{path}/v1/chat/completions", json=body)
        assert (reply.status_code, CODE in reply.text) == (400, True), reply.text
    assert "max_thinking_tokens=20" in reply.text
    assert local.chats == []
    assert team.get("/open-local/v1/models").status_code == 200
    for path in ("/open-hosted", "/mistral"):
        assert team.post(f"{path}/v1/chat/completions", json=body).status_code == 200
    assert hosted.chats == [body] * 2


@pytest.mark.parametrize("route", ["/tokenize", "/v1/rerank"])
def test_a_pass_through_route_that_generates_nothing_is_served(behind_pass_through, serve, server, team, route):
    local, _ = behind_pass_through
    local.overrides[route] = answering(results=[7])
    for path in ("/open-local", "/vllm"):
        assert team.post(path + route, json={"content": "Hello"}).json() == {"results": [7]}

    server.overrides[route] = answering(results=[8])
    model = serve(server, params={"api_base": server.url})
    assert team.post(f"/vllm{route}", json={"model": model, "prompt": "Hello"}).json() == {"results": [8]}


def test_a_hosted_provider_and_a_callers_own_server_are_never_refused(serve, server, own, team):
    theirs = own(FakeLlama())
    model = serve(server, params={"configurable_clientside_auth_params": ["api_base"]})
    assert ask(team, model, n=2, api_base=theirs.api_base, api_key="theirs").status == 200
    assert ask(team, serve(theirs, "deepseek"), n=2).status == 200
    for name, extra in ((model, {"api_base": theirs.api_base, "api_key": "theirs"}), (serve(theirs, "deepseek"), {})):
        assert CODE not in team.post("/v1/completions", json={"model": name, "prompt": "Hi"} | extra).text


def test_a_request_that_the_guard_cannot_read_is_refused_only_under_a_set_limit(own, server):
    models = deployment("limited", server.api_base, **BUDGET), deployment("plain", server.api_base)
    proxy = own(Proxy()).start(config(*models))
    unreadable = {"extra_body": {"messages": 7}}
    reply = proxy.ask("limited", **unreadable)
    assert (reply.status, reply.error["code"], server.chats) == (400, CODE, [])
    assert proxy.ask("plain", **unreadable).status == 200
