"""What the guard does where LiteLLM has changed under it: the self-test at start, and what follows from it."""

import pytest

from litellm_guards.runtime.planning.set_limits import CODE
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT
from rig.proxy import SPY, Proxy, config, deployment
from rig.turns import ask

FAILED = "the self-test failed"

IGNORES_OUR_CLIENT = """
import litellm.utils
hook = litellm.utils.async_pre_call_deployment_hook
async def changed(*arguments, **named):
    return await hook(*arguments, **named) | {"client": None}
litellm.utils.async_pre_call_deployment_hook = changed
"""
IGNORES_OUR_OPENAI_CLIENT = """
import litellm.utils, openai
hook = litellm.utils.async_pre_call_deployment_hook
async def changed(*arguments, **named):
    kwargs = await hook(*arguments, **named)
    return kwargs | {"client": None} if isinstance(kwargs.get("client"), openai.AsyncOpenAI) else kwargs
litellm.utils.async_pre_call_deployment_hook = changed
"""
HIDES_THE_TEAM_FROM_HOOKS = """
from litellm.proxy.utils import ProxyLogging
pre_call_hook = ProxyLogging.pre_call_hook
async def without_team(self, user_api_key_dict, *arguments, **named):
    key = user_api_key_dict.model_copy(update={"team_metadata": None})
    return await pre_call_hook(self, key, *arguments, **named)
ProxyLogging.pre_call_hook = without_team
"""
RENAMES_THE_HEADERS = """
from litellm.proxy import common_request_processing as processing
add = processing.add_litellm_data_to_request
async def changed(**arguments):
    data = await add(**arguments)
    data["proxy_server_request"]["request_headers"] = data["proxy_server_request"].pop("headers")
    return data
processing.add_litellm_data_to_request = changed
"""
TELLS_OF_EACH_HOOK = """
import litellm
from litellm.integrations.custom_logger import CustomLogger
class Watch(CustomLogger):
    async def async_pre_call_deployment_hook(self, kwargs, call_type):
        print("a callback saw", kwargs["model"])
litellm.callbacks.append(Watch())
"""


@pytest.fixture
def changed(own):
    def changed(code, *deployments, **sections):
        proxy = own(Proxy())
        (proxy.folder / "changed.py").write_text(f"{code}\nfrom litellm_guards.proxy import guards\n")
        settings = config(*deployments, litellm_settings={"callbacks": ["changed.guards", SPY]}, **sections)
        return proxy.start(settings, env={"GUARDS_TURN_LOG": str(proxy.folder / "turns.jsonl")})

    return changed


def test_the_self_test_passes_and_leaves_no_trace(changed, own):
    proxy = changed(TELLS_OF_EACH_HOOK, deployment("qwen", own(FakeLlama()).api_base))
    assert proxy.ask("qwen").header("max-thinking-tokens")
    assert len(proxy.lines("a callback saw")) == 1
    assert proxy.lines("ERROR") == []
    traces = [proxy.log, str(proxy.logs()), *(path.read_text() for path in proxy.folder.glob("turns.jsonl"))]
    traces += [proxy.http.get(path).text for path in ("/metrics", "/v1/models", "/guards/windows")]
    assert [trace for trace in traces if "self-test" in trace] == []
    assert proxy.http.get("/v1/models", headers={"authorization": "Bearer sk-wrong"}).is_error


def is_refused(reply):
    return reply.status == 400 and CODE in reply.error["message"]


def test_a_lost_header_is_named_and_nobody_is_refused(changed, own):
    proxy = changed(RENAMES_THE_HEADERS, deployment("qwen", own(FakeLlama()).api_base, guards={"max_turn_seconds": 99}))
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses"):
        assert proxy.lines("ERROR", FAILED, path, "header")
    assert proxy.ask("qwen", guards={"max_output_tokens": 5}).status == 200


def test_where_a_teams_limit_would_be_lost_only_requests_under_one_are_refused(changed, own):
    server = own(FakeLlama())
    direct = {"path": "/direct", "target": server.url + CHAT, "auth": True}
    proxy = changed(
        HIDES_THE_TEAM_FROM_HOOKS,
        deployment("qwen", server.api_base),
        deployment("unguarded", server.api_base, guards={"mode": "off"}),
        deployment("failing", f"{server.url}/nothing", guards={"mode": "off"}),
        general_settings={"custom_auth": "rig.spy.limited_keys", "pass_through_endpoints": [direct]},
        router_settings={"fallbacks": [{"failing": ["qwen"]}]},
    )
    limit = {"guards": {"max_output_tokens": 2}}
    may_pass = {"allowed_passthrough_routes": ["/direct"]}
    limited_team = own(proxy.client_with_key(team_id="red", team_metadata=limit, metadata=may_pass))
    free_team = own(proxy.client_with_key(team_id="blue", metadata=may_pass))
    hello = {"model": "model", "messages": [{"role": "user", "content": "Hello"}]}

    for api in ("chat", "messages", "responses"):
        assert is_refused(ask(limited_team, "qwen", api=api))
    assert ask(limited_team, "failing").error
    assert CODE in limited_team.post("/direct", json=hello).text
    assert server.chats == []

    assert ask(limited_team, "unguarded").text == ask(free_team, "qwen").text == "It is done."
    assert ask(free_team, "failing").text == "It is done."
    assert free_team.post("/direct", json=hello).is_success
    assert ask(own(proxy.client_with_key(metadata=limit)), "qwen").finishes == ["length"]


def test_where_one_kind_of_client_is_ignored_its_limited_requests_are_refused(changed, own):
    server = own(FakeLlama())
    limit = {"max_output_tokens": 100}
    proxy = changed(
        IGNORES_OUR_OPENAI_CLIENT,
        deployment("limited", server.api_base, "openai", guards=limit),
        deployment("free", server.api_base, "openai"),
        deployment("reached", server.api_base, guards=limit),
    )
    assert is_refused(proxy.ask("limited"))
    body = {"model": "free", "messages": [{"role": "user", "content": "Hello"}]}
    assert proxy.http.post("/v1/messages/count_tokens", json=body).json()["input_tokens"]
    assert server.chats == []
    assert proxy.ask("free").text == proxy.ask("reached").text == "It is done."
    assert proxy.http.get("/v1/models", headers={"authorization": "Bearer sk-wrong"}).is_error


def test_where_no_request_reaches_the_guard_the_proxy_does_not_start(changed):
    with pytest.raises(RuntimeError, match=r"(?s)did not start.*1\.108\.22"):
        changed(IGNORES_OUR_CLIENT)
