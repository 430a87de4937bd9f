"""What is left out of a request that overflows."""

import asyncio
import copy
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from litellm_guards.rules.request import estimate
from litellm_guards.rules.request.large_steps import shorten_large_steps
from litellm_guards.rules.request.shortening import Shortenings
from rig.history import OPENING, results_in, step, steps, text_of

WINDOW = 8192
QUARTER = WINDOW // 4


def tokens(messages):
    return estimate.prompt_tokens({"messages": messages})


def forms(messages, count=tokens, *, may_clear=True):
    """Each shorter form, in the order in which it would be tried."""

    async def counted(messages):
        return count(messages)

    async def every_one():
        shortenings = Shortenings({"messages": messages}, WINDOW, may_clear=may_clear)
        found = []
        while shortening := await shortenings.next(counted):
            found.append(shortening)
        return found

    return asyncio.run(every_one())


def test_the_long_results_of_a_large_step_share_a_quarter_and_keep_both_ends():
    texts = [text_of(9000, "one"), "No such file.", text_of(3000, "two")]
    shortened = shorten_large_steps([*OPENING, *step(1, *texts)], WINDOW)
    first, short, second = results_in(shortened)
    assert short == texts[1]
    assert 0.9 * QUARTER < tokens(shortened[-3:]) < 1.1 * QUARTER
    for whole, result in ((texts[0], first), (texts[2], second)):
        start, left_out, end = re.fullmatch(r"(.+)\n\n\[([\d,]+) .+\]\n\n(.+)", result, re.DOTALL).groups()
        assert whole.startswith(start)
        assert whole.endswith(end)
        assert len(start) + int(left_out.replace(",", "")) + len(end) == len(whole)


def test_steps_that_are_only_large_together_stay_whole():
    messages = [*OPENING, *steps(9, text_of(QUARTER - 200))]
    assert forms(messages, may_clear=False) == []


def test_a_large_step_is_the_same_on_later_turns():
    earlier = [*OPENING, *step(1, text_of(9000))]
    later = [*earlier, *step(2, text_of(20000)), {"role": "user", "content": "Go on."}]
    assert shorten_large_steps(later, WINDOW)[: len(earlier)] == shorten_large_steps(earlier, WINDOW)


def test_a_picture_stays_in_a_large_step_and_goes_with_an_old_one():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
    parts = [{"type": "text", "text": text_of(9000), "cache_control": {"type": "ephemeral"}}, picture]
    shortened, *_, cleared = forms([*OPENING, *step(1, parts), *step(2, "Done.")])
    text, kept = results_in(shortened.messages)[0]
    assert (kept, text.keys()) == (picture, parts[0].keys())
    assert estimate.text_tokens(text["text"]) < 1.1 * QUARTER
    assert not estimate.has_media(cleared.messages)
    assert (shortened.mends, cleared.mends) == (("large_step",), ("old_results",))


def test_thoughts_go_with_their_results_and_the_latest_step_stays():
    old = step(1, text_of(500), thought="Old.")
    old[0]["content"] = "<think>Inline.</think>\n\nI will read it."
    latest = step(2, text_of(500), thought="New.")
    *_, last = forms([*OPENING, *old, *latest])
    assert last.messages[2] == {"role": "assistant", "content": "I will read it.", "tool_calls": old[0]["tool_calls"]}
    assert last.messages[4:] == latest


@pytest.mark.parametrize("true_over_estimate", [0.7, 1, 1.5, 2])
def test_a_growing_history_keeps_its_start_for_many_turns_however_wrong_the_estimate(true_over_estimate):
    def count(messages):
        return round(tokens(messages) * true_over_estimate)

    messages = list(OPENING)
    prompts = []
    for number in range(32):
        messages += step(number, text_of(round(500 / true_over_estimate)))
        if count(messages) > WINDOW:
            prompts.append(forms(messages, count)[0].messages)
    changes = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts))
    assert max(map(count, prompts)) <= WINDOW * 7 / 8
    assert 0 < changes <= len(prompts) / 4


def test_a_server_that_cannot_count_is_asked_a_few_times_at_most():
    messages = [*OPENING, *steps(120, text_of(900))]
    sizes = [tokens(form.messages) for form in forms(messages, count=lambda _: None)]
    assert 1 <= len(sizes) <= 4
    assert sizes == sorted(set(sizes), reverse=True)


long_texts = st.builds(lambda text, times: text * times, st.text(max_size=9), st.sampled_from([1, 300, 4000]))
contents = st.none() | long_texts | st.lists(st.none() | long_texts | st.fixed_dictionaries({"text": long_texts}))
roles = st.sampled_from(["system", "user", "assistant", "tool", "tool"])


@settings(max_examples=60)
@given(st.lists(st.fixed_dictionaries({"role": roles, "content": contents, "tool_calls": st.just([1])}), max_size=6))
def test_nothing_but_the_content_of_results_changes(messages):
    before = copy.deepcopy(messages)
    for form in forms(messages):
        for old, new in zip(before, form.messages, strict=True):
            if old["role"] == "tool":
                new = new | {"content": old["content"]}
            assert new == old
    assert messages == before
