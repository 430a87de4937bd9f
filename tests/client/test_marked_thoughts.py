from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat.chat_completion_chunk import ChoiceDelta

from litellm_guards.client.marked_thoughts import Parts, ThoughtMover, split
from litellm_guards.rules.families import FAMILIES


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_each_familys_thought_is_told_from_its_answer(family):
    assert split(f"\n{family.opens}Hm.{family.closes}\n\n{family.answer_header} Yes.") == Parts("Hm.", " Yes.")
    assert split(f"Hm.\n{family.closes}Yes.") == Parts("Hm.\n", "Yes.")
    assert split(f"{family.opens}Hm.") == Parts("Hm.", "", missing_close=family.closes)


@pytest.mark.parametrize(
    "answer", ["Strip the </think> tag.", "Split at `</think>`.", "Like so:\n<think>\nHm.\n</think>\nYes.", ""]
)
def test_an_answer_that_mentions_a_marker_is_all_answer(answer):
    assert split(answer) == Parts("", answer)


@given(
    st.sampled_from(
        [
            "<think>Hm.</think>\n\nSay </think> so.",
            "Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
            "No thought.",
            "<think>Hm.",
        ]
    ),
    st.sets(st.integers(0, 60)),
)
def test_a_stream_in_any_pieces_is_split_as_the_whole_is(content, cuts):
    edges = [0, *sorted(cuts), 99]
    mover = ThoughtMover()
    deltas = [ChoiceDelta(content=content[start:end]) for start, end in pairwise(edges)]
    for delta in deltas:
        mover.move(delta, is_last=delta is deltas[-1], cut_in_thought=False)
    thought, answer = (
        "".join(getattr(d, field, "") or "" for d in deltas) for field in ("reasoning_content", "content")
    )
    assert (thought, answer) == (split(content).thought, split(content).answer)
