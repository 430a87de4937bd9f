from rig.dialogue import logged_turns
from rig.fakes.relay import Relay
from rig.process import wait_for


def test_the_turn_is_unchanged_and_the_log_says_what_would_have_been_cut(
    proxy, bare, serve_both, own, ruminator, api, stream, prefix
):
    relay = own(Relay(ruminator.url))
    model = serve_both(relay, prefix, mode="observe", max_thinking_tokens=20, on_thinking_cut="stop")
    observed = proxy.ask(model, api=api, stream=stream, limit=90)
    plain = bare.ask(model, api=api, stream=stream, limit=90)
    assert (observed.thought, observed.finishes, observed.report) == (plain.thought, plain.finishes, None)
    first, second = (asked for asked in relay.received if asked.path in ("/v1/chat/completions", "/v1/responses"))
    assert (first.path, first.content) == (second.path, second.content)
    [turn] = logged_turns(proxy, model, 1)
    assert (turn["mode"], turn["cause"], turn["thinking_tokens"]) == ("observe", "thinking_budget", 90)
    assert len(proxy.lines("cause=thinking_budget", model)) == 1


def test_an_overflow_is_only_recorded(proxy, serve, thinker):
    model = serve(thinker, mode="observe", context_cap=3000)
    reply = proxy.ask(model, " the" * 3500, stream=True, tools=True)
    assert reply.status == 200
    assert reply.output_tokens > 1
    [turn] = logged_turns(proxy, model, 1)
    assert turn["overflow_tokens"] > 3500
    wait_for(lambda: proxy.lines("would", model))


def test_a_starved_limit_is_only_recorded(proxy, serve, thinker):
    model = serve(thinker, mode="observe", context_cap=3000)
    reply = proxy.ask(model, " the" * 2200, stream=True, tools=True, limit=1)
    assert (reply.status, reply.output_tokens) == (200, 1)
    [turn] = logged_turns(proxy, model, 1)
    assert turn["lifted_from"] == 1
    wait_for(lambda: proxy.lines("would", model))
