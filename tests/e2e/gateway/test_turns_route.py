"""`GET /guards/turns`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, Pause, call, muse, say
from rig.process import wait_for
from rig.turns import ask


def listed(client, model):
    return [turn for turn in client.get("/guards/turns").raise_for_status().json()["turns"] if turn["model"] == model]


def test_a_turn_is_seen_in_each_phase_and_then_as_the_turn_log_has_it(proxy, serve, own, turns, api):
    go_on = threading.Semaphore(0)

    def script(_):
        for steps in (muse(5), say("I will remove it."), call("remove", '{"path": "old"}'), [Finish("tool_calls")]):
            for _ in range(2000):
                if go_on.acquire(blocking=False):
                    break
                yield Pause(0.01)
            yield from steps

    model = serve(own(FakeLlama(script)))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(proxy.ask, model, "A private word", api=api, stream=True, tools=True)
        for phase in ("waiting", "thinking", "answering", "calling"):
            wait_for(lambda phase=phase: [turn["phase"] for turn in listed(proxy.http, model)] == [phase])
            assert listed(proxy.http, model)[0]["finish_reason"] is None
            go_on.release()
    [turn] = listed(proxy.http, model)
    [line] = turns(model)
    assert (turn["phase"], turn["call_id"]) == ("ended", reply.result().headers["x-litellm-call-id"])
    assert (turn | {"time": line["time"]}).items() >= line.items()
    assert [word for word in ("private", "remove", "sk-") if word in str(turn)] == []


def test_an_admin_sees_all_and_another_key_its_own(proxy, serve, thinker, key):
    model = serve(thinker)
    clients = [key(key_alias="same", team_id="red") for _ in range(2)]
    call_ids = [ask(client, model).headers["x-litellm-call-id"] for client in clients]
    assert [[turn["call_id"] for turn in listed(client, model)] for client in clients] == [call_ids[:1], call_ids[1:]]
    assert [turn["call_id"] for turn in listed(proxy.http, model)] == call_ids
    assert listed(key(), model) == []
    assert [turn["call_id"] for turn in clients[0].get("/guards/turns?ended=1").json()["turns"]] == call_ids[:1]


def test_each_event_is_a_fresh_listing_of_the_keys_own_turns(proxy, serve, thinker, key):
    model = serve(thinker)
    client = key()
    proxy.ask(model)
    with client.stream("GET", "/guards/turns?events=10") as response:
        listings = (json.loads(line.removeprefix("data: "))["turns"] for line in response.iter_lines() if line)
        assert next(listings) == []
        call_id = ask(client, model).headers["x-litellm-call-id"]
        assert [turn["call_id"] for turn in next(filter(None, listings))] == [call_id]
    assert client.get("/guards/turns?events=1").text.count("data: ") == 1
    assert client.get("/guards/turns?events=11").is_client_error
