"""Through the proxy: a call that is fine is left alone, one that is not meant is not run, and a demanded one comes."""

import json

import pytest

from rig import scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import error, event
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, Raw, call, in_turn, muse, say, think
from rig.leaks import SHAPES
from rig.llama import LlamaServer
from rig.templates import template
from rig.turns import TOOL, tool_loop, tools_for

ARGUMENTS = '{"path": "build"}'
CALL = [*call("remove", ARGUMENTS), Finish("tool_calls")]
AS_TEXT = SHAPES["hermes"]("remove", {"path": "build"})
PROPOSAL = f"{AS_TEXT}\nThat is what I would run, once you agree."
BACKUP = SHAPES["hermes"]("remove", {"path": "backup"})
FORCED = [*say(f'{{"name": "remove", "arguments": {ARGUMENTS}}}'), Finish()]
CACHE_FULL = Raw(event({"error": {"code": 500, "message": "Context size has been exceeded."}}))


def words(text, reason="stop"):
    return [*say(text), Finish(reason)]


def demand(api):
    return {"type": "any"} if api == "messages" else "required"


class TestNoUnmeantCall:
    @pytest.mark.parametrize("before", [[], [[*think("So."), CACHE_FULL]]], ids=["asked", "sent again"])
    def test_a_proposal_that_is_made_again_stays_text(self, proxy, serve, own, api, stream, before):
        server = own(FakeLlama(in_turn(*before, words(PROPOSAL), words(PROPOSAL))))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
        assert (reply.text, reply.calls, reply.finishes) == (PROPOSAL, [], ["stop"])
        assert not any("response_format" in chat for chat in server.chats)

    @pytest.mark.parametrize(
        "answer",
        [
            f"{AS_TEXT}\nThat is what I would run. Shall I go ahead?",
            f"{AS_TEXT}\n可以执行吗\N{FULLWIDTH QUESTION MARK}请确认。",
            f"Soll ich das ausführen?\n\n{AS_TEXT}",
            f"First this:\n{BACKUP}\nThen this:\n{AS_TEXT}",
            f"{BACKUP}\nThen this:\n{AS_TEXT}",
        ],
        ids=["question after", "in Chinese", "question before", "two apart", "two apart from the start"],
    )
    def test_no_yes_runs_a_call_beside_a_question_or_one_of_two(self, proxy, serve, own, api, stream, answer):
        server = own(FakeLlama(in_turn(words(answer), words("Yes."))))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
        assert (reply.text, reply.calls, len(server.chats)) == (answer, [], 1)

    @pytest.mark.parametrize(
        "before", ["Why does it fail? The cache is stale.\nI will clear it:", "From http://a.test/?q=1:"]
    )
    def test_a_question_mark_elsewhere_is_no_such_question(self, proxy, serve, own, before):
        server = own(FakeLlama(in_turn(words(f"{before}\n{AS_TEXT}"), words("Yes."))))
        assert proxy.ask(serve(server), tools=True).calls == [["remove", ARGUMENTS]]

    @pytest.mark.parametrize(
        "calls",
        [
            SHAPES["hermes"]("remove", {}) + AS_TEXT,
            SHAPES["hermes"]("copy", {"path": "build"}) + AS_TEXT,
            BACKUP + AS_TEXT[:-20],
            BACKUP.replace('"backup"', "backup") + AS_TEXT,
        ],
        ids=["invalid", "unknown", "unfinished", "unreadable"],
    )
    def test_several_with_a_bad_one_are_all_asked_for_again(self, proxy, serve, own, stream, calls):
        server = own(FakeLlama(in_turn(words(f"Ok.\n{calls}"), words("Yes"), words(BACKUP + AS_TEXT))))
        reply = proxy.ask(serve(server), stream=stream, tools=True)
        assert reply.calls == [["remove", '{"path": "backup"}'], ["remove", ARGUMENTS]]
        assert not any("response_format" in chat for chat in server.chats)

    def test_a_plain_yes_runs_the_call_as_it_was_written(self, proxy, serve, own, api, stream):
        server = own(FakeLlama(in_turn(words(f"Removing it.\n{AS_TEXT}"), words("Yes."))))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
        assert (reply.text, reply.calls, len(server.chats)) == ("Removing it.\n", [["remove", ARGUMENTS]], 2)

    def test_a_step_for_later_costs_no_second_request(self, proxy, serve, own, api, stream):
        answer = "Paused as requested. Next I will remove the folder on prod."
        server = own(FakeLlama(in_turn(words(answer), CALL)))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True)
        assert (reply.text, reply.calls, len(server.chats)) == (answer, [], 1)

    @pytest.mark.parametrize("reason", ["length", "tool_calls"])
    def test_a_turn_that_may_make_no_call_delivers_none(self, proxy, serve, own, api, stream, reason):
        server = own(FakeLlama([*say("Well."), *call("remove", ARGUMENTS), *say("So"), Finish(reason)]))
        choice = {"type": "none"} if api == "messages" else "none"
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, tool_choice=choice)
        assert (reply.text, reply.calls) == ("Well.So", [])
        assert reply.finishes == ["length" if reason == "length" else "stop"]

    def test_a_client_with_no_tools_gets_words_in_place_of_a_call(self, proxy, serve, own, api, stream):
        server = own(FakeLlama(in_turn(CALL, words("It is a summary."))))
        reply = proxy.ask(serve(server), api=api, stream=stream)
        assert (reply.text, reply.calls, reply.finishes) == ("It is a summary.", [], ["stop"])


class TestADemandedCall:
    def test_the_retry_is_held_to_one_call(self, proxy, serve, own, api, stream):
        server = own(FakeLlama(in_turn([*say(f"{AS_TEXT}\nResult:"), *muse(900, "content")], FORCED)))
        reply = proxy.ask(serve(server), api=api, stream=stream, tools=True, tool_choice=demand(api), limit=300)
        assert (reply.text, reply.calls, reply.finishes) == ("", [["remove", ARGUMENTS]], ["tool_calls"])
        first, retry = server.chats
        assert retry["response_format"]["json_schema"]["schema"]["properties"]["name"] == {"const": "remove"}
        assert (retry["tools"], retry["messages"][:1]) == (first["tools"], first["messages"])

    def test_so_it_is_after_a_yes_to_an_announced_step(self, proxy, serve, own, stream):
        server = own(FakeLlama(in_turn(words("Let me remove it:"), words("yes"), FORCED)))
        reply = proxy.ask(serve(server), stream=stream, tools=True)
        assert (reply.text, reply.calls) == ("Let me remove it:", [["remove", ARGUMENTS]])
        assert ["response_format" in chat for chat in server.chats] == [False, False, True]

    def test_a_server_that_is_not_known_to_take_a_schema_is_sent_none(self, proxy, serve, own):
        server = own(FakeServer(in_turn(words("It is fine."), CALL)))
        assert proxy.ask(serve(server), tools=True, tool_choice="required").calls == [["remove", ARGUMENTS]]
        assert "response_format" not in server.chats[1]

    def test_one_that_refuses_the_schema_is_asked_without_it(self, proxy, serve, own):
        class Refusing(FakeLlama):
            def refusal(self, body):
                return error(400, "response_format is not valid") if "response_format" in body else None

        server = own(Refusing(in_turn(words("It is fine."), CALL)))
        assert proxy.ask(serve(server), tools=True, tool_choice="required").calls == [["remove", ARGUMENTS]]

    def test_a_real_servers_grammar_takes_a_schema_with_references(self, proxy, serve, own):
        text = '{"name": "remove", "arguments": {"path": "src"}}'
        steps = [(None, text, scripted.SURE), *scripted.chain([text, "\nResult:", " so", " on", " so"])]
        server = own(LlamaServer()).start(scripted.build("rambler", steps, template("Qwen-Qwen3-0.6B")), 8192)
        schema = {
            "type": "object",
            "properties": {"path": {"$ref": "#/$defs/path"}},
            "required": ["path"],
            "$defs": {"path": {"type": "string", "pattern": "^[a-z]+$"}},
        }
        tools = tools_for("chat", [TOOL | {"parameters": schema}, TOOL | {"name": "keep"}])
        relay = own(Relay(server.url))
        reply = proxy.ask(serve(relay), tools=tools, tool_choice="required", limit=2000)
        assert (reply.text, reply.calls, reply.output_tokens < 100) == ("", [["remove", '{"path": "src"}']], True)
        assert ["response_format" in chat for chat in relay.chats] == [False, True]


class TestACallThatIsFine:
    @pytest.mark.parametrize("allows", [{"nullable": True}, {"x-nullable": True}, {"default": None}], ids=str)
    def test_a_null_that_the_schema_allows_stays(self, proxy, serve, own, api, stream, prefix, allows):
        schema = {"type": "object", "properties": {"owner": {"type": "string"} | allows}}
        server = own(FakeLlama([*call("remove", '{"owner": null}'), Finish("tool_calls")]))
        tools = tools_for(api, [TOOL | {"parameters": schema}])
        reply = proxy.ask(serve(server, prefix), api=api, stream=stream, tools=tools)
        assert (reply.calls, len(server.chats)) == ([["remove", '{"owner": null}']], 1)

    @pytest.mark.parametrize("patch", ["*** Begin Patch\n*** End Patch", '{"input": "*** Begin Patch"}'])
    def test_a_freeform_tools_input_is_not_checked(self, proxy, serve, own, stream, prefix, patch):
        server = own(FakeLlama([*call("apply_patch", patch), Finish("tool_calls")]))
        tools = [*tools_for("responses", [TOOL]), {"type": "custom", "name": "apply_patch", "description": "Patches."}]
        reply = proxy.ask(serve(server, prefix), api="responses", stream=stream, tools=tools)
        output = reply.events[-1].get("response", reply.events[-1])["output"]
        assert [item["input"] for item in output if item["type"] == "custom_tool_call"] == [patch]
        assert len(server.chats) == 1

    def test_a_tool_that_a_result_announced_may_be_called(self, proxy, serve, own, stream):
        server = own(FakeLlama([*call("mcp__jira__create", "{}"), Finish("tool_calls")]))
        reply = proxy.ask(serve(server), tool_loop(["Loaded:\nmcp__jira__create"]), stream=stream, tools=True)
        assert (reply.calls, len(server.chats)) == ([["mcp__jira__create", "{}"]], 1)

    @pytest.mark.parametrize(("earlier_id", "is_kept"), [("call_0", False), ("call_9", True)])
    def test_its_id_is_changed_only_if_the_history_has_it(self, proxy, serve, own, earlier_id, is_kept):
        messages = json.loads(json.dumps(tool_loop(["done"])).replace('"c0"', f'"{earlier_id}"'))
        reply = proxy.ask(serve(own(FakeLlama(CALL))), messages, tools=True)
        [made] = reply.events[0]["choices"][0]["message"]["tool_calls"]
        assert (made["id"] == "call_0", made["id"] != earlier_id) == (is_kept, True)
