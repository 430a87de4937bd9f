"""The guard in a proxy that has hosted providers, credentials, keys, a cache, retries and fallbacks."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, error, failing
from rig.fakes.relay import Relay
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment
from rig.scripted import ANSWER_TEXT
from rig.turns import PATHS


@pytest.fixture(scope="module")
def locked():
    with FakeVllm(key="its-own-key", window=5000) as server:
        yield server


@pytest.fixture(scope="module")
def production(locked):
    values = {"api_base": locked.api_base, "api_key": "its-own-key"}
    named = {"model_name": "named", "litellm_params": {"model": "openai/model", "litellm_credential_name": "lab"}}
    settings = config(
        named,
        spy=True,
        credential_list=[{"credential_name": "lab", "credential_values": values, "credential_info": {}}],
        litellm_settings={"cache": True, "cache_params": {"type": "local"}},
        router_settings={"enable_pre_call_checks": True, "num_retries": 1, "fallbacks": [{"broken": ["spare"]}]},
        general_settings={"custom_auth": "rig.spy.limited_keys"},
    )
    with Proxy() as proxy:
        yield proxy.start(settings, env={"OPENAI_API_KEY": "the-hosted-providers-key"})
        assert proxy.lines("NOT guarded") == proxy.lines("a fault in the guard") == []


@pytest.mark.parametrize("provider", ["anthropic", "deepseek", "openai"])
def test_a_hosted_providers_request_is_the_same_to_the_byte(proxy, bare, serve_both, own, provider, api, stream):
    server = own(FakeServer())
    model = serve_both(server, provider)
    replies = [through.ask(model, api=api, stream=stream, limit=99000) for through in (proxy, bare)]
    guarded, unguarded = (asked for asked in server.received if asked.path != "/v1/models")
    assert guarded == unguarded
    assert replies[0].header("max-thinking-tokens") is None
    assert len(proxy.lines(f"{model} is left out")) == 1
    assert ("/v1/models" in server.paths) == (provider == "openai")


def test_an_api_base_that_the_caller_supplied_is_left_alone(proxy, bare, serve_both, own, thinker):
    theirs = own(FakeVllm())
    model = serve_both(thinker, params={"configurable_clientside_auth_params": ["api_base"]})
    for through in (proxy, bare):
        assert through.ask(model, limit=999, api_base=theirs.api_base, api_key="theirs").text == "It is done."
    guarded, unguarded = theirs.received
    assert guarded == unguarded


def test_a_named_credential_is_guarded_with_its_own_key(production, locked, api):
    reply = production.ask("named", api=api)
    assert (reply.text, reply.header("context-window")) == ("It is done.", 5000)
    assert {asked.headers["authorization"] for asked in locked.received} == {"Bearer its-own-key"}


def test_pre_call_checks_do_not_freeze_a_small_window(production, own):
    server = own(FakeLlama(window=1000))
    guards = {"window_max_age_seconds": 0}
    models = [
        production.add(deployment("configured", server.api_base, max_input_tokens=1000, guards=guards)),
        # LiteLLM checks this one by the window of the first, as they name the same model.
        production.add(deployment("twin", server.api_base, guards=guards)),
        production.add(deployment("apart", server.api_base, params={"model": "hosted_vllm/apart"}, guards=guards)),
    ]
    assert [production.ask(model, " the" * 3000).status for model in models] == [400] * 3
    server.window = 9000
    assert [production.ask(model, " the" * 3000).text for model in reversed(models)] == ["It is done."] * 3
    listed = {row["model_name"]: row["model_info"] for row in production.http.get("/v1/model/info").json()["data"]}
    assert [listed[model].get("max_input_tokens") for model in models] == [9000, 9000, None]


@pytest.mark.parametrize("turns_before", [0, 1])
def test_pre_call_checks_do_not_freeze_a_window_that_litellm_read_itself(production, own, turns_before):
    server = own(FakeVllm(window=1000))
    guards = {"window_max_age_seconds": 0}
    model = production.add(deployment(f"read-after-{turns_before}", server.api_base, "openai", guards=guards))

    def listed():
        rows = production.http.get("/v1/model/info").json()["data"]
        return [row["model_info"].get("max_input_tokens") for row in rows if row["model_name"] == model]

    for _ in range(turns_before):
        assert production.ask(model).text == "It is done."
    assert listed() == [None]
    production.http.post("/spy/model_info_refresh").raise_for_status()
    assert listed() == [1000]
    server.window = 9000
    assert (production.ask(model, " the" * 3000).text, listed()) == ("It is done.", [9000])


def ask_until_logged(proxy, model, times, **how):
    proxy.ask(model, **how)
    wait_for(lambda: len(proxy.successes(model)) >= times)


def test_the_cache_keeps_a_healthy_turn_and_never_a_cut_one(production, own, ruminator, thinker, api, stream):
    cut = own(Relay(ruminator.url))
    healthy = own(Relay(thinker.url))
    guards = {"max_thinking_tokens": 20, "on_thinking_cut": "stop"}
    for name, relay in ((f"cut-{api}-{stream}", cut), (f"healthy-{api}-{stream}", healthy)):
        production.add(deployment(name, relay.api_base, guards=guards))
        for times in (1, 2):
            ask_until_logged(production, name, times, api=api, stream=stream)
    assert (len(cut.chats), len(healthy.chats)) == (2, 1)


@pytest.mark.parametrize("controls", [{"no-cache": True}, {"ttl": 600}], ids=["no-cache", "ttl"])
def test_a_cut_turn_with_its_own_cache_controls_is_not_stored(production, own, ruminator, api, stream, controls):
    relay = own(Relay(ruminator.url))
    guards = {"max_thinking_tokens": 20, "on_thinking_cut": "answer"}
    name = f"own-{api}-{stream}-{min(controls)}"
    production.add(deployment(name, relay.api_base, params={"cache": {"ttl": 900}}, guards=guards))
    ask_until_logged(production, name, 1, api=api, stream=stream, cache=controls)
    production.ask(name, api=api, stream=stream)
    assert len(relay.chats) == 4  # two generations each


def test_a_deployments_cache_controls_hold(production, own, thinker, api, stream):
    relay = own(Relay(thinker.url))
    name = f"unstored-{api}-{stream}"
    production.add(deployment(name, relay.api_base, params={"cache": {"no-store": True}}))
    for times in (1, 2):
        ask_until_logged(production, name, times, api=api, stream=stream)
    assert len(relay.chats) == 2


def test_a_cut_does_not_stop_its_deployment_from_caching(production, own, thinker, api, stream):
    relay = own(Relay(thinker.url))
    name = f"lasting-{api}-{stream}"
    production.add(deployment(name, relay.api_base, params={"cache": {"ttl": 900}}))
    ask_until_logged(production, name, 1, api=api, stream=stream, limit=2)
    for times in (2, 3):
        ask_until_logged(production, name, times, api=api, stream=stream)
    assert len(relay.chats) == 2


def test_a_key_sees_only_its_own_models_and_may_not_refresh(production, thinker):
    production.add(deployment("other", thinker.api_base))
    key = {"authorization": "Bearer sk-only-named"}
    assert [row["model"] for row in production.http.get("/guards/windows", headers=key).json()["windows"]] == ["named"]
    assert production.http.post("/guards/windows/refresh", headers=key).status_code in (401, 403)


@pytest.mark.parametrize(("method", "path"), [("GET", "/guards/windows"), ("POST", "/guards/windows/refresh")])
def test_the_routes_need_a_key(proxy, method, path):
    wrong = {"authorization": "Bearer sk-wrong"}
    refused = proxy.http.request(method, path, headers=wrong).status_code
    assert refused == proxy.http.get("/v1/models", headers=wrong).status_code != 200


def test_a_hundred_mixed_requests_each_get_their_own_limits(production, own, ruminator):
    broken = own(FakeLlama(window=777))
    flaky = own(Relay(ruminator.url))
    failed = set()
    broken.overrides[CHAT] = failing(500)

    async def fail_once(request: web.Request):
        prompt = str((await request.json())["messages"])
        if prompt in failed:
            return await flaky.handle(request)
        failed.add(prompt)
        return error(500, "try again")

    flaky.overrides[CHAT] = fail_once
    # On a slow machine, a heartbeat would send a stream's headers before its fallback was chosen.
    production.http.post("/spy/timer?name=proxy.keepalive.LONGEST_SILENCE_SECONDS&seconds=600").raise_for_status()
    production.add(deployment("broken", broken.api_base))
    windows = {"plain": 30001, "flaky": 30002, "spare": 30003}
    for name, server, prefix in zip(windows, (ruminator, flaky, ruminator), itertools.cycle(["openai", "hosted_vllm"])):
        production.add(deployment(name, server.api_base, prefix, guards={"context_cap": windows[name]}))
    windows["broken"] = windows["spare"]
    mixes = itertools.cycle(itertools.product(["plain", "flaky", "broken"], PATHS, [True, False]))

    def ask(number, mix):
        model, api, stream = mix
        guards = {"max_thinking_tokens": 10 + number, "on_thinking_cut": "stop"}
        reply = production.ask(model, f"No. {number}", api=api, stream=stream, limit=500 + number, guards=guards)
        seen = [reply.header(name) for name in ("context-window", "max-output-tokens", "max-thinking-tokens")]
        assert (seen, reply.output_tokens) == ([windows[model], 500 + number, 10 + number], 10 + number), mix

    with ThreadPoolExecutor(100) as pool:
        assert len(list(pool.map(ask, range(100), mixes))) == 100


OTHER_MODELS = ["openai/responses/model", "llamafile/m", "custom_openai/m", "litellm_proxy/m", "lm_studio/m"]


@pytest.mark.parametrize("params", [{"api_key": None}, *({"model": model} for model in OTHER_MODELS)], ids=str)
def test_other_ways_to_write_a_deployment(production, thinker, params, api):
    model = production.add(deployment(f"other-{params}-{api}", thinker.api_base, "openai", params))
    reply = production.ask(model, api=api)
    assert (reply.text, reply.header("context-window")) == (ANSWER_TEXT, 40192)


def test_a_wildcard_is_guarded_for_each_model_that_is_asked_for(production, ruminator):
    production.add(deployment("lab/*", ruminator.api_base, params={"model": "hosted_vllm/*"}))
    reply = production.ask("lab/any", guards={"max_thinking_tokens": 20, "steers": True})
    assert (reply.output_tokens, reply.header("context-window")) == (20, 40192)


def test_a_request_that_went_past_the_guard_is_logged_once(own, thinker):
    proxy = own(Proxy())
    (proxy.folder / "changed.py").write_text(
        "from litellm_guards.proxy import attach, guards\nattach.chat_client = lambda *_: None\n"
    )
    proxy.start(config(deployment("qwen", thinker.api_base), litellm_settings={"callbacks": ["changed.guards"]}))
    assert [proxy.ask("qwen").header("max-thinking-tokens") for _ in range(2)] == [None, None]
    assert len(proxy.lines("ERROR", "qwen is NOT guarded")) == 1
