"""A thought ended in place by a llama-server that can, beside a second request on one that can't."""

import pytest
from aiohttp import web

from litellm_guards.rules.wording import WRAP_UP, WRAP_UP_WITH_TOOLS
from rig import llama_build, scripted
from rig.fakes.host import hang
from rig.fakes.relay import FakeLlamaSwap, Relay
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT
from rig.templates import template

CONTROL = "/v1/chat/completions/control"
NOT_IN_PLACE = "not ended in place"
CARRIED = {"max_thinking_tokens": 100, "on_thinking_cut": "answer"}


def started(*flags, model="ruminator"):
    return LlamaServer(binary=llama_build.newer_server()).start(scripted.model(model), 131072, *flags)


@pytest.fixture(scope="module")
def newer():
    with started() as server:
        yield server


def seen(reply):
    return reply.thought, reply.text, reply.finishes, reply.prompt_tokens, reply.output_tokens, reply.report


def test_the_client_cannot_tell_it_from_a_second_request(proxy, serve, own, newer, ruminator, api, stream, prefix):
    relays = own(Relay(newer.url)), own(Relay(ruminator.url))
    in_place, second_request = (proxy.ask(serve(relay, prefix, **CARRIED), api=api, stream=stream) for relay in relays)
    assert seen(in_place) == seen(second_request)
    assert (in_place.text, [len(relay.chats) for relay in relays]) == (ANSWER_TEXT, [1, 2])


def test_the_model_and_the_client_read_the_same_wrap_up_with_tools(proxy, serve, own, newer, ruminator):
    in_place = own(Relay(newer.url))
    second_request = own(Relay(ruminator.url))
    for relay in (in_place, second_request):
        reply = proxy.ask(serve(relay, **CARRIED), tools=True)
        assert (reply.thought.endswith(WRAP_UP_WITH_TOOLS), reply.text) == (True, ANSWER_TEXT)
    assert [chat["reasoning_budget_message"] for chat in in_place.chats] == [WRAP_UP_WITH_TOOLS]
    assert second_request.chats[1]["messages"][-1]["reasoning_content"] == reply.thought


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"])
def test_it_works_on_the_templates_of_models_with_a_recurrent_cache(proxy, serve, own, name):
    relay = own(Relay(own(started("--chat-template", template(name))).url))
    model = serve(relay, **CARRIED)
    reply = proxy.ask(model, tools=True)
    assert (reply.text.strip(), reply.report["action"], len(relay.chats)) == (ANSWER_TEXT, "answered", 1)
    assert proxy.lines(NOT_IN_PLACE, f"({model})") == []


def test_a_server_that_cannot_is_asked_once(proxy, serve, own, ruminator):
    relay = own(Relay(ruminator.url))
    model = serve(relay, **CARRIED)
    assert [proxy.ask(model).text for _ in range(2)] == [ANSWER_TEXT] * 2
    assert (relay.paths.count(CONTROL), "reasoning_control" in relay.chats[-1]) == (1, False)
    assert len(proxy.lines(NOT_IN_PLACE, f"({model})")) == 1


@pytest.mark.parametrize(
    ("cause", "settings"), [("loop", {}), ("deadline", {"loop_detection": False, "max_turn_seconds": 4})]
)
def test_so_is_a_loop_or_a_thought_that_is_out_of_time(proxy, serve, own, newer, cause, settings):
    relay = own(Relay(newer.url))
    reply = proxy.ask(serve(relay, max_thinking_tokens=0, max_output_tokens=0, on_thinking_cut="answer", **settings))
    assert (reply.text, reply.report["cause"]) == (ANSWER_TEXT, cause)
    assert CONTROL in relay.paths  # on a busy machine the server may be too slow to obey, and a second request follows
    assert reply.thought.count(WRAP_UP.strip()) == 1


def test_an_inline_thought_is_closed_once(proxy, serve, own):
    relay = own(Relay(own(started("--reasoning-format", "none")).url))
    reply = proxy.ask(serve(relay, **CARRIED), stream=True)
    assert (reply.text.endswith(f"{WRAP_UP}</think>\n\n{ANSWER_TEXT}"), reply.text.count("</think>")) == (True, 1)
    assert len(relay.chats) == 1


def test_the_room_for_the_answer_is_kept(proxy, serve, newer):
    model = serve(newer, on_thinking_cut="answer")
    for limit in (60, 60, 300):
        reply = proxy.ask(model, limit=limit)
        assert (reply.text, reply.report["used"], reply.output_tokens) == (ANSWER_TEXT, limit // 2, limit // 2 + 6)


def test_a_stop_string_in_the_wrap_up_does_not_end_the_turn(proxy, serve, newer):
    reply = proxy.ask(serve(newer, **CARRIED), stop=[WRAP_UP.split()[-1]])
    assert (reply.text, reply.finishes, reply.output_tokens) == (ANSWER_TEXT, ["stop"], 106)


def test_it_works_behind_llama_swap(proxy, serve, own, newer):
    swap = own(FakeLlamaSwap(newer.url))
    assert (proxy.ask(serve(swap, **CARRIED)).text, len(swap.chats)) == (ANSWER_TEXT, 1)


async def says_yes(_):
    return web.json_response({"success": True})


@pytest.mark.parametrize("control", [says_yes, hang])
def test_a_server_that_ignores_us_gets_a_second_request(proxy, serve, own, newer, control):
    relay = own(Relay(newer.url))
    relay.overrides[CONTROL] = control
    model = serve(relay, probe_timeout_seconds=0.5, **CARRIED)
    reply = proxy.ask(model)
    assert (reply.text, reply.output_tokens, len(relay.chats)) == (ANSWER_TEXT, 106, 2)
    assert len(proxy.lines(NOT_IN_PLACE, f"({model})")) == 1


def test_the_servers_own_lower_budget_stands(proxy, serve, own):
    reply = proxy.ask(serve(own(started("--reasoning-budget", "20")), **CARRIED))
    assert (reply.text, reply.report, reply.output_tokens < 100) == (ANSWER_TEXT, None, True)


def test_a_healthy_turn_is_untouched(proxy, bare, serve_both, own, stream):
    model = serve_both(own(started(model="thinker")), **CARRIED)
    assert seen(proxy.ask(model, stream=stream)) == seen(bare.ask(model, stream=stream))
