"""What a scrape of /metrics shows of servers that no turn has reached, and what it costs them."""

import math
from types import SimpleNamespace

import httpx
import pytest

from litellm_guards.servers import scope
from rig import scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import failing
from rig.fakes.relay import FakeLlamaSwap
from rig.llama import LlamaServer
from rig.process import free_port, wait_for
from rig.prometheus import scrape
from rig.proxy import deployment


def up(proxy, model):
    return scrape(proxy.http, "server_up", model=model)


@pytest.mark.parametrize(("name", "model"), [("added", "hosted_vllm/model"), ("any/*", "hosted_vllm/*")])
def test_a_model_that_was_added_starts_at_zero(proxy, serve, thinker, name, model):
    serve(thinker, name=name, params={"model": model})
    assert scrape(proxy.http, "endings_total", model=name) == [0] * 8
    proxy.ask(name.replace("*", "one"))
    wait_for(lambda: scrape(proxy.http, "endings_total", model=name, ending="healthy") == [1])


def test_only_a_scrape_asks_and_once_for_all_models_of_a_server(proxy, serve, own):
    server = own(FakeLlama())
    models = [serve(server), serve(server), serve(server)]
    proxy.http.get("/metrics", headers={"authorization": "Bearer sk-wrong"})
    assert server.paths == []
    wait_for(lambda: [up(proxy, model) for model in models] == [[1]] * 3)
    assert server.paths == ["/v1/models"]


def test_llama_swaps_model_is_neither_loaded_nor_kept_loaded(proxy, serve, own, thinker):
    cold = own(FakeLlamaSwap(thinker.url))
    warm = own(FakeLlamaSwap(thinker.url))
    warm.ready = True
    models = [serve(cold, "openai"), serve(warm)]
    wait_for(lambda: [up(proxy, model) for model in models] == [[1], [1]])
    assert (set(cold.paths), warm.paths) == ({"/v1/models"}, ["/v1/models"])


def test_a_sleeper_stays_asleep_and_a_router_loads_nothing(proxy, serve, own, tmp_path):
    (tmp_path / "model.gguf").symlink_to(scripted.model("thinker"))
    sleeper = own(LlamaServer()).start(scripted.model("thinker"), 4096, "--sleep-idle-seconds", "1")
    router = own(LlamaServer()).start(None, 4096, "--models-dir", str(tmp_path))

    def is_asleep():
        return httpx.get(f"{sleeper.url}/props", trust_env=False).json()["is_sleeping"]

    wait_for(is_asleep)
    models = [serve(sleeper, "openai"), serve(router, "openai")]
    wait_for(lambda: [up(proxy, model) for model in models] == [[1], [1]])
    [listed] = httpx.get(f"{router.url}/v1/models", trust_env=False).json()["data"]
    assert (is_asleep(), listed["status"]["value"]) == (True, "unloaded")


@pytest.mark.parametrize(("status", "is_up"), [(401, 1), (404, 1), (502, 0), (503, 0)])
def test_a_server_that_refuses_the_question_is_up_unless_it_is_loading_or_cut_off(proxy, serve, own, status, is_up):
    server = own(FakeLlama())
    model = serve(server)
    server.overrides["/v1/models"] = failing(status)
    assert wait_for(lambda: up(proxy, model)) == [is_up]


def test_a_server_that_starts_late_is_down_and_then_guarded(proxy, serve, own):
    port = free_port()
    model = serve(SimpleNamespace(api_base=f"http://127.0.0.1:{port}/v1"), "openai")
    assert wait_for(lambda: up(proxy, model)) == [0]
    own(FakeLlama(port=port))
    wait_for(lambda: up(proxy, model) == [1])
    assert scrape(proxy.http, "turns_total", model=model) == [0]
    assert proxy.lines("guards", model) == []


def test_a_server_that_is_not_ours_is_asked_once_and_has_no_series(proxy, serve, own):
    server = own(FakeServer())
    model = serve(server, "openai")
    wait_for(lambda: up(proxy, model) or proxy.lines(model, scope.UNKNOWN))
    assert (up(proxy, model), scrape(proxy.http, "turns_total", model=model)) == ([], [])
    assert server.paths == ["/v1/models"]


def test_a_model_that_is_removed_is_no_longer_down(proxy):
    model = proxy.add(deployment("retired", f"http://127.0.0.1:{free_port()}/v1"))
    assert wait_for(lambda: up(proxy, model)) == [0]
    proxy.remove(model)
    wait_for(lambda: math.isnan(up(proxy, model)[0]))
