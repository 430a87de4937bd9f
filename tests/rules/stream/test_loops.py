import inspect
import json
import random
import string
import typing
from collections.abc import Sized

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from litellm_guards.rules.stream.loops import LONG_LOOP_CHARACTERS, LONGEST_PERIOD, LOOP_COPIES, LoopDetector

chance = random.Random(1)


def noise(characters):
    return "".join(chance.choices(string.ascii_lowercase + " ", k=characters))


def found_at(text, chunk=4, characters_a_token=4, in_thought=True):
    """The token at which a loop is found."""
    detector = LoopDetector(in_thought=in_thought)
    for start in range(0, len(text), chunk):
        tokens = (start + chunk) // characters_a_token
        detector.feed(text[start : start + chunk], tokens)
        if detector.found:
            return tokens
    return None


periods = st.text(string.ascii_letters + " .!", max_size=110).map("so what ".__add__) | st.text(" \n", min_size=1)


@given(periods, st.integers(1, 64), st.sampled_from([1, 4]), st.integers(0, 50))
@example("\n", 57, 1, 41)
def test_a_short_period_is_found_within_800_tokens_however_it_is_chunked(period, chunk, characters_a_token, lead):
    found = found_at(noise(lead * characters_a_token) + period * (4000 // len(period)), chunk, characters_a_token)
    # A cut falls at the end of a chunk: at the latest, the one that holds the 800th token.
    assert 600 < found - lead < 800 + chunk / characters_a_token


@pytest.mark.parametrize("length", [700, 3000, LONGEST_PERIOD])
def test_a_paragraph_is_found_once_it_has_come_five_times(length):
    paragraph = noise(length)
    assert found_at(noise(20000) + paragraph * (LOOP_COPIES - 1) + noise(500)) is None
    assert found_at(noise(20000) + paragraph * (LOOP_COPIES + 1)) is not None


def test_a_paragraph_with_repeats_of_its_own_is_found():
    assert found_at(("Wait, let me check that again. " * 3 + noise(200) + "=" * 80) * 20) is not None


DATA = ["0", "0, ", "[0.0, 0.0, 0.0],\n", "ff ", "0x00, ", "\\x00", "de ad be ef ", "1e-5 ", "0 & 0 & 1 \\\\\n"]
DATA += [". " * 64 + "\n", "." * 64 + "\n", "X O ", "null, ", "| yes | no |\n", "left,right,up\n", "<td>empty</td>"]
DATA += ["A", "AAAAP8z/", "QUJD" * 19 + "\n", "    0x00, 0x00,\\n"]


@pytest.mark.parametrize(("period", "in_thought"), [*((period, True) for period in DATA), ("again and ", False)])
def test_data_in_a_thought_and_words_in_an_answer_may_repeat_for_far_longer(period, in_thought):
    found = found_at((period * 30_000)[:30_000], chunk=3, characters_a_token=1, in_thought=in_thought)
    assert LONG_LOOP_CHARACTERS <= found < LONG_LOOP_CHARACTERS + 1100


@pytest.mark.parametrize("period", DATA)
def test_data_in_an_answer_or_a_call_is_left_to_the_limit(period):
    assert found_at((period * 50_000)[:50_000], chunk=50, in_thought=False) is None


@pytest.mark.parametrize("period", [" ", "\n", "\\n", "\\n\\t ", "Wait, no.\n"])
def test_blanks_and_sentences_are_not(period):
    assert found_at(period * 30_000, chunk=50, in_thought=False) is not None


@pytest.mark.parametrize("period", ["haha", "step 1, ", "0 and "])
def test_a_period_with_a_word_in_it_is_no_data(period):
    assert found_at(period * (8000 // len(period))) is not None


HONEST = {
    "table": "".join(f"| {row} | yes | yes | no  | unchanged | unchanged |\n" for row in range(900)),
    "list": "".join(f"{row}. Check that the file is there, and read it.\n" for row in range(900)),
    "code": inspect.getsource(typing),
    "digits": "".join(chance.choices(string.digits, k=40000)),
    "bits": "".join(chance.choices("01", k=40000)),
    "grid": json.dumps([[int(row == column) for column in range(60)] for row in range(60)]),
    "re-checking": "".join(f"Try {n}: " + "Let me add these up once more, with care. " * 4 for n in range(200)),
    "rule": noise(99) + "-" * 400 + noise(99),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_reasoning_passes(kind):
    assert found_at(HONEST[kind]) is None


def test_memory_does_not_grow_with_the_thought():
    detector = LoopDetector()
    for tokens in range(3000):
        detector.feed(noise(64), tokens)
    assert sum(len(part) for part in vars(detector).values() if isinstance(part, Sized)) < 6 * LONGEST_PERIOD
