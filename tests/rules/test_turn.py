"""Whole turns, later generations included, as plain lists of events."""

import json
import re
from dataclasses import replace
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules import checks
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.families import FAMILIES
from litellm_guards.rules.moves import End, Fail, RenderPrompt
from litellm_guards.rules.request.limit import Limit
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.events import Broken, Finish, PromptCounted, Refused, Tick, Usage
from litellm_guards.rules.traits import InPlace, Traits
from litellm_guards.rules.wording import ACT_NOW, LOOP_NOTICE, WRAP_UP, WRAP_UP_OF_A_QUESTION, WRAP_UP_WITH_TOOLS
from rig import ROOT
from rig.play import call, play, say, think

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]
RENDERS = Traits(can_carry_on=True, can_render=True)
BROKEN = Broken(OSError())
PARSER_ERROR = Broken(OSError(), "Failed to parse input at pos 12: <tool_call>")
LEAK = '{"name": "write", "arguments": {"text": "hi"}}'


def limit(tokens, sent=True):
    return Limit(tokens, Cause.CLIENT_LIMIT, sent)


class TestBudget:
    def test_a_thought_is_cut_at_the_budget_and_once(self):
        played = play(*think("abcde"), budget=3)
        assert (played.thought, played.moves) == ("abc", [End("length")])
        assert played.report == ("thinking_budget", "stopped", "thought")

    @pytest.mark.parametrize("rest", [say("long"), [call("write"), *(call("", piece) for piece in "{  }")]])
    def test_it_spares_answers_and_calls(self, rest):
        assert play(*think("ab"), *rest, Finish(), budget=3).report is None

    def test_a_delta_that_ends_the_thought_is_not_cut_for_it(self):
        assert play(Delta("long", "Yes", tokens=10), budget=3).moves == []

    def test_a_thought_after_an_answer_is_stopped_and_not_carried_on(self):
        assert play(*think("ab"), *say("A"), *think("c"), budget=3, wants_answer=True).moves == [End("length")]

    @pytest.mark.parametrize(
        ("budget", "tokens", "cut_at"),
        [(128, 448, 128), (8000, 100, 50), (8000, 600, 344), (8000, 8000, 6000), (0, 32000, 27904), (5, 16, 5)],
    )
    def test_room_is_kept_for_an_answer(self, budget, tokens, cut_at):
        first = Delta(thought="Hm", tokens=cut_at - 1)
        bounds = {"budget": budget, "limit": limit(tokens), "wants_answer": True}
        assert play(first, **bounds).moves == []
        [move] = play(first, *think("."), **bounds).moves
        assert (move.thought, move.limit) == ("Hm." + WRAP_UP, limit(tokens - cut_at))
        cause = play(first, *think("."), *say("A"), Finish(), **bounds).report[0]
        assert cause == ("thinking_budget" if cut_at == budget else "answer_room")

    def test_the_streams_count_of_the_prompt_shows_the_room_that_is_left(self):
        played = play(PromptCounted(900), *think("a" * 60), live_window=1000, budget=500, wants_answer=True)
        assert (played.moves[0].thought, played.moves[0].prompt_tokens) == ("a" * 50 + WRAP_UP, 998)


def test_an_answer_that_begins_by_naming_the_marker_is_not_cut_for_a_thought():
    played = play(*say(["<think>", ": this", *[" tag"] * 20]), Finish(), budget=5, wants_answer=True, rescue=True)
    assert (played.steps, played.report) == (["stop"], None)


class TestCarryingOn:
    CUT = (*think("ab"),)

    def play(self, *second, **bounds):
        return play(*self.CUT, *second, budget=2, wants_answer=True, **bounds)

    def test_the_client_sees_the_wrap_up_and_all_of_the_answer(self):
        played = self.play(*think("\n"), *say("\n  def"), Finish())
        assert (played.thought, played.text, played.moves[1]) == ("ab" + WRAP_UP, "\n  def", End("stop"))
        assert (played.report, played.turn.outcome.output_tokens) == (("thinking_budget", "answered", "thought"), 9)

    @pytest.mark.parametrize("second", [think("m"), say(["<think>", "more"]), [*say(" "), Finish()], [BROKEN]])
    def test_where_that_brings_no_answer_the_model_is_steered(self, second):
        played = self.play(*second, *think("x"), *say("Yes"), Finish())
        assert (played.thought, played.text, played.steps) == ("ab" + WRAP_UP, "Yes", ["carry on", "ask", "stop"])
        assert played.report == ("thinking_budget", "answered", "thought")

    def test_so_it_is_where_the_server_cannot_continue_a_thought(self):
        played = self.play(*say(["<think>x</think>", "Yes"]), Finish(), traits=Traits())
        thought, steer = played.moves[0].notes
        assert (thought["content"], ACT_NOW in steer["content"]) == ("ab", True)
        assert (played.thought, played.text) == ("ab" + WRAP_UP, "Yes")

    def test_a_steer_that_brings_none_leaves_the_cut_as_it_was(self):
        played = self.play(*think("xy"), traits=Traits())
        assert (played.thought, played.text, played.steps) == ("ab", "", ["ask", "length"])
        assert (played.report, bool(played.turn.report.steer)) == (("thinking_budget", "stopped", "thought"), True)

    def test_an_error_after_the_answer_began_is_an_error(self):
        assert self.play(*say("Yes"), BROKEN).moves[1:] == [Fail(BROKEN.error)]

    @pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
    def test_an_inline_thought_is_closed_by_its_own_marker(self, family):
        played = play(*say([family.opens, "a", "Yes"]), Finish(), budget=2, wants_answer=True)
        assert played.text == f"{family.opens}a{WRAP_UP}{family.closes}{family.gap}Yes"
        assert played.moves[0].thought == "a" + WRAP_UP

    @pytest.mark.parametrize("usage", [Usage(950, 50), None])
    def test_a_call_that_runs_into_what_is_left_of_the_limit_is_dropped(self, usage):
        second = call("write"), replace(call("", '{"text": "ha'), tokens=49), Finish("tool_calls", usage)
        played = self.play(*second, limit=limit(52))
        assert (played.calls, played.steps) == ([], ["carry on", "length"])
        assert (played.report, played.turn.report.cut.used) == (("client_limit", "answered", "call"), 52)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"tools": TOOLS}, WRAP_UP_WITH_TOOLS),
        ({"tools": TOOLS, "tool_choice": "none"}, WRAP_UP),
        ({"tools": []}, WRAP_UP),
    ],
)
def test_the_wrap_up_speaks_of_tools_only_where_one_may_be_called(body, words):
    played = play(*think("ab"), *say("Yes"), Finish(), body=body, budget=2, wants_answer=True)
    assert played.moves[0].thought == played.thought == "ab" + words


class TestInPlace:
    def play(self, *rest, in_place=InPlace.ON_DEMAND, **bounds):
        return play(*think("ab"), *rest, budget=2, wants_answer=True, in_place=in_place, **bounds)

    @pytest.mark.parametrize(("in_place", "moves"), [(InPlace.ON_DEMAND, ["EndThought"]), (InPlace.AT_BUDGET, [])])
    def test_the_client_sees_what_a_second_request_would_give(self, in_place, moves):
        rest = *think("cd, enough"), Delta(content="\n\n", tokens=2), *say([" Y", "es"]), Finish(usage=Usage(7, 17))
        played = self.play(*rest, in_place=in_place)
        second = self.play(*say([" Y", "es"]), Finish(usage=Usage(30, 3)), in_place=None)
        assert (played.thought, played.text, played.turn.outcome) == (second.thought, " Yes", second.turn.outcome)
        assert played.steps == [*moves, "stop"]

    def test_an_inline_thought_is_closed_once(self):
        events = *say(["<think>", "a", "b", "c</think>Yes"]), Finish()
        played = play(*events, budget=2, wants_answer=True, in_place=InPlace.ON_DEMAND)
        assert played.text == f"<think>a{WRAP_UP}</think>\n\nYes"

    @pytest.mark.parametrize(
        "ignored", [[Refused()], [BROKEN], [Finish("length")], [*think("c"), 1, *think("d" * 65)]], ids=len
    )
    def test_a_second_request_follows_where_the_server_does_not_heed_it(self, ignored):
        played = self.play(*ignored, *say("Yes"), Finish(usage=Usage(30, 4)))
        assert (played.steps, played.moves[1].follows_in_place) == (["EndThought", "carry on", "stop"], True)
        assert (played.thought, played.text, played.turn.outcome.output_tokens) == ("ab" + WRAP_UP, "Yes", 6)

    @pytest.mark.parametrize(("has_slack", "moves"), [(True, []), (False, ["carry on"])])
    def test_the_wait_never_takes_most_of_the_answers_room(self, has_slack, moves):
        assert self.play(*think("c" * 20), limit=limit(40), limit_has_slack=has_slack).steps[1:] == moves

    def test_a_limit_that_was_sent_with_slack_is_ours_to_enforce(self):
        assert self.play(*think("c" * 20), *say("a" * 99), limit=limit(40), limit_has_slack=True).text == "a" * 38

    def test_at_a_deadline_a_silent_server_is_given_up_on_in_time_for_a_second_request(self):
        how = {"max_turn_seconds": 10, "wants_answer": True, "in_place": InPlace.ON_DEMAND}
        waiting = play(*think("a"), 7, Tick(), **how)
        assert (waiting.steps, waiting.turn.alarm) == (["EndThought"], 7.75)
        assert play(*think("a"), 7, Tick(), 7.75, Tick(), **how).steps == ["EndThought", "carry on"]


class TestAThoughtThatTheTemplateOpened:
    def test_a_short_answer_asks_nothing(self):
        assert play(*say("Yes"), Finish(), traits=RENDERS, budget=100).moves == [End("stop")]

    def test_a_long_one_has_its_prompt_rendered_only_at_the_budget(self):
        assert play(*say("a" * 99), traits=RENDERS, budget=100).moves == []
        assert play(*say("a" * 99), Finish(), traits=RENDERS, budget=100).moves[0].is_routine
        assert play(*say("a" * 200), traits=RENDERS, budget=100).moves == [RenderPrompt(inf)]

    @pytest.mark.parametrize(("prompt_end", "moves"), [("<think>\n", [End("length")]), ("</think>\n", []), ("", [])])
    def test_the_prompt_decides(self, prompt_end, moves):
        assert play(*say("abc"), prompt_end=prompt_end, traits=RENDERS, budget=3).moves[1:] == moves

    @pytest.mark.parametrize(
        ("first", "tokens", "is_cut"), [("Okay, so", 2, True), (" a b", 2, True), ("好", 3, True), ("Yes", 3, False)]
    )
    def test_its_first_delta_may_have_several_tokens_unless_they_are_a_thought_that_was_parsed_away(
        self, first, tokens, is_cut
    ):
        played = play(
            Delta(content=first, tokens=tokens), *say("a" * 9), prompt_end="<think>", traits=RENDERS, budget=8
        )
        assert (played.report is not None) == is_cut

    def test_it_is_cut_for_a_loop_as_soon_as_any_thought(self):
        played = play(*say([" again"] * 800), prompt_end="<think>", traits=RENDERS, loop_detection=True)
        assert (played.report, played.turn.report.as_json()["unmarked_thought"]) == (
            ("loop", "stopped", "thought"),
            True,
        )
        assert play(*say([" again"] * 800), traits=RENDERS, loop_detection=True).report is None

    def test_a_turn_that_ends_in_it_is_an_empty_one(self):
        played = play(
            *say("a" * 40), Finish(), *say("Yes"), Finish(), prompt_end="<think>", traits=RENDERS, rescue=True
        )
        assert (played.text.endswith("</think>\n\nYes"), played.report[:2]) == (True, ("empty", "answered"))

    def test_a_call_that_ends_it_is_asked_about(self):
        played = play(*say([LEAK]), Finish(), prompt_end="<think>", traits=RENDERS, body={"tools": TOOLS}, rescue=True)
        assert (played.calls, played.steps[-1]) == ([], "ask")

    @pytest.mark.parametrize("pieces", [["Hm", "</think>", *LEAK], [f"Hm</think>{LEAK[:9]}", LEAK[9:]]], ids=len)
    def test_a_call_may_begin_the_answer_after_it(self, pieces):
        events = *say(pieces), Finish()
        played = play(*events, prompt_end="<think>", traits=RENDERS, body={"tools": TOOLS}, rescue=True)
        assert (played.text, played.calls) == ("Hm</think>", [("write", '{"text": "hi"}')])


class TestTime:
    def test_the_deadline_is_a_time_out_before_the_first_token_and_a_cut_after_it(self):
        [waiting] = play(10, Tick(), max_turn_seconds=10).moves
        assert "max_turn_seconds (10 s)" in str(waiting.error)
        assert play(*say("a"), 10, Tick(), max_turn_seconds=10).report == ("deadline", "stopped", "answer")

    @pytest.mark.parametrize(("first_token", "cut_at"), [(0, 4.2), (4.5, 5.55)])
    def test_a_thought_gets_its_share_of_the_time_left_at_its_first_token(self, first_token, cut_at):
        assert play(first_token, *think("a"), max_turn_seconds=6, wants_answer=True).turn.alarm == pytest.approx(cut_at)

    def test_silence_is_a_stall_only_after_a_generations_first_token(self):
        assert (
            play(max_silence_seconds=5).turn.alarm
            == play(*think("a"), max_silence_seconds=5, budget=1, wants_answer=True).turn.alarm
            == inf
        )
        played = play(*say("a"), 2, *say("b"), 7, Tick(), max_silence_seconds=5)
        assert "max_silence_seconds (5 s)" in str(played.moves[0].error)
        assert played.report == ("stall", "stopped", "answer")

    def test_empty_deltas_are_silence_too(self):
        assert play(*say("a"), 6, Delta(tokens=0), max_silence_seconds=5).report[0] == "stall"

    @pytest.mark.parametrize(("buffers_calls", "tools", "alarm"), [(True, TOOLS, 61), (False, TOOLS, 6), (True, [], 6)])
    def test_a_server_that_may_be_writing_a_call_gets_twelve_times_as_long(self, buffers_calls, tools, alarm):
        how = {"traits": Traits(buffers_calls=buffers_calls), "body": {"tools": tools}}
        assert play(*say("a"), 1, *say("b"), max_silence_seconds=5, limit=limit(100), **how).turn.alarm == alarm


class TestLimit:
    @pytest.mark.parametrize(("sent", "cut_at"), [(False, 20), (True, 29)])
    def test_it_is_enforced_where_it_was_not_sent_or_is_ignored(self, sent, cut_at):
        assert play(*say("a" * 50), limit=limit(20, sent)).text == "a" * cut_at

    @pytest.mark.parametrize(
        ("delta", "finish", "cause"),
        [
            (Delta(content="a"), Finish("stop", Usage(10, 20)), None),
            (Delta(content="a"), Finish("length", Usage(10, 20)), "client_limit"),
            (Delta(content="a"), Finish("length", Usage(985, 15)), "context_window"),
            (Delta(content="a"), Finish("length", Usage(10, 15)), "output_cap"),
            (Delta(content="a"), Finish("length", Usage(10, 1)), "context_window"),
            (Delta(content="a"), Finish("repetition"), "loop"),
            (call("write", "{}"), Finish("tool_calls", Usage(10, 19)), None),
            (call("write", "{}"), Finish("tool_calls", Usage(10, 20)), "client_limit"),
            (call("write", "{}"), Finish("tool_calls", Usage(995, 5)), "context_window"),
        ],
    )
    def test_which_finishes_are_cuts(self, delta, finish, cause):
        report = play(delta, finish, limit=limit(20), live_window=1000).report
        assert (report and report[0]) == cause

    @pytest.mark.parametrize("sent", [True, False])
    def test_an_estimate_alone_never_drops_a_whole_call(self, sent):
        whole = replace(call("write", '{"text": "漢字"}'), tokens=40, is_counted=False)
        played = play(whole, Finish("tool_calls"), limit=limit(20, sent))
        assert (len(played.calls), played.report) == (1, None)

    def test_tokens_with_no_text_are_a_call_that_the_server_has_yet_to_show(self):
        played = play(*think("a"), *[Delta()] * 9, Finish("length"), body={"tools": TOOLS}, limit=limit(10), budget=5)
        assert played.report == ("client_limit", "stopped", "call")


class TestCalls:
    @pytest.mark.parametrize(
        "fragments",
        [
            [call("re", id="1"), call("ad"), call("", '{"a":1}'), call("list", "{}", 1, "2")],
            [call("read", '{"a"', None), call("", ":1}", None), call("list", "", None), call("", "{}", None)],
            [call("read", id="1"), call("list", index=1, id="2"), call("", "{}", 1), call("", '{"a":1}')],
            [call("read", "", None, "1"), call("list", "{}", None, "2"), call("", '{"a":1}', None, "1")],
            [call("read", '{"a"'), call("read", ":1}"), call("read"), call("list", "{}", 1)],
            [call("read", '{"a":1}', id="1"), call("list", "{}", id="1")],
        ],
        ids=["split name", "no index", "interleaved", "interleaved by id", "name repeated", "one id and one index"],
    )
    def test_they_are_put_together(self, fragments):
        assert play(*fragments, Finish("tool_calls")).calls == [("read", '{"a":1}'), ("list", "{}")]

    def test_none_goes_out_before_the_generation_ends(self):
        assert play(call("read", "{}"), call("list", "{}", 1), *say("And")).calls == []

    def test_one_that_follows_a_torn_one_does_not_outlive_a_cut(self):
        events = call("read", "{}"), call("edit", "{a", 1), call("commit", "{}", 2), *say("So"), Finish("length")
        assert play(*events).calls == [("read", "{}")]

    def test_interleaved_ones_with_no_arguments_yet_are_not_whole(self):
        assert play(call("read", id="1"), call("list", index=1, id="2"), Finish("length")).calls == []

    @pytest.mark.parametrize("rest", [say("And"), think("And")])
    def test_a_whole_one_outlives_a_cut_in_the_text_after_it(self, rest):
        assert play(call("read", "{}"), *rest, Finish("length")).calls == [("read", "{}")]

    @pytest.mark.parametrize("cycle", [1, 3])
    def test_each_comes_five_times_at_most(self, cycle):
        calls = [call("read", f'{{"a":{" " * index}{index % cycle}}}', index) for index in range(240)]
        played = play(*calls, Finish("tool_calls"), max_repeats=5)
        assert (len(played.calls), played.moves) == (5 * cycle, [End("tool_calls")])
        assert played.report == ("loop", "stopped", "call")

    def test_one_that_comes_after_each_new_one_is_no_loop(self):
        made = []
        for number in range(8):
            made += [("edit", json.dumps({"file": number})), ("test", "{}")]
        calls = [call(name, arguments, index) for index, (name, arguments) in enumerate(made)]
        played = play(*calls, Finish("tool_calls"), max_repeats=5)
        assert (played.calls, played.report) == (made, None)

    def test_five_equal_ones_and_any_number_of_different_ones_pass(self):
        calls = [call("read", json.dumps({"a": max(index, 4)}), index) for index in range(300)]
        played = play(*calls, Finish("tool_calls"), max_repeats=5, loop_detection=True)
        assert (len(played.calls), played.report) == (300, None)


class TestRescue:
    def test_a_turn_that_ends_in_its_thought_is_carried_on(self):
        played = play(*think("ab"), Finish(), *say("Yes"), Finish(), rescue=True)
        assert (played.steps, played.text) == (["carry on", "stop"], "Yes")
        assert played.report == ("empty", "answered", "thought")

    def test_where_that_fails_it_is_asked_again(self):
        played = play(*think("ab"), Finish(), BROKEN, *say("Yes"), Finish(), rescue=True)
        assert (played.steps, played.thought, played.text) == (["carry on", "ask", "stop"], "ab", "Yes")

    @pytest.mark.parametrize("second", [Finish(), BROKEN])
    def test_an_empty_turn_gets_one_more_try(self, second):
        played = play(Finish(usage=Usage(9, 1)), second, rescue=True, limit=limit(10))
        assert (played.steps, played.moves[0].limit) == (["ask", "stop"], limit(9))
        assert played.report == ("empty", "passed", "answer")

    @pytest.mark.parametrize(
        ("events", "body"),
        [
            ([], {"stop": ["\n"]}),
            ([], {"messages": [{"role": "assistant", "content": "Done."}]}),
            (say("<"), {}),
            (say("<think> is the tag."), {}),
            (say(["<think>", ":", " this tag opens a thought"]), {}),
            (say(["<think>, as in Qwen, opens a thought"]), {}),
            (say("[THINK] opens a thought."), {"tools": TOOLS}),
            (say("["), {"tools": TOOLS}),
            ([Delta(has_other_output=True)], {}),
        ],
    )
    def test_what_only_looks_empty_passes(self, events, body):
        played = play(*events, Finish(), body=body, rescue=True)
        assert (played.moves, played.report) == ([End("stop")], None)
        assert played.text == "".join(delta.content for delta in events)

    def test_a_broken_call_is_asked_for_again(self):
        events = *think("a"), call("write", "{"), PARSER_ERROR, call("write", "{}"), Finish()
        played = play(*events, body={"tools": TOOLS}, rescue=True)
        assert (played.calls, played.report) == ([("write", "{}")], ("broken_call", "answered", "call"))

        assert "Failed to parse input at pos 12" in played.moves[0].notes[-1]["content"]

    @pytest.mark.parametrize(("stream", "text"), [(True, "So"), (False, "Now")])
    def test_an_answer_that_has_gone_out_is_not_written_twice(self, stream, text):
        second = *say("Now"), call("write", "{}"), Finish("tool_calls")
        played = play(*say("So"), PARSER_ERROR, *second, body={"stream": stream, "tools": TOOLS}, rescue=True)
        assert (played.text, played.calls) == (text, [("write", "{}")])

    def test_the_calls_before_a_broken_one_are_replaced_with_it(self):
        first = call("write", '{"text": "a"}'), call("write", "{", 1), PARSER_ERROR
        played = play(*first, call("write", "{}"), Finish(), body={"tools": TOOLS}, rescue=True)
        assert played.calls == [("write", "{}")]

    @pytest.mark.parametrize(
        ("words", "steps"),
        [
            ("failed to parse XML", ["ask"]),
            ("incomplete GLM tool call", ["ask"]),
            ("mismatched arg_key and arg_value counts", ["ask"]),
            ('some new wording: "<tool_call>load the runner"', ["ask"]),
            ("model requires more system memory than is available", ["Fail"]),
            ("an error was encountered while running the model: unexpected EOF", ["Fail"]),
        ],
    )
    def test_on_a_server_with_many_parsers_any_500_is_one_unless_the_machine_failed(self, words, steps):
        broken = Broken(OSError(), words, 500)
        how = {"traits": Traits(fails_on_bad_calls=True), "rescue": True}
        assert play(broken, body={"tools": TOOLS}, **how).steps == steps
        assert play(*think("a"), broken, **how).steps == steps
        assert play(broken, **how).steps == ["Fail"]

    def test_such_an_error_at_the_output_limit_is_a_cut(self):
        events = Delta(tokens=50), Broken(OSError(), "invalid tool call arguments", 500)
        played = play(*events, body={"tools": TOOLS}, traits=Traits(fails_on_bad_calls=True), limit=limit(52))
        assert (played.steps, played.report) == (["length"], ("client_limit", "stopped", "call"))

    @pytest.mark.parametrize(("traits", "step"), [(Traits(can_carry_on=True), "carry on"), (Traits(), "ask")])
    def test_a_stop_string_that_fired_in_the_thought_is_followed_by_an_answer(self, traits, step):
        how = {"body": {"stop": ["\n\n"]}, "traits": traits, "rescue": True}
        played = play(*think("ab"), Finish(), *say("Yes"), Finish(), **how)
        assert (played.steps, played.text) == ([step, "stop"], "Yes")
        assert play(*think("ab"), Finish(), Finish(), **how).steps == [step, "stop"]

    @pytest.mark.parametrize(
        ("thought", "is_answer"),
        [(' {"n": 3}\n', True), ('{"n": "3"}', False), ('{"n": -3}', False), ("{}", False), ('So {"n": 3}', False)],
    )
    def test_forced_json_in_the_thought_is_the_answer_only_if_all_of_it_meets_the_schema(self, thought, is_answer):
        schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}, "required": ["n"]}
        body = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
        played = play(*think([thought]), Finish(), body=body, rescue=True)
        assert (played.text, played.steps) == ((thought.strip(), ["stop"]) if is_answer else ("", ["carry on"]))

    @pytest.mark.parametrize(
        ("first", "is_sampled"),
        [
            ([Finish()], True),
            (think([" again"] * 800), True),
            ([PARSER_ERROR], False),
            (think(map(str, range(900))), False),
        ],
        ids=["empty", "a loop", "a broken call", "the budget"],
    )
    def test_only_a_retry_that_would_fail_in_the_same_way_is_sampled(self, first, is_sampled):
        played = play(*first, traits=Traits(), rescue=True, loop_detection=True, wants_answer=True, budget=900)
        assert played.moves[0].is_sampled is is_sampled

    def test_no_other_error_is_asked_about(self):
        assert play(*think("a"), Broken(OSError(), "The slot is gone."), rescue=True).steps == ["Fail"]

    def test_a_retry_shares_the_budget_and_is_carried_on(self):
        events = *think("a" * 5), PARSER_ERROR, *think("b" * 3), call("write", "{}"), Finish("tool_calls")
        played = play(*events, body={"tools": TOOLS}, budget=8, rescue=True)
        assert (played.steps, played.calls) == (["ask", "carry on", "tool_calls"], [("write", "{}")])
        assert (played.moves[1].thought, played.moves[1].notes) == ("bbb" + WRAP_UP_WITH_TOOLS, played.moves[0].notes)
        outcome = played.turn.outcome
        assert (outcome.report.cut.used, outcome.earlier.cut.cause, outcome.output_tokens) == (8, "broken_call", 9)

    def test_the_model_is_asked_twice_at_most(self):
        asked = *say(f"So.\n{LEAK}"), Finish()
        played = play(Finish(), PARSER_ERROR, *asked, body={"tools": TOOLS}, rescue=True)
        assert (played.steps, played.text) == (["ask", "ask", "stop"], f"So.\n{LEAK}")
        assert played.report[:2] == ("leaked_call", "passed")

    def test_the_wrap_up_of_a_question_leaves_the_choice_open(self):
        events = *say(f"No:\n{LEAK}"), Finish(), *think("a"), *say("no"), Finish()
        played = play(*events, body={"tools": TOOLS}, budget=1, rescue=True)
        assert played.moves[1].thought == "a" + WRAP_UP_OF_A_QUESTION
        assert (played.thought, played.text, played.calls) == ("", f"No:\n{LEAK}", [])

    def test_the_check_that_the_docs_show_works(self, monkeypatch):
        module = {}
        for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.DOTALL):
            exec(example, module)
        its_test = module["test_the_model_is_reminded_of_its_tools"]
        with pytest.raises(AssertionError):
            its_test()
        monkeypatch.setattr(checks, "OF_THE_ANSWER", [*checks.OF_THE_ANSWER, module["check"]])
        its_test()

        events = *say("I cannot run commands."), Finish(), *say("Oh."), call("write", "{}"), Finish()
        played = play(*events, body={"tools": TOOLS}, rescue=True)
        assert (played.text, played.calls) == ("I cannot run commands.", [("write", "{}")])
        assert played.report[:2] == ("no_call", "answered")

    def test_a_turn_that_is_left_during_a_question_was_not_rescued(self):
        assert (
            play(*say(f"So:\n{LEAK}"), Finish(), *think("a"), body={"tools": TOOLS}, rescue=True).report[1] == "passed"
        )

    @pytest.mark.parametrize("text", [LEAK[:30], LEAK, f"{LEAK}\nDone", f"```\n{LEAK}\n```", f"Send this.\n{LEAK}"])
    def test_held_text_goes_out_as_it_came_when_the_limit_is_reached(self, text):
        played = play(*say(text), Finish("length"), body={"tools": TOOLS}, rescue=True, limit=limit(len(text)))
        assert (played.text, played.calls, played.steps) == (text, [], ["length"])

    def test_a_loop_and_a_leaked_call_are_both_on_record(self):
        played = play(*say([LEAK] * 8), Finish(), body={"tools": TOOLS}, rescue=True, max_repeats=5)
        assert (len(played.calls), played.text, played.steps) == (5, "", ["tool_calls"])
        assert (played.report, played.turn.outcome.earlier.cut.cause) == (("loop", "stopped", "call"), "leaked_call")


@pytest.mark.parametrize(
    ("body", "says_why"),
    [({}, True), ({"response_format": {"type": "json_object"}}, False), ({"grammar": "root ::= .*"}, False)],
)
def test_an_answer_that_is_cut_as_a_loop_says_so_unless_a_format_forbids_it(body, says_why):
    played = play(*say([" and again"] * 2000), body=body, loop_detection=True)
    assert (played.steps, played.text.endswith(f"again\n\n{LOOP_NOTICE}")) == (["length"], says_why)


def test_a_turn_that_is_only_observed_goes_on_counting():
    played = play(*think("abcd"), Finish(usage=Usage(1, 5)), budget=2, wants_answer=True, observes=True)
    outcome = played.turn.outcome
    assert (played.moves, played.report[1], outcome.thinking_tokens, outcome.output_tokens) == ([], "answered", 4, 5)


any_bounds = st.fixed_dictionaries(
    {
        "limit": st.none() | st.builds(limit, st.integers(1, 40), st.booleans()),
        "budget": st.integers(0, 9),
        "max_turn_seconds": st.integers(0, 40),
        "max_repeats": st.integers(0, 2),
        "wants_answer": st.booleans(),
        "rescue": st.booleans(),
        "in_place": st.sampled_from([None, *InPlace]),
    }
)
any_delta = st.sampled_from(
    [*think("ab "), *say(["a", " ", "<think>", "</think>", "<", LEAK]), call("write", "{"), call("", "}"), Delta()]
)
any_end = st.sampled_from([*map(Finish, ["stop", "length", "tool_calls", "abort"]), BROKEN, PARSER_ERROR])
any_generation = st.builds(lambda deltas, end: [*deltas, end], st.lists(any_delta, max_size=12), any_end)


@given(any_bounds, st.lists(any_generation, min_size=8, max_size=8), st.sampled_from(["", "<think>"]), st.booleans())
def test_any_turn_ends_once_and_asks_twice_at_most(bounds, generations, prompt_end, stream):
    events = [event for time, events in enumerate(generations) for event in (time * 6, *map(replace, events))]
    played = play(*events, body={"tools": TOOLS, "stream": stream}, traits=RENDERS, prompt_end=prompt_end, **bounds)
    assert [move for move in played.moves if isinstance(move, End | Fail)] == played.moves[-1:]
    assert played.steps.count("ask") <= 2
    assert played.steps.count("carry on") <= 1 + played.steps.count("ask")
    if played.steps[-1] == "length":
        assert played.report is not None
        assert all(not name or json.loads(arguments) is not None for name, arguments in played.calls)
