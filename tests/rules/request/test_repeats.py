import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.request.repeats import SENTENCE, note_repeats, stop_note

USER = {"role": "user", "content": "Go on."}


def turn(*results, arguments="{}"):
    """Each result is a tool's name, a colon and what it gave. Servers reuse ids from turn to turn."""
    pairs = [result.split(":") for result in results]
    calls = [{"id": f"c{at}", "function": {"name": name, "arguments": arguments}} for at, (name, _) in enumerate(pairs)]
    answers = [{"role": "tool", "tool_call_id": f"c{at}", "content": text} for at, (_, text) in enumerate(pairs)]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]


def turns(results):
    return [message for result in results.split() for message in turn(result)]


def noted(messages, max_repeats=3):
    """Which results got the sentence, counted from 1."""
    before = copy.deepcopy(messages)
    after = note_repeats(messages, max_repeats)
    results = [(old, new) for old, new in zip(messages, after, strict=True) if old["role"] == "tool"]
    places = [place for place, (old, new) in enumerate(results, start=1) if old != new]
    assert messages == before
    assert places or after is messages
    return places


def test_the_sentence_follows_the_result():
    messages = note_repeats(turns("ls:a " * 5), 5)
    assert messages[-1] == {"role": "tool", "tool_call_id": "c0", "content": f"a\n\n{SENTENCE.format(times=5)}"}


def test_a_result_in_parts_gets_one_more():
    call, result = turn("ls:")
    parts = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    messages = note_repeats([call, result | {"content": parts}] * 2, 2)
    assert messages[-1]["content"] == [*parts, {"type": "text", "text": f"\n\n{SENTENCE.format(times=2)}"}]


@pytest.mark.parametrize(("max_repeats", "places"), [(3, [3, 6]), (7, [7]), (8, []), (0, []), (1, [2, 3, 4, 5, 6, 7])])
def test_it_comes_again_after_as_many_more(max_repeats, places):
    assert noted(turns("ls:a " * 7), max_repeats) == places


def test_the_spelling_of_the_arguments_does_not_matter():
    spellings = ['{"a": 1, "b": 2}', '{"b":2,"a":1}', {"a": 1, "b": 2}]
    assert noted([message for each in spellings for message in turn("ls:a", arguments=each)]) == [3]


def test_a_cycle_of_calls_is_told_too():
    assert noted(turns("ls:a cat:b " * 4)) == [6, 7]
    assert noted(turn("ls:a", "cat:b") * 3) == [5, 6]


def test_how_long_a_command_took_is_no_news():
    def took(number):
        call, result = turn("run:")
        return [
            call,
            result | {"content": f"Chunk ID: {number}f\nWall time: 0.{number} seconds\n2 failed in 1.{number}s"},
        ]

    assert noted([message for number in range(3) for message in took(number)]) == [3]


@pytest.mark.parametrize(
    ("last", "is_stopped"),
    [("<system-reminder>Keep a list.</system-reminder>", True), ("Stop that. Run git status instead.", False)],
)
def test_a_users_message_lifts_the_stop_and_a_reminder_does_not(last, is_stopped):
    assert bool(stop_note([USER, *turns("ls:a " * 6), {"role": "user", "content": last}], 1, 0)) is is_stopped


def test_a_reminder_with_no_tags_is_known_by_coming_again():
    assert stop_note([*turn("ls:a"), USER] * 8, 1, 0)


@pytest.mark.parametrize(("seconds", "is_stopped"), [(0.1, True), (2, True), (2.1, False), (None, False)])
def test_only_an_agent_that_is_seen_to_come_back_at_once_is_stopped(seconds, is_stopped):
    assert bool(stop_note(turns("ls:a " * 6), 1, seconds)) is is_stopped


def with_result(content, *after):
    call, result = turn("poll:")
    return [call, result | {"content": content}, *after]


def picture(number):
    return [{"type": "text", "text": "Attached:"}, {"type": "image_url", "image_url": {"url": f"data:,{number}"}}]


@pytest.mark.parametrize(
    "step",
    [
        lambda number: with_result(f"replication lag: {900 - number}.4 seconds"),
        lambda number: with_result(f"Wall time: 0.1 seconds\nOutput:\nlatency {number}.5 ms"),
        lambda number: with_result(picture(number)),
        lambda number: with_result("See below.", {"role": "user", "content": picture(number)}),
    ],
    ids=["a figure", "one below a header", "a picture", "one after the result"],
)
def test_a_result_that_changes_is_neither_noted_nor_stopped(step):
    changing = [message for number in range(9) for message in step(number)]
    assert (noted(changing), stop_note(changing, 1, 0)) == ([], None)
    assert stop_note(step(0) * 9, 1, 0)


def test_the_header_that_codex_gives_each_result_does_not_hide_a_loop():
    results = (f"Chunk ID: {number}f\nWall time: 0.{number} seconds\nOutput:\nbusy" for number in range(6))
    assert stop_note([message for result in results for message in with_result(result)], 1, 0)


def test_an_agents_reminders_do_not_hide_a_loop():
    assert noted([*turn("ls:a"), USER] * 3) == [3]


@pytest.mark.parametrize(
    "messages",
    [
        turns("poll:1 poll:2 poll:3 poll:4"),
        turns("poll:a poll:a poll:b poll:b poll:a poll:a"),
        turns("test:ok edit:1 test:ok edit:2 test:ok edit:3 test:ok"),
        [message for path in "abcd" for message in turn("write:ok", arguments=f'{{"path": "{path}"}}')],
        [USER, *turn("date:today"), {"role": "assistant", "content": "Today."}] * 4,
        turn(*["roll:6"] * 4),
        [{"role": "assistant", "tool_calls": [None, {}]}, {"role": "tool", "content": "a"}] * 4,
    ],
    ids=["changing", "changing back", "progress between", "other arguments", "asked again", "one turn", "malformed"],
)
def test_what_is_no_loop_is_left_alone(messages):
    assert noted(messages) == []


@given(st.lists(st.sampled_from([turn("ls:a"), turn("ls:b"), turn("cat:a"), turn("ls:a", "cat:a"), [USER]])))
def test_a_later_request_starts_with_the_earlier_one(steps):
    messages = [message for step in steps for message in step]
    half = len(messages) // 2
    assert note_repeats(messages, 2)[:half] == note_repeats(messages[:half], 2)
