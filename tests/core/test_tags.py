import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.core.tags import InlineThoughts, opening_of


def read(pieces, opened=False):
    reader = InlineThoughts(opened=opened)
    shares = [reader.feed(piece) for piece in pieces]
    return "".join(thought for thought, _ in shares), "".join(answer for _, answer in shares)


@pytest.mark.parametrize(
    ("text", "opened", "expected"),
    [
        ("<think>hm</think>\n\nYes", False, ("hm", "\n\nYes")),
        ("\n <think>a</think><think>b</think>Yes", False, ("ab", "Yes")),
        ("hm</think>Yes", True, ("hm", "Yes")),
        ("Use <think>this</think>", False, ("", "Use <think>this</think>")),
        ("<think>hm</think>Use <think>", False, ("hm", "Use <think>")),
        ("<thinker>", False, ("", "<thinker>")),
    ],
)
def test_thought_and_answer(text, opened, expected):
    assert read([text], opened) == expected


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "a", " ", "\n"])), st.booleans())
def test_splitting_changes_nothing_but_where_a_closing_tag_is_counted(parts, opened):
    text = "".join(parts)
    (thought, answer), (split_thought, split_answer) = read([text], opened), read(text, opened)
    assert split_answer.lstrip() == answer.lstrip()
    assert split_thought.replace("</think", "") == thought.replace("</think", "")


def test_a_prompts_opening():
    prompts = ["assistant\n<think>\n", "assistant\n<think>\n\n</think>\n", "assistant\n"]
    assert [opening_of(prompt) for prompt in prompts] == ["<think>\n", "", ""]
