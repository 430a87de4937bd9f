import inspect
import typing

import pytest

from litellm_guards.rules.request.estimate import delta_tokens, text_tokens

SOURCE = inspect.getsource(typing)[:50_000]


@pytest.mark.parametrize("parts", [[SOURCE] * 20, [SOURCE] * 10 + ["漢字かな" * 10_000] * 10], ids=["even", "mixed"])
def test_samples_of_a_long_text_give_about_what_all_of_it_would(parts):
    assert text_tokens("".join(parts)) == pytest.approx(sum(map(text_tokens, parts)), rel=0.05)


def test_a_short_delta_is_one_token_in_any_script():
    assert [delta_tokens(text) for text in ("漢字", " the", "one two three")] == [1, 1, 3]
