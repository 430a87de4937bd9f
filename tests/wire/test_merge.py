from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.wire.delta import Delta
from litellm_guards.wire.merge import BUSY_DELTAS_PER_SECOND, Load, merge


@given(st.lists(st.tuples(st.sampled_from(["content", "reasoning_content", "reasoning"]), st.text(min_size=1))))
def test_each_run_of_one_kind_becomes_one_delta_with_all_its_logprobs(tokens):
    merged = merge([Delta({kind: text}, {"logprobs": {"content": [{"token": text}]}}, {}) for kind, text in tokens])
    runs = [(kind, [text for _, text in run]) for kind, run in groupby(tokens, lambda token: token[0])]
    assert [delta.fields for delta in merged] == [{kind: "".join(texts)} for kind, texts in runs]
    logprobs = [[entry["token"] for entry in delta.choice["logprobs"]["content"]] for delta in merged]
    assert logprobs == [texts for _, texts in runs]


def test_what_is_not_one_kind_of_text_is_never_merged():
    for fields in ({"content": "a", "reasoning_content": "b"}, {"tool_calls": [{"index": 0}]}, {"audio": {"id": "1"}}):
        deltas = [Delta(fields, {}, {})] * 2
        assert merge(deltas) == deltas


def test_a_lone_stream_is_no_load_however_fast():
    load = Load()
    load.streams = 1
    load.add(10 * BUSY_DELTAS_PER_SECOND, now=1)
    assert not load.is_heavy
    load.streams = 2
    assert load.is_heavy
    load.add(1, now=2)
    assert not load.is_heavy
