import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from rig.fakes.engines import FakeLlama
from rig.scripted import ANSWER_TEXT
from rig.turns import ask

EFFORTS = {
    "chat": lambda effort: {"reasoning_effort": effort},
    "messages": lambda effort: {"output_config": {"effort": effort}},
    "responses": lambda effort: {"reasoning": {"effort": effort}},
}
TAKES_EFFORT = {"allowed_openai_params": ["reasoning_effort"]}


def limits(reply):
    return reply.header("max-output-tokens"), reply.header("max-thinking-tokens")


def budget(tokens):
    return {"guards": {"max_thinking_tokens": tokens}}


def test_each_place_wins_over_those_before_it(proxy, serve, own, key, api):
    server = own(FakeLlama())
    assert limits(proxy.ask(serve(server), api=api)) == (9000, 7000)  # the config's, and the environment's
    model = serve(server, max_output_tokens=9500, max_thinking_tokens=600)
    team = {"guards": {"max_output_tokens": 800, "max_thinking_tokens": 500}}
    assert limits(proxy.ask(model, api=api)) == (9500, 600)
    assert limits(ask(key(team_metadata=team), model, api=api)) == (800, 500)
    both = key(team_metadata=team, metadata=budget(400))
    assert limits(ask(both, model, api=api)) == (800, 400)
    assert limits(ask(both, model, api=api, guards={"max_thinking_tokens": 300})) == (800, 300)


@pytest.mark.parametrize("loose", [0, 5000])
def test_no_key_team_effort_or_header_loosens_a_limit(serve, own, key, loose):
    settings = {"max_thinking_tokens": 600, "clients_may_raise": True, "effort_budgets": {"high": loose}}
    model = serve(own(FakeLlama()), params=TAKES_EFFORT, **settings)
    header = {"max_thinking_tokens": loose}
    replies = [
        ask(key(team_metadata=budget(loose)), model),
        ask(key(metadata=budget(loose)), model),
        ask(key(), model, reasoning_effort="high"),
        ask(key(team_metadata=budget(50), metadata=budget(loose)), model),
        ask(key(team_metadata=budget(50)), model, guards=header, reasoning_effort="high"),
        ask(key(metadata=budget(50)), model, guards=header),
        ask(key(), model, guards=header),
    ]
    assert [reply.header("max-thinking-tokens") for reply in replies] == [600, 600, 600, 50, 50, 50, loose]


def test_a_body_cannot_stand_in_for_its_key(serve, own, key, api):
    model = serve(own(FakeLlama()))
    held = key(metadata=budget(50))
    forged = dict.fromkeys(("user_api_key_metadata", "user_api_key_team_metadata"), budget(0))
    forged["user_api_key_auth"] = {"metadata": budget(0)}
    for name in ("metadata", "litellm_metadata"):
        reply = ask(held, model, api=api, **{name: forged})
        assert reply.status == 400 or reply.header("max-thinking-tokens") == 50


def test_a_keys_limit_holds_on_a_route_that_litellm_turns_into_chat(serve, own, key, turns):
    model = serve(own(FakeLlama()))
    body = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
    bad_header = {"x-guards-max-repeats": "many"}
    key(metadata=budget(50)).post(f"/v1beta/models/{model}:generateContent", json=body, headers=bad_header)
    assert [line["budget"] for line in turns(model)] == [50]


def test_a_keys_bad_setting_is_logged_once_and_ignored(proxy, serve, own, key):
    model = serve(own(FakeLlama()))
    guards = {"max_thinking_tokens": "8k", "mode": "off", "max_output_tokens": 70}
    careless = key(key_alias="care\nless", metadata={"guards": guards}, team_id="t9", team_metadata={"guards": False})
    assert [limits(ask(careless, model)) for _ in range(2)] == [(70, 7000)] * 2
    assert len(proxy.lines("ERROR", "max_thinking_tokens='8k'", "'care\\nless'")) == 1
    assert len(proxy.lines("ERROR", "mode='off'")) == 1
    assert len(proxy.lines("ERROR", "'t9'")) == 1


def test_no_setting_crosses_between_concurrent_requests(serve, ruminator, key, turns):
    model = serve(ruminator, params=TAKES_EFFORT, max_thinking_tokens=40, effort_budgets={"low": 15})
    askers = [
        (key(key_alias="10", metadata=budget(10)), {}),
        (key(key_alias="15"), {"reasoning_effort": "low"}),
        (key(key_alias="20", team_metadata=budget(20)), {}),
        (key(key_alias="30"), {"guards": {"max_thinking_tokens": 30}}),
        (key(key_alias="40"), {}),
    ]
    with ThreadPoolExecutor(15) as pool:
        asking = [pool.submit(ask, client, model, stream=True, **extra) for client, extra in askers * 3]
    replies = [future.result() for future in asking]
    assert [reply.report["used"] for reply in replies] == [10, 15, 20, 30, 40] * 3
    assert [line["key_alias"] == str(line["budget"]) for line in turns(model)] == [True] * 15


def test_a_key_may_choose_an_answer(serve, ruminator, key):
    wants_answer = key(metadata={"guards": {"max_thinking_tokens": 10, "on_thinking_cut": "answer"}})
    assert ask(wants_answer, serve(ruminator)).text == ANSWER_TEXT


def test_an_effort_has_its_budget_and_any_other_the_normal_one(proxy, serve, ruminator, api, prefix):
    model = serve(ruminator, prefix, params=TAKES_EFFORT, max_thinking_tokens=30, effort_budgets={"low": 10})
    replies = [proxy.ask(model, api=api, **extra) for extra in (EFFORTS[api]("low"), EFFORTS[api]("high"), {})]
    assert [reply.header("max-thinking-tokens") for reply in replies] == [10, 30, 30]
    assert len(replies[0].thought) < len(replies[1].thought)


def test_a_deployments_own_effort_stands_where_the_request_names_none(proxy, serve, own):
    model = serve(own(FakeLlama()), params=TAKES_EFFORT | {"reasoning_effort": "low"}, effort_budgets={"low": 10})
    assert limits(proxy.ask(model))[1] == 10
    assert limits(proxy.ask(model, reasoning_effort="high"))[1] == 7000


def test_a_budget_in_tokens_is_not_taken_for_an_effort(proxy, serve, own):
    model = serve(own(FakeLlama()), params=TAKES_EFFORT, effort_budgets=dict.fromkeys(("minimal", "low", "medium"), 10))
    reply = proxy.ask(model, api="messages", thinking={"type": "enabled", "budget_tokens": 1024})
    assert reply.header("max-thinking-tokens") == 1024


def socket(proxy, client, model, **headers):
    url = f"{proxy.url.replace('http', 'ws')}/v1/responses?model={model}"
    return connect(url, additional_headers={"authorization": client.headers["authorization"], **headers}, proxy=None)


def turn_on(socket, **fields):
    socket.send(json.dumps({"type": "response.create", "input": "Hello", **fields}))
    events = (json.loads(socket.recv(60)) for _ in range(500))
    return next(event for event in events if event["type"] in ("response.completed", "response.incomplete", "error"))


def test_each_turn_on_a_websocket_is_a_responses_turn_with_its_callers_settings(
    proxy, serve, ruminator, key, turns, prefix
):
    model = serve(ruminator, prefix, params=TAKES_EFFORT, effort_budgets={"low": 10})
    client = key(key_alias="codex", metadata=budget(20))
    with socket(proxy, client, model, **{"x-guards-max-output-tokens": "500"}) as opened:
        ends = [turn_on(opened, model=model, **fields) for fields in ({}, EFFORTS["responses"]("low"), {})]
    assert [ANSWER_TEXT in json.dumps(end) for end in ends] == [True] * 3
    logged = [(line["api"], line["budget"], line["limit"], line["key_alias"]) for line in turns(model)]
    assert logged == [("responses", tokens, 500, "codex") for tokens in (20, 10, 20)]
