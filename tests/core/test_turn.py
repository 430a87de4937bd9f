import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.core.events import Answer, Call, Finish, Thought
from litellm_guards.core.fit import Limit
from litellm_guards.core.report import Cause, Cut, Part
from litellm_guards.core.turn import Bounds, State, Turn


def play(turn, script, seconds_each=0):
    """One token for each letter: t thinks, a answers, c calls. Returns the cuts."""
    cuts = []
    for letter in script:
        output = turn.output + 1
        event = {"t": Thought(f" {output}", 1, output), "a": Answer("a", output), "c": Call(output)}[letter]
        cuts += filter(None, [turn.feed([event], output * seconds_each)])
    return cuts


def turn_with(**bounds):
    return Turn(Bounds(**bounds), started=0)


def test_a_thought_is_cut_at_the_budget_and_once():
    assert play(turn_with(budget=3), "ttttt") == [Cut(Cause.THINKING_BUDGET, 3, 3, Part.THOUGHT)]


@pytest.mark.parametrize("script", ["ttaaaa", "ttcccc", "aaaa"])
def test_the_budget_spares_answers_and_calls(script):
    assert play(turn_with(budget=3), script) == []


def test_a_chunk_that_ends_the_thought_is_not_cut_for_it():
    assert turn_with(budget=3).feed([Thought("long", 9, 10), Answer("Yes", 10)], 0) is None


def test_a_thought_after_an_answer_is_stopped_and_not_carried_on():
    assert play(turn_with(budget=3, carry_on=True), "ttat") == [Cut(Cause.THINKING_BUDGET, 3, 3, Part.THOUGHT)]


def test_a_turn_that_thinks_again_ends_by_the_cut_that_it_had():
    turn = turn_with(budget=2, carry_on=True)
    assert [(cut.used, cut.carry_on) for cut in play(turn, "tttt")] == [(2, True), (2, False)]
    assert turn.state is State.ENDED


def test_a_turn_that_is_carried_on_to_nothing_is_a_cut():
    turn = turn_with(budget=2, carry_on=True)
    play(turn, "tt")
    assert turn.feed([Finish("stop", 2)], 0) == Cut(Cause.THINKING_BUDGET, 2, 2, Part.THOUGHT)


@pytest.mark.parametrize(
    ("budget", "limit", "cut_at"),
    [(128, 448, 128), (8000, 100, 50), (8000, 600, 344), (8000, 8000, 6000), (0, 32000, 27904), (5, 16, 5)],
)
def test_room_is_kept_for_an_answer(budget, limit, cut_at):
    assert Bounds(Limit(limit, Cause.CLIENT_LIMIT), budget).budget_with_answer == cut_at


def test_silence_is_cut_at_the_deadline_but_not_before_the_first_token():
    waiting, writing = turn_with(seconds=10), turn_with(seconds=10)
    play(writing, "a")
    assert [waiting.feed([], 11), writing.feed([], 9.9)] == [None, None]
    assert writing.feed([], 10) == Cut(Cause.DEADLINE, 10, 10, Part.ANSWER)


def test_a_thought_that_will_be_carried_on_leaves_time_to_answer():
    turn = turn_with(seconds=10, carry_on=True)
    cuts = play(turn, "t" * 7 + "a" * 9, seconds_each=1)
    assert [(cut.cause, cut.used, cut.carry_on) for cut in cuts] == [("deadline", 7, True), ("deadline", 10, False)]


@pytest.mark.parametrize(("sent", "cut_at"), [(False, 20), (True, 29)])
def test_a_limit_is_enforced_where_it_was_not_sent_or_is_ignored(sent, cut_at):
    cuts = play(turn_with(limit=Limit(20, Cause.OUTPUT_CAP, sent)), "a" * 50)
    assert cuts == [Cut(Cause.OUTPUT_CAP, 20, cut_at, Part.ANSWER)]


@pytest.mark.parametrize(
    ("script", "finish", "cause"),
    [
        ("a", Finish("stop", 20, 30), None),
        ("a", Finish("length", 20, 30), Cause.CLIENT_LIMIT),
        ("a", Finish("length", 5, 1000), Cause.CONTEXT_WINDOW),
        ("c", Finish("tool_calls", 19, 30), None),
        ("c", Finish("tool_calls", 20, 30), Cause.CLIENT_LIMIT),
        ("c", Finish("tool_calls", 5, 1000), Cause.CONTEXT_WINDOW),
    ],
)
def test_which_finishes_are_cuts(script, finish, cause):
    turn = turn_with(limit=Limit(20, Cause.CLIENT_LIMIT), live_window=1000)
    play(turn, script)
    cut = turn.feed([finish], 0)
    assert (cut and cut.cause) == cause


any_bounds = st.builds(
    Bounds,
    limit=st.none() | st.builds(Limit, st.integers(1, 40), st.just(Cause.OUTPUT_CAP), st.booleans()),
    budget=st.integers(0, 20),
    seconds=st.integers(0, 40),
    detect_loops=st.booleans(),
    carry_on=st.booleans(),
)


@given(any_bounds, st.text("tttac", max_size=60), st.sampled_from(["stop", "length", "tool_calls"]))
def test_any_turn_ends_once_and_is_carried_on_once_at_most(bounds, script, reason):
    turn = Turn(bounds, started=0)
    cuts = play(turn, script, seconds_each=1)
    cuts += filter(None, [turn.feed([Finish(reason, turn.output)], len(script))])
    assert turn.state is State.ENDED
    assert [cut.carry_on for cut in cuts] in ([], [False], [True], [True, False])
    assert all(cut.part is Part.THOUGHT for cut in cuts if cut.carry_on or cut.cause is Cause.THINKING_BUDGET)
    assert (turn.thinking, turn.output) == (script.count("t"), len(script))
