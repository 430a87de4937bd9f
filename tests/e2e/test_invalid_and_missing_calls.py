"""Invalid calls, steps that were not taken and a model that is stuck, through the proxy."""

import json
import time

import pytest

from litellm_guards.rules.checks.forbidden_call import NOTICE
from litellm_guards.rules.request.repeats import QUICK_SECONDS
from rig.fakes.engines import FakeLlama
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, call, in_turn, muse, say
from rig.process import wait_for
from rig.prometheus import scrape
from rig.turns import TOOL, tool_loop

ARGUMENTS = '{"path": "src"}'
CALL = [*call("remove", ARGUMENTS), Finish("tool_calls")]


def logged(proxy, model):
    def turns():
        return [json.loads(line) for line in (proxy.folder / "turns.jsonl").read_text().splitlines() if model in line]

    return [(turn["cause"], turn["action"]) for turn in wait_for(turns)]


def test_a_call_with_one_reading_is_repaired(proxy, serve, own, api, stream):
    server = own(FakeLlama([*call("Remove<|channel|>commentary", ARGUMENTS), Finish("tool_calls")]))
    reply = proxy.ask(model := serve(server), api=api, stream=stream, tools=True)
    assert (reply.calls, len(server.chats)) == ([["remove", ARGUMENTS]], 1)
    assert logged(proxy, model) == [("invalid_call", "answered")]


def test_any_other_is_sent_back_as_that_calls_result(proxy, serve, own, api, stream):
    first = [*call("remove", '{"path": "a"}'), *call("remove", "{}", 1), *call("remove", '{"path": "z"}', 2)]
    second = [*call("remove", '{"path": "a"}'), *call("remove", ARGUMENTS, 1), *call("remove", '{"path": "z"}', 2)]
    ending = Finish("tool_calls")
    server = own(FakeLlama(in_turn([*say("Tidying."), *first, ending], [*say("Oops."), *second, ending])))
    reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
    assert (reply.text, [json.loads(made[1])["path"] for made in reply.calls]) == ("Tidying.", ["a", "src", "z"])
    result = server.chats[1]["messages"][-2]
    assert (result["tool_call_id"], "'path' is a required property" in result["content"]) == ("call_1", True)
    if (api, stream) == ("chat", False):
        assert len({made["id"] for made in reply.events[0]["choices"][0]["message"]["tool_calls"]}) == 3


def test_an_argument_that_the_schema_forbids_is_sent_back_under_each_prefix(proxy, serve, own, prefix):
    tools = [
        {"type": "function", "function": TOOL | {"parameters": TOOL["parameters"] | {"additionalProperties": False}}}
    ]
    server = own(FakeLlama(in_turn([*call("remove", '{"path": "src", "force": true}'), Finish("tool_calls")], CALL)))
    assert proxy.ask(serve(server, prefix), tools=tools).calls == [["remove", ARGUMENTS]]


def test_a_real_servers_call_that_stays_invalid_goes_on_as_it_came(proxy, serve, own, caller, stream):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path", "unlisted"]}
    tools = [{"type": "function", "function": {"name": "remove", "parameters": schema}}]
    model = serve(relay := own(Relay(caller.url)))
    plain = proxy.ask(model, stream=stream, tools=tools, guards={"rescue": False})
    reply = proxy.ask(model, stream=stream, tools=tools)
    assert (reply.calls, reply.report["action"]) == (plain.calls, "passed")
    assert relay.chats[2]["messages"][-1]["role"] == "tool"


def test_an_announced_step_is_taken(proxy, serve, own, api, stream):
    server = own(FakeLlama(in_turn([*say("Now let me remove src:"), Finish()], [*say("Right."), *CALL])))
    reply = proxy.ask(model := serve(server), api=api, stream=stream, tools=True)
    assert (reply.text, reply.calls, reply.finishes) == (
        "Now let me remove src:",
        [["remove", ARGUMENTS]],
        ["tool_calls"],
    )
    assert logged(proxy, model) == [("no_call", "answered")]
    assert scrape(proxy.http, "cuts_total", model=model, cause="no_call", action="answered") == [1]


def test_words_without_end_give_way_to_a_demanded_call(proxy, serve, own, api, stream):
    server = own(FakeLlama(in_turn(muse(5000, "content"), CALL)))
    choice = {"type": "any"} if api == "messages" else "required"
    reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, tool_choice=choice)
    assert (reply.calls, reply.output_tokens < 600) == ([["remove", ARGUMENTS]], True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([*call("remove", "{}"), Finish("tool_calls")], "invalid_call"),
        ([*say("Let me remove it:"), Finish()], "no_call"),
    ],
)
def test_observe_mode_only_records_them(proxy, serve, own, stream, script, cause):
    server = own(FakeLlama(script))
    proxy.ask(model := serve(server, mode="observe"), stream=stream, tools=True)
    assert (logged(proxy, model), len(server.chats)) == ([(cause, "answered")], 1)


class TestStuck:
    def after_last_turn(self, proxy, model, messages, **how):
        """The agent comes straight back from the turn before."""
        proxy.ask(model, messages[:-2], tools=True)
        return proxy.ask(model, messages, tools=True, **how)

    def test_the_model_is_asked_to_tell_the_user(self, proxy, serve, own, stream):
        server = own(FakeLlama(lambda body: [*say("I am stuck."), Finish()] if "tool_choice" in body else CALL))
        reply = self.after_last_turn(proxy, serve(server), tool_loop(["busy"] * 30), stream=stream)
        assert (reply.text, reply.calls, server.chats[1]["tool_choice"]) == ("I am stuck.", [], "none")
        assert (server.chats[1]["messages"][-1]["role"], reply.report["cause"]) == ("user", "loop")

    def test_a_call_that_it_makes_all_the_same_is_dropped(self, proxy, serve, own, stream):
        server = own(FakeLlama([*call("remove", ARGUMENTS, 1), *CALL]))
        reply = self.after_last_turn(proxy, serve(server), tool_loop(["busy"] * 30), stream=stream)
        assert (reply.text, reply.calls, reply.finishes) == (NOTICE, [], ["stop"])

    def test_so_it_is_where_the_turn_is_cut(self, proxy, serve, own, stream):
        server = own(FakeLlama([*call("remove", ARGUMENTS), *call("remove", '{"pa', 1), Finish("length")]))
        reply = self.after_last_turn(proxy, serve(server), tool_loop(["busy"] * 30), stream=stream)
        assert (reply.calls, reply.finishes) == ([], ["length"])

    def test_polling_goes_on_until_then_and_after_any_news(self, proxy, serve, own):
        model = serve(own(FakeLlama(CALL)))
        told = [{"role": "assistant", "content": "I am stuck."}, {"role": "user", "content": "Go on."}]
        for messages in (
            tool_loop(["busy"] * 29),
            tool_loop(map(str, range(40))),
            tool_loop(["busy"] * 35 + ["done"]),
            tool_loop(["busy"] * 30) + told,
            tool_loop(["busy"] * 30) + told + tool_loop(["busy"] * 3)[1:],
        ):
            assert self.after_last_turn(proxy, model, messages).calls == [["remove", ARGUMENTS]]

    def test_an_agent_that_waited_or_whose_last_turn_was_not_seen_goes_on(self, proxy, serve, own):
        model = serve(server := own(FakeLlama(CALL)))
        assert proxy.ask(model, tool_loop(["busy"] * 30), tools=True).calls == [["remove", ARGUMENTS]]
        assert server.chats[0]["messages"][-1]["content"] != "busy"
        assert proxy.ask(model, tool_loop(["busy"] * 32), tools=True).calls == [["remove", ARGUMENTS]]
        time.sleep(QUICK_SECONDS + 0.1)
        assert proxy.ask(model, tool_loop(["busy"] * 33), tools=True).calls == [["remove", ARGUMENTS]]
