"""Models by their other names, from a database, and with routes of their own."""

from rig.fakes.engines import FakeLlama
from rig.proxy import deployment


def windows(http):
    return {row["model"]: row["window"] for row in http.get("/guards/windows").json()["windows"]}


def published(proxy, model):
    [entry] = [entry for entry in proxy.http.get("/v1/model/info").json()["data"] if entry["model_name"] == model]
    return entry["model_info"].get("max_input_tokens")


def test_a_window_is_listed_under_each_name_that_a_key_may_use(serve, own, key):
    serve(own(FakeLlama(window=1000)), name="aliased")
    other = serve(own(FakeLlama(window=2000)))
    aliases = {"aliases": {"mine": "aliased", "barred": other}, "team_model_aliases": {"ours": "aliased"}}
    names = ["aliased", "group-alias", "everyones-alias", "mine", "ours"]
    assert windows(key(**aliases)) == dict.fromkeys(names, 1000) | {other: 2000, "barred": 2000}
    assert windows(key(models=["aliased", "group-alias"], **aliases)) == dict.fromkeys(names, 1000)
    assert windows(key(models=["group-alias"])) == {"group-alias": 1000}
    assert windows(key(models=["hidden-alias"])) == {"hidden-alias": 1000}


def test_a_teams_model_is_listed_for_that_team_alone(proxy, serve, own, key):
    for team, window in (("red", 1000), ("blue", 2000)):
        info = {"team_id": team, "team_public_model_name": "coder"}
        serve(own(FakeLlama(window=window)), name=f"model_name_{team}_1", info=info)
    assert windows(key(team_id="red")) == windows(key(team_id="red", team_models=["coder"])) == {"coder": 1000}
    assert windows(key(team_id="blue")) == {"coder": 2000}
    assert windows(key(team_id="green")) == windows(key()) == windows(key(models=["coder"])) == {}
    assert windows(proxy.http) == {"model_name_red_1": 1000, "model_name_blue_1": 2000}


def test_a_row_has_the_callers_own_limits(serve, own, key):
    serve(own(FakeLlama()), max_thinking_tokens=500)
    [row] = key(metadata={"guards": {"max_output_tokens": 900}}).get("/guards/windows").json()["windows"]
    assert (row["max_output_tokens"], row["max_thinking_tokens"]) == (900, 500)


def test_a_sync_sets_a_model_up_again_only_if_it_was_edited(proxy, serve, own, request):
    first = own(FakeLlama(window=5000))
    second = own(FakeLlama(window=6000))
    request.addfinalizer(lambda: proxy.remove("stored"))

    def sync(server, **info):
        entry = deployment("stored", server.api_base, id="stored-1", db_model=True, **info)
        return proxy.http.post("/spy/models", json=entry).json()

    for server, info in ((first, {}), (second, {}), (second, {"max_input_tokens": 999})):
        assert sync(server, **info)
        reply = proxy.ask("stored", api="responses", stream=True, tools=True)
        assert [sync(server, **info) for _ in range(2)] == [False, False]
        assert reply.header("context-window") == published(proxy, "stored") == server.window
