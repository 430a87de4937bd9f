import pytest

from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, failing
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT

LONG = " the" * 5000
DONE = "It is done."


@pytest.fixture
def group(serve):
    """Serves these under one name. The first is so heavy that LiteLLM picks it whenever it is offered."""

    def group(first, *others, prefix="hosted_vllm", name=None, params=None, **guards):
        name = serve(first, prefix, name=name, params={"weight": 10**9, **(params or {})}, **guards)
        for number, server in enumerate(others):
            serve(server, prefix, name=name, params={"weight": 1}, info={"id": f"{name}-{number}"}, **guards)
        return name

    return group


def test_a_long_prompt_goes_where_there_is_room_and_a_short_one_anywhere(proxy, group, small, thinker, api, prefix):
    model = group(small, thinker, prefix=prefix)
    long, short = (proxy.ask(model, prompt, api=api) for prompt in (" the" * 2100, "Hello"))
    assert (long.text, long.header("context-window")) == (ANSWER_TEXT, 40192)
    assert (short.text, short.header("context-window")) == (ANSWER_TEXT, 2048)


def test_litellms_own_strategy_still_shares_out_short_prompts(proxy, serve, own):
    narrow = own(FakeVllm(window=4096))
    wide = own(FakeVllm(window=65536))
    model = serve(wide, name=serve(narrow))
    assert {proxy.ask(model, LONG).header("context-window") for _ in range(10)} == {65536}
    assert any(proxy.ask(model).header("context-window") == 4096 for _ in range(40))
    assert any(proxy.ask(model).header("context-window") == 65536 for _ in range(40))


def test_the_choice_is_exact_to_the_token(proxy, serve, group, own, api, prefix):
    asked = {"api": api, "tools": True}
    if api == "messages":
        asked["system"] = "Be brief"
    if api == "responses":
        asked["instructions"] = "Be brief"
    wide = own(FakeLlama(window=4096))
    prompt = proxy.ask(serve(wide, prefix), **asked).header("prompt-tokens")
    narrow = own(FakeLlama(window=prompt + 256))
    model = group(narrow, wide, prefix=prefix)
    windows = [proxy.ask(model, words, **asked).header("context-window") for words in ("Hello", "Hello you")]
    assert windows == [narrow.window, 4096]
    assert proxy.ask(model, "Hello you", limit=200, **asked).header("context-window") == narrow.window


def test_a_starved_limit_is_routed_by_the_room_that_it_is_lifted_to(proxy, group, own):
    model = group(own(FakeLlama(window=5100)), own(FakeLlama(window=65536)))
    assert proxy.ask(model, LONG, limit=1, stream=True, tools=True).text == DONE


def test_a_prompt_that_fits_nowhere_is_refused_by_the_widest(proxy, group, own):
    model = group(own(FakeLlama(window=1000)), own(FakeLlama(window=4096)))
    reply = proxy.ask(model, LONG)
    assert (reply.error["code"], reply.header("context-window")) == ("context_length_exceeded", 4096)


def test_a_wider_window_is_passed_over_where_its_tokenizer_needs_more(proxy, group, own):
    wordy = own(FakeLlama(window=9000))
    wordy.count = lambda body: 10_000
    assert proxy.ask(group(wordy, own(FakeLlama(window=8000))), LONG).header("context-window") == 8000


def test_a_group_with_equal_windows_is_asked_nothing_more(proxy, group, own):
    asked = {}
    for routed in (True, False):
        servers = [own(FakeLlama(window=8000)) for _ in range(2)]
        model = group(*servers, route_by_window=routed, window_max_age_seconds=3600)
        proxy.http.get("/guards/windows")
        assert [proxy.ask(model, prompt).text for prompt in ("Hello", LONG)] == [DONE] * 2
        asked[routed] = [server.paths for server in servers]
    assert asked[True] == asked[False]


def test_a_replica_relaunched_with_less_is_passed_over_at_once(proxy, group, own):
    first = own(FakeLlama(window=65536))
    second = own(FakeLlama(window=65536))
    model = group(first, second, window_max_age_seconds=0)
    assert proxy.ask(model, LONG).text == DONE
    first.window = 4096
    assert proxy.ask(model, LONG).text == DONE
    assert (len(first.chats), len(second.chats)) == (1, 1)


def test_with_no_count_an_estimate_decides(proxy, serve, own):
    narrow = own(FakeServer())
    wide = own(FakeServer())
    model = serve(narrow, params={"weight": 10**9}, info={"max_input_tokens": 4096})
    serve(wide, name=model, params={"weight": 1}, info={"max_input_tokens": 65536})
    assert [proxy.ask(model, prompt).header("context-window") for prompt in (LONG, "Hello")] == [65536, 4096]


def test_a_deployment_that_we_do_not_guard_may_have_room(proxy, serve, own):
    model = serve(own(FakeLlama(window=4096)), params={"weight": 10**9})
    serve(own(FakeServer()), "deepseek", name=model, params={"weight": 1})
    assert [proxy.ask(model, prompt).header("context-window") for prompt in (LONG, "Hello")] == [None, 4096]


def test_a_server_that_was_never_reached_is_not_taken_to_have_room(proxy, group, own):
    down = own(FakeLlama())
    down.overrides |= dict.fromkeys(("/v1/models", CHAT), failing(503))
    reply = proxy.ask(group(own(FakeLlama(window=4096)), down), LONG)
    assert (reply.error["code"], reply.header("context-window")) == ("context_length_exceeded", 4096)


@pytest.mark.parametrize("guards", [{"route_by_window": False}, {"mode": "observe"}], ids=str)
def test_it_can_be_turned_off_and_observe_mode_does_not_route(proxy, group, own, guards):
    wide = own(FakeVllm(window=65536))
    assert proxy.ask(group(own(FakeVllm(window=4096)), wide, **guards), LONG).status == 400
    assert wide.chats == []


def test_an_alias_is_routed_too(proxy, group, own):
    group(own(FakeLlama(window=4096)), own(FakeLlama(window=65536)), name="mixed")
    assert [proxy.ask(name, LONG).text for name in ("mixed-alias", "mixed")] == [DONE] * 2


def test_a_later_order_serves_what_the_first_has_no_room_for(proxy, serve, own):
    model = serve(own(FakeLlama(window=4096)), params={"order": 1})
    serve(own(FakeLlama(window=65536)), name=model, params={"order": 2})
    assert [proxy.ask(model, prompt).header("context-window") for prompt in (LONG, "Hello")] == [65536, 4096]


def test_a_hosted_standby_does_not_get_a_prompt_that_overflows(proxy, serve, own):
    model = serve(own(FakeLlama(window=4096)), params={"order": 1})
    hosted = own(FakeLlama())
    serve(hosted, name=model, params={"order": 2}, mode="off")
    assert proxy.ask(model, LONG).error["code"] == "context_length_exceeded"
    assert hosted.chats == []


def test_tags_are_left_a_deployment_to_choose(proxy, serve, own):
    model = serve(own(FakeLlama(window=4096)), params={"tags": ["free", "any"], "weight": 10**9})
    serve(own(FakeLlama(window=65536)), name=model, params={"tags": ["paid", "any"], "weight": 1})
    replies = [proxy.ask(model, LONG, metadata={"tags": tags}) for tags in (["free"], ["!paid"], ["any"], [])]
    assert [reply.status for reply in replies] == [400, 400, 200, 200]
    assert [reply.header("context-window") for reply in replies] == [4096, 4096, 65536, 65536]


def test_measuring_a_request_logs_no_call_and_sends_none(proxy, group, own, api):
    narrow = own(FakeLlama(window=4096))
    wide = own(FakeLlama(window=65536))
    model = group(narrow, wide)
    before = len(proxy.logs())
    proxy.ask(model, LONG, api=api)
    wait_for(lambda: proxy.logs(model))
    assert [log["model"] for log in proxy.logs()[before:] if not log["model"] or log["model"] == model] == [model]
    assert (len(narrow.chats), len(wide.chats)) == (0, 1)
