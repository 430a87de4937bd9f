import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.families import FAMILIES, THINK_TAGS, opening_of
from litellm_guards.rules.stream.inline import InlineThoughts


def read(pieces, opened=None):
    reader = InlineThoughts(opened)
    shares = [reader.feed(piece) for piece in pieces]
    assert "".join(marked + answer for marked, _, answer in shares) + reader.undecided == "".join(pieces)
    return "".join(share[1] for share in shares), "".join(share[2] for share in shares).lstrip()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
@pytest.mark.parametrize(
    ("text", "opened", "expected"),
    [
        ("(hm)\n\nYes", False, ("hm", "Yes")),
        ("\n (a)(b)Yes", False, ("ab", "Yes")),
        ("hm)Yes", True, ("hm", "Yes")),
        ("Use (this)", False, ("", "Use (this)")),
        ("(hm)Use (", False, ("hm", "Use (")),
        ("<thinker> [1]", False, ("", "<thinker> [1]")),
    ],
)
def test_thought_and_answer(family, text, opened, expected):
    markers = str.maketrans({"(": family.opens, ")": family.closes})
    for pieces in ([text.translate(markers)], text.translate(markers)):
        assert read(pieces, family if opened else None) == tuple(part.translate(markers) for part in expected)


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "a", " ", "\n"])), st.booleans())
def test_splitting_changes_nothing(parts, opened):
    text, family = "".join(parts), THINK_TAGS if opened else None
    assert read(text, family) == read([text], family)


def test_a_prompts_opening():
    prompts = ["assistant\n<think>\n", "assistant\n<think>\n\n</think>\n", "assistant\n", "[/INST][THINK]"]
    assert [opening_of(prompt) for prompt in prompts] == ["<think>\n", "", "", "[THINK]"]
