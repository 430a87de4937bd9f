"""A conversation goes back to the replica that has its prompt cached."""

from dataclasses import replace

import pytest

from rig.dialogue import Dialogue, filler, toolbox
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, failing


@pytest.fixture
def replicas(own):
    return own(FakeLlama(window=8000)), own(FakeLlama(window=8000))


@pytest.fixture
def group(serve, proxy, replicas):
    """Serves both under one name, and sets which of them LiteLLM picks whenever it is offered both."""
    name = None

    def group(favourite=None, params=({}, {}), **guards):
        nonlocal name
        for at, server in enumerate(replicas):
            weight = {"weight": 10**9 if at == favourite else 1}
            info = {"id": f"replica-{server.url}"}
            name = serve(server, name=name, params=weight | params[at], info=info, **guards)
        return name

    return group


def served(replicas):
    return [len(server.chats) for server in replicas]


def test_later_turns_follow_the_first_and_a_new_conversation_is_litellms_to_place(proxy, group, replicas, api, stream):
    first = Dialogue(proxy.http, group(favourite=0), api, stream)
    first.say()
    second = Dialogue(proxy.http, group(favourite=1), api, stream)
    for _ in range(2):
        second.say("Go on.")
        first.say("Go on.")
        first.say("Go on.")
    assert served(replicas) == [5, 2]


def test_the_same_first_turn_again_is_a_new_conversation(proxy, group, replicas):
    for favourite in (0, 1):
        Dialogue(proxy.http, group(favourite)).say("Hello")
    assert served(replicas) == [1, 1]


def test_a_changing_system_prompt_and_side_requests_do_not_move_it(proxy, group, replicas, api):
    dialogue = Dialogue(proxy.http, group(favourite=0), api, system="It is 10:00", tools=toolbox(2))
    dialogue.say("Fix the bug.")
    Dialogue(proxy.http, group(favourite=1), api, system="Give this a title.").say("Fix the bug.")
    for minute in (1, 2):
        dialogue.system = f"It is 10:0{minute}"
        dialogue.say()
    assert served(replicas) == [3, 1]


def test_another_keys_conversation_is_another_conversation(proxy, group, replicas, key):
    dialogue = Dialogue(key(), group(favourite=0))
    dialogue.say()
    group(favourite=1)
    replace(dialogue, http=key()).say()
    dialogue.say()
    assert served(replicas) == [2, 1]


@pytest.mark.parametrize("guards", [{"route_by_window": False}, {"mode": "observe"}], ids=str)
def test_it_can_be_turned_off_and_observe_mode_does_not_route(proxy, group, replicas, guards):
    dialogue = Dialogue(proxy.http, group(favourite=0, **guards))
    dialogue.say()
    group(favourite=1, **guards)
    dialogue.say()
    assert served(replicas) == [1, 1]


def test_it_moves_when_its_replica_has_no_room_and_then_stays(proxy, group, replicas):
    replicas[0].window = 2000
    dialogue = Dialogue(proxy.http, group(favourite=0))
    assert [dialogue.say(filler(tokens)).status for tokens in (1, 1, 3000, 1)] == [200] * 4
    assert served(replicas) == [2, 2]


@pytest.mark.parametrize(("retries", "statuses"), [(0, [500, 200]), (1, [200])], ids=["the client's", "LiteLLM's"])
def test_a_retry_may_go_elsewhere_and_the_conversation_follows(proxy, group, replicas, retries, statuses):
    dialogue = Dialogue(proxy.http, group(favourite=0))
    dialogue.say()
    group(favourite=1)
    replicas[0].overrides[CHAT] = failing(500)
    for status in statuses:
        assert dialogue.say("Go on.", num_retries=retries).status == status
    replicas[0].overrides.clear()
    group(favourite=0)
    dialogue.say()
    assert served(replicas) == [2, 2]


def test_it_is_not_sent_to_a_replica_that_is_known_to_be_down(proxy, group, replicas):
    dialogue = Dialogue(proxy.http, group(favourite=0, window_max_age_seconds=0))
    dialogue.say()
    group(favourite=1, window_max_age_seconds=0)
    replicas[0].overrides |= dict.fromkeys(("/v1/models", CHAT), failing(503))
    proxy.http.get("/guards/windows")
    assert (dialogue.say().status, served(replicas)) == (200, [1, 1])


def test_a_turn_counts_that_had_only_one_replica_to_go_to(proxy, serve, group, replicas, api):
    model = serve(replicas[1], params={"weight": 1})
    dialogue = Dialogue(proxy.http, model, api)
    dialogue.say()
    serve(replicas[0], name=model, params={"weight": 10**9})
    dialogue.say()
    assert served(replicas) == [0, 2]


def test_tags_still_decide(proxy, group, replicas):
    dialogue = Dialogue(proxy.http, group(params=({"tags": ["free"]}, {"tags": ["paid"]})))
    assert [dialogue.say(metadata={"tags": [tag]}).status for tag in ("free", "paid", "!paid")] == [200] * 3
    assert served(replicas) == [2, 1]


def test_the_order_still_decides(proxy, group, replicas):
    dialogue = Dialogue(proxy.http, group(params=({"order": 1}, {"order": 2})))
    dialogue.say()
    group(params=({"order": 2}, {"order": 1}))
    dialogue.say()
    assert served(replicas) == [1, 1]
