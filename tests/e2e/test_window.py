import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rig import scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import failing, hang
from rig.fakes.relay import Relay
from rig.llama import LlamaServer
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT


def published(proxy, model):
    entries = proxy.http.get("/v1/model/info").json()["data"]
    return [entry["model_info"].get("max_input_tokens") for entry in entries if entry["model_name"] == model]


def listed(proxy, model):
    return next(row for row in proxy.http.get("/guards/windows").json()["windows"] if row["model"] == model)


def heals(proxy, model):
    return [line.split("llama window: ")[1] for line in proxy.lines("llama window: ", f"({model})")]


def test_a_relaunch_heals_in_both_directions(proxy, serve, own):
    server = own(LlamaServer())
    model = serve(server)
    capped = serve(server, "openai", context_cap=30000)
    seen = []
    for window in (40192, 160000, 2048):
        server.start(scripted.model("thinker"), window)
        time.sleep(1)  # at least the default maximum age, however slow the machine
        seen.append([proxy.ask(name).header("context-window") for name in (model, capped, model)])
        assert published(proxy, model) == [window]

    assert seen == [[40192, 30000, 40192], [160000, 30000, 160000], [2048, 2048, 2048]]
    assert heals(proxy, model) == [f"40192 -> 160000 ({model})", f"160000 -> 2048 ({model})"]
    assert heals(proxy, capped) == [f"30000 -> 2048 ({capped})"]


def test_a_first_reading_is_a_change_only_against_a_configured_window(proxy, serve, small):
    stale, right = (serve(small, info={"max_input_tokens": tokens}) for tokens in (999, 2048))
    assert [proxy.ask(model).header("context-window") for model in (stale, right)] == [2048, 2048]
    [line] = heals(proxy, stale)
    assert line.startswith("999 -> 2048")
    assert "context_cap" in line
    assert heals(proxy, right) == []


def test_the_last_window_stands_while_the_server_is_down(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 4096)
    model = serve(server, window_max_age_seconds=0)
    proxy.ask(model)
    server.stop()
    assert proxy.ask(model).status == 503
    row = listed(proxy, model)
    assert (row["window"], row["source"], heals(proxy, model)) == (4096, "live", [])
    assert row["down"]
    assert row["error"]


def test_the_last_window_stands_while_the_model_loads(proxy, serve, own, small):
    relay = own(Relay(small.url))
    model = serve(relay, window_max_age_seconds=0)
    proxy.ask(model)
    relay.overrides["/v1/models"] = failing(503, "Loading model", type="unavailable_error")
    assert (proxy.ask(model).header("context-window"), heals(proxy, model)) == (2048, [])


def test_requests_share_a_hung_probe_and_none_waits_for_it(proxy, serve, own):
    server = own(FakeLlama(window=65536))
    model = serve(server, window_max_age_seconds=0, probe_timeout_seconds=100)
    proxy.ask(model)
    listed(proxy, model)  # waits for any probe that is still running
    server.received.clear()
    server.overrides["/v1/models"] = hang
    with ThreadPoolExecutor() as pool:
        replies = [*pool.map(proxy.ask, [model] * 6), proxy.ask(model)]
    wait_for(lambda: "/v1/models" in server.paths and server.open_requests == 1, seconds=10)  # the probe still hangs
    assert {(reply.text, reply.header("context-window")) for reply in replies} == {("It is done.", 65536)}
    assert server.paths.count("/v1/models") == 1


def test_a_probe_leaves_a_sleeper_asleep(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 4096, "--sleep-idle-seconds", "1")

    def is_asleep():
        return proxy.http.get(f"{server.url}/props").json()["is_sleeping"]

    wait_for(is_asleep)
    assert listed(proxy, serve(server))["window"] == 4096
    assert is_asleep()


def test_a_routers_model_is_read_once_a_turn_has_loaded_it(proxy, serve, own, tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.gguf").symlink_to(scripted.model("thinker"))
    router = own(LlamaServer()).start(None, 4096, "--models-dir", str(tmp_path))
    first, second = (serve(router, params={"model": f"openai/{name}"}) for name in ("first", "second"))

    def states():
        return [entry["status"]["value"] for entry in proxy.http.get(f"{router.url}/v1/models").json()["data"]]

    assert (listed(proxy, first)["window"], states()) == (None, ["unloaded", "unloaded"])
    assert proxy.ask(first).text == ANSWER_TEXT
    wait_for(lambda: published(proxy, first) == [4096])
    assert proxy.ask(first, " the" * 3000).header("prompt-tokens") > 3000
    assert (listed(proxy, second)["window"], states()) == (None, ["loaded", "unloaded"])


@pytest.mark.parametrize("configured", [None, 5000])
def test_no_window_is_invented(proxy, serve, own, configured):
    model = serve(own(FakeServer()), info={"max_input_tokens": configured})
    assert proxy.ask(model).header("context-window") == configured
    assert listed(proxy, model)["source"] == ("configured" if configured else "unknown")


def test_the_servers_own_overflow_heals_a_window_that_was_not_yet_due(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 160000)
    model = serve(server, window_max_age_seconds=3600)
    proxy.ask(model)
    server.start(scripted.model("thinker"), 2048)
    assert "> 2048 maximum" in proxy.ask(model, " the" * 3000).error["message"]
    wait_for(lambda: heals(proxy, model) == [f"160000 -> 2048 ({model})"])


def test_one_deployments_window_is_never_published_for_another(proxy, serve, small, thinker, own):
    models = [serve(server, params={"model": "hosted_vllm/shared"}) for server in (small, thinker, own(FakeServer()))]
    for model in models:
        proxy.ask(model)
    assert [published(proxy, model) for model in models] == [[2048], [40192], [None]]


def test_the_routers_entry_is_not_written_again_while_nothing_changes(proxy, serve, thinker):
    model = serve(thinker, window_max_age_seconds=0)
    proxy.ask(model, api="responses", stream=True, tools=True)
    proxy.http.post("/spy/writes", params={"model": model}).raise_for_status()
    assert proxy.ask(model, api="responses", stream=True, tools=True).header("context-window") == 40192
    assert proxy.http.get("/spy/writes").json() == []


def test_refresh_reads_the_window_now(proxy, serve, own):
    server = own(FakeLlama(window=1000))
    model = serve(server, params={"api_key": "sk-hidden"}, window_max_age_seconds=3600)
    assert listed(proxy, model)["window"] == 1000
    server.window = 2000
    assert listed(proxy, model)["window"] == 1000
    response = proxy.http.post("/guards/windows/refresh")
    [row] = [row for row in response.json()["windows"] if row["model"] == model]
    assert (row["healed_from"], row["window"]) == (1000, 2000)
    assert "127.0.0.1" not in response.text
    assert "sk-hidden" not in response.text


def test_a_count_needs_a_key(proxy, serve, own):
    server = own(FakeLlama())
    body = {"model": serve(server), "messages": [{"role": "user", "content": "Hello"}]}
    chat, count = (
        proxy.http.post(path, json=body, headers={"authorization": "Bearer sk-wrong"})
        for path in ("/v1/chat/completions", "/v1/messages/count_tokens")
    )
    assert (count.is_error, count.status_code, server.paths) == (True, chat.status_code, [])
    assert proxy.http.post("/v1/messages/count_tokens", json=body).json() == {"input_tokens": server.count(body)}


def test_probes_leave_no_idle_connections_to_use_up_the_servers_threads(proxy, serve, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 4096)
    models = [serve(server) for _ in range(24)]
    rows = proxy.http.get("/guards/windows").json()["windows"]
    assert [row["window"] for row in rows if row["model"] in models] == [4096] * 24
    links = psutil.Process(server.pid).net_connections
    wait_for(lambda: all(link.status != psutil.CONN_ESTABLISHED for link in links()), seconds=3)
