from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.runtime.wire.errors import BrokenStream
from litellm_guards.runtime.wire.sse import LARGEST_EVENT_BYTES, EventDecoder

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))


def decode(pieces):
    decoder = EventDecoder()
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.end()


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from([[], [": ping"], ["event: message", "id: 7"]]),
    st.lists(st.integers(0, 200)),
)
def test_any_text_comes_through_any_splitting(events, newline, mark, other_lines, cuts):
    blocks = [[*other_lines, *(f"data: {line}" for line in event), ""] for event in events]
    content = (mark + "".join(line + newline for block in blocks for line in block)).encode()
    expected = ["\n".join(event) for event in events]
    assert decode(content[start:end] for start, end in pairwise([0, *sorted(cuts), None])) == expected
    assert decode(bytes([byte]) for byte in content) == expected


@pytest.mark.parametrize("content", [b"data:1", b"data: 1\n", b"data: 1\r"])
def test_the_last_event_needs_no_blank_line(content):
    assert decode([content]) == ["1"]


@pytest.mark.parametrize("piece", [b"x" * 65536, b"data: " + b"x" * 65536 + b"\n"], ids=["one line", "many lines"])
def test_an_endless_event_is_refused_at_the_limit(piece):
    with pytest.raises(BrokenStream, match=str(LARGEST_EVENT_BYTES)):
        decode([piece] * (LARGEST_EVENT_BYTES // 65536 + 1))


def test_the_limit_is_for_one_event_and_not_for_the_stream():
    assert len(decode([b"data: " + b"x" * (LARGEST_EVENT_BYTES // 2) + b"\n\n"] * 3)) == 3
