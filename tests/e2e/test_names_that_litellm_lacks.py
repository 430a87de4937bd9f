"""Takes away each name that the guard uses of LiteLLM, one at a time, in a running proxy."""

import pytest

from litellm_guards.runtime.planning.set_limits import CODE
from rig.fakes.engines import FakeLlama
from rig.fakes.ollama import FakeOllama
from rig.fakes.script import Finish, say
from rig.proxy import SPY, Proxy, config, deployment
from rig.turns import ask

WHOLE = "a b c d e f"
CUT = "a b c"
HELLO = [{"role": "user", "content": "Hello"}]
LIMIT = {"guards": {"max_output_tokens": 3}}
KEYS = {
    "plain": {},
    "limited": {"metadata": LIMIT},
    "team": {"team_id": "red", "team_metadata": LIMIT},
}


@pytest.fixture(scope="module")
def proxy():
    with FakeLlama([*say(WHOLE), Finish()]) as server, FakeOllama() as ollama, Proxy() as proxy:
        settings = config(
            deployment("local", server.api_base),
            deployment("local-openai", server.api_base, "openai"),
            deployment("pair", server.api_base),
            deployment("pair", server.api_base, "openai"),
            deployment("ollama", ollama.url, "ollama"),
            deployment("unguarded", server.api_base, guards={"mode": "off"}),
            litellm_settings={"callbacks": [SPY, "rig.forgetful.guards"]},
            general_settings={"custom_auth": "rig.spy.limited_keys"},
        )
        yield proxy.start(settings)


@pytest.fixture(scope="module")
def keys(proxy):
    clients = {name: proxy.client_with_key(**fields) for name, fields in KEYS.items()}
    yield clients
    for client in clients.values():
        client.close()


@pytest.fixture(scope="module")
def names(proxy):
    return proxy.http.get("/forgetful/names").json()


def outcome(client, model="local", **how):
    reply = ask(client, model, **how)
    if reply.error:
        return "refused" if CODE in reply.error["message"] else reply.error
    return reply.text


def count(client):
    return client.post("/v1/messages/count_tokens", json={"model": "local", "messages": HELLO}).json()["input_tokens"]


def on_queue(client):
    reply = client.post("/queue/chat/completions", json={"model": "local", "messages": HELLO, "priority": 0})
    return "refused" if CODE in reply.text else reply.json()["choices"][0]["message"]["content"]


def seen_by_users(proxy, keys):
    return {
        "plain": outcome(keys["plain"], stream=True),
        "limited": outcome(keys["limited"], "local-openai", api="messages"),
        "team": outcome(keys["team"], "pair", api="responses", stream=True),
        "unguarded": outcome(keys["team"], "unguarded"),
        "ollama": outcome(keys["limited"], "ollama") == "refused",
        "queue": on_queue(keys["team"]),
        "count": count(proxy.http) > 0,
        "windows": proxy.http.get("/guards/windows").status_code,
        "turns": proxy.http.get("/guards/turns?ended=0").status_code,
    }


AS_EVER = {"plain": WHOLE, "limited": CUT, "team": CUT, "unguarded": WHOLE, "ollama": False, "queue": CUT}
AS_EVER |= {"count": True, "windows": 200, "turns": 200}
# Of the features whose loss these requests can show.
CHANGES = {
    "TeamLimits": {"team": "refused", "queue": "refused"},
    "KeyLimits": {**dict.fromkeys(("plain", "limited", "team", "queue"), "refused"), "ollama": True},
    "QueueRoute": {"queue": "refused"},
    "WindowListRoute": {"windows": 404},
    "OllamaPrefixes": {"ollama": True},
}
NOTHING_TO_LOSE = ("StreamFinalizer", "Defaults")


def restart_without(proxy, path):
    """Return why the proxy would not start, and the errors that it logged."""
    start = len(proxy.log)
    refusal = proxy.http.post("/forgetful/restart", params={"path": path}).raise_for_status().json()
    return refusal, [line for line in proxy.log[start:].splitlines() if "ERROR" in line and "guards:" in line]


def test_with_every_name_all_is_as_ever(proxy, keys):
    assert restart_without(proxy, "nothing") == (None, [])
    assert seen_by_users(proxy, keys) == AS_EVER


def test_without_a_name_that_attaching_takes_the_proxy_does_not_start_and_says_what_works(proxy, names):
    refusals = {path: restart_without(proxy, path)[0] for path in names["Proxy"]}
    for path in names["required"]:
        refusals[path] = proxy.http.post("/forgetful/import", params={"path": path}).json()
    assert len(refusals) > 15
    for path, refusal in refusals.items():
        assert path.replace(":", ".") in str(refusal)
        assert "1.108.22" in refusal


def test_without_any_other_name_only_its_feature_is_off_and_the_log_says_so(proxy, keys, names):
    optional = {feature: paths for feature, paths in names.items() if feature not in ("required", "Proxy")}
    assert {*CHANGES, *NOTHING_TO_LOSE} < optional.keys()
    for feature, paths in optional.items():
        for path in paths:
            refusal, errors = restart_without(proxy, path)
            assert (path, refusal, seen_by_users(proxy, keys)) == (path, None, AS_EVER | CHANGES.get(feature, {}))
            assert (path, bool(errors)) == (path, feature not in NOTHING_TO_LOSE)
            if errors and feature != "QueueRoute":  # the self-test finds that one's loss
                assert path.replace(":", ".") in errors[0]
    assert proxy.lines("a fault in the guard") == proxy.lines("guards: could not") == []
