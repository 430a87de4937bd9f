"""A turn that announces a step and stops, or that gives words where a call is demanded."""

import pytest

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.request.limit import Limit
from litellm_guards.rules.stream.events import Finish
from litellm_guards.rules.wording import WRAP_UP, WRAP_UP_TO_CALL
from rig.fakes.script import words
from rig.play import call, play, say, think

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("read", "edit")]
CALL = [*say("Here."), call("read", "{}"), Finish("tool_calls")]
AS_TEXT = '{"name": "read", "arguments": {}}'


def turn(*events, limit=None, **body):
    return play(*events, body={"tools": TOOLS} | body, rescue=True, limit=limit and Limit(limit, Cause.CLIENT_LIMIT))


@pytest.mark.parametrize(
    "answer",
    [
        "Now let me read a.py to see the bug:",
        "The test fails in parse(). Let me check the file.",
        "I found it.\n\nI\N{RIGHT SINGLE QUOTATION MARK}ll fix the import now.",
        "Next, I'm going to update the config...",
        "Let me check if the import is there:",
        "Let me start by looking at a.py.",
        "To find the cause, I need to examine `a.py`.",
        "现在让我查看这个文件\N{FULLWIDTH COLON}",
        "Perfect, now let me check the tests:",
        "Actually, let me double-check the config first:",
        "The test fails, so let me read a.py:",
        "I see the issue \N{EM DASH} let me fix it:",
        "Let me take a closer look at the file you mentioned:",
        "Let me carefully fix the `if` statement:",
        "Let me read the log to see what happens when it fails:",
        "Now reading a.py...",
        "Jetzt werde ich a.py lesen:",
    ],
)
def test_the_model_is_asked_and_only_its_call_is_taken(answer):
    played = turn(*say(answer), Finish(), *CALL)
    assert (played.text, played.calls, played.steps) == (answer, [("read", "{}")], ["ask", "tool_calls"])
    declined = turn(*say(answer), Finish(), *say("no"), Finish())
    assert (declined.text, declined.steps, declined.report[:2]) == (answer, ["ask", "stop"], ("no_call", "passed"))


@pytest.mark.parametrize(
    "answer",
    [
        "Shall I edit a.py now?",
        "Done. Let me know if you need more.",
        "Here is my plan:\n1. Read a.py\n2. Fix it\nI'll start by reading a.py.",
        "Steps:\n1. I'll read a.py.\n2. I'll edit it.",
        "I'll edit it once you confirm.",
        "I'll edit it if that is needed.",
        "Is it OK to delete prod.db? Then I'll remove it.",
        "Please confirm. I'll apply the patch.",
        "I'll apply the patch on your go-ahead.",
        "I propose:\n1. Drop the table\n2. Recreate it\n\nI'll apply these after a review.",
        "I need to see the error message.",
        "Understood. I'll check the tests before each commit from now on.",
        "The script prints:\n\n> Let me read a.py:",
        'It printed "Done, let me read a.py"',
        "I will not edit that file.",
        "Let me update the config during the maintenance window.",
        "Let me delete it in the next session.",
        "Paused as requested. Next I will edit the config on prod.",
        "Stopping here for your review. Next, I'm going to update the config...",
        "That is all for now. Let me update the config in the morning.",
        "The first part is done. Then I'll update the config.",
        "I'll update the config on Monday:",
        "I need to update the config later.",
        "Ich werde morgen a.py lesen:",
        "Let me read a.py. It has no bug.",
        "I read a.py and fixed the import.",
        "Let me explain the cause:",
        "I'll run the tests now.",
        "Now you can read a.py.",
        'It printed "let me read a.py"',
    ],
)
def test_any_other_answer_ends_the_turn(answer):
    played = turn(*say(answer), Finish())
    assert (played.steps, played.report) == (["stop"], None)


@pytest.mark.parametrize(("tool", "steps"), [("Bash", ["ask"]), ("get_weather", ["stop"])])
def test_a_declared_tool_must_be_able_to_take_the_step(tool, steps):
    assert turn(*say("I'll run the tests now."), Finish(), tools=[{"function": {"name": tool}}]).steps == steps


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "read"}}])
def test_words_where_a_call_is_demanded_get_a_demand(choice):
    played = turn(*say("It is fine."), Finish(), *CALL, tool_choice=choice)
    assert (played.calls, played.steps) == ([("read", "{}")], ["ask", "tool_calls"])
    assert played.moves[0].wrap_up == WRAP_UP_TO_CALL


@pytest.mark.parametrize(("limit", "cut_at"), [(None, 512), (300, 151)])
def test_words_that_never_stop_are_cut_in_time_to_ask(limit, cut_at):
    played = turn(*say([" so"] * cut_at), *CALL, tool_choice="required", limit=limit)
    assert (played.text, played.calls, played.steps) == (" so" * cut_at, [("read", "{}")], ["ask", "tool_calls"])
    healthy = turn(*say([" so"] * (cut_at - 6)), *CALL, tool_choice="required", limit=limit)
    assert (healthy.steps, healthy.report) == (["tool_calls"], None)


def test_a_wordy_model_is_waited_for_on_its_last_try():
    played = turn(*say([" so"] * 512), *say([" so"] * 600), *CALL, tool_choice="required")
    assert (played.calls, played.steps) == ([("read", "{}")], ["ask", "tool_calls"])


def hurried(*events, **body):
    return play(*think("ab"), *events, body={"tools": TOOLS} | body, rescue=True, budget=2, wants_answer=True)


def test_a_demand_that_fails_after_a_cut_thought_is_not_recorded_as_answered():
    played = hurried(*say([" so"] * 512), *say("No."), Finish(), tool_choice="required")
    assert (played.calls, played.report[:2]) == ([], ("no_call", "stopped"))


def test_a_tool_that_is_only_spoken_of_after_a_cut_thought_is_left_alone():
    assert hurried(*say("You could use the `read` tool on a.py."), Finish()).steps == ["carry on", "stop"]


def test_of_a_plan_that_is_written_as_calls_after_a_cut_thought_only_the_first_step_comes():
    plan = say([f'{{"name": "{name}", "arguments": {{}}}}\n' for name in ("read", "read", "edit", "read")])
    assert [name for name, _ in hurried(*plan, Finish()).calls] == ["read", "read"]
    assert [name for name, _ in turn(*plan, Finish()).calls] == ["read", "read", "edit", "read"]


def test_calls_that_the_server_parsed_after_a_cut_thought_all_come():
    played = hurried(call("read", "{}", 0), call("edit", "{}", 1), Finish())
    assert [name for name, _ in played.calls] == ["read", "edit"]


def test_a_reply_that_goes_on_from_its_call_is_cut_and_is_no_yes():
    played = turn(*say("Let me read it:"), Finish(), *say(words(f"{AS_TEXT}\nResult:" + " well" * 20)))
    assert (played.text, played.calls, played.steps) == ("Let me read it:", [], ["ask", "stop"])


def test_calls_as_text_that_never_stop_leave_room_to_demand_a_real_one():
    played = turn(*say([f"{AS_TEXT}\n"] * 50), *CALL, tool_choice="required", limit=100)
    assert (played.text, played.calls, played.steps) == ("", [("read", "{}")], ["ask", "tool_calls"])


@pytest.mark.parametrize("split", [list, words, lambda text: [text]])
@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (f"{WRAP_UP}Yes.", "Yes."),
        (f"{WRAP_UP}</think>\n\nYes.", "Yes."),
        ("I have the answer.", "I have the answer."),
        ("I have thought enough about it to say yes.", "I have thought enough about it to say yes."),
        ("I", "I"),
    ],
)
def test_nothing_of_the_wrap_up_is_in_an_answer(split, answer, shown):
    played = play(*think("ab"), *say(split(answer)), Finish(), budget=2, wants_answer=True)
    assert (played.text.lstrip(), played.steps) == (shown, ["carry on", "stop"])


def test_the_wrap_up_promises_a_call_where_one_is_demanded():
    played = play(*think("ab"), body={"tools": TOOLS, "tool_choice": "required"}, budget=2, wants_answer=True)
    assert played.moves[0].thought == "ab" + WRAP_UP_TO_CALL
