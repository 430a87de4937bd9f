from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.stream.delta import Call, Delta, Frame
from litellm_guards.runtime.wire.merge import BUSY_TOKENS_PER_SECOND, EqualRuns, Load, merge


@given(st.lists(st.tuples(st.sampled_from(["content", "thought"]), st.text(min_size=1))))
def test_each_run_of_one_kind_becomes_one_delta_with_all_its_logprobs(tokens):
    deltas = [Delta(**{kind: text}, frame=Frame({}, {"logprobs": {"content": [text]}})) for kind, text in tokens]
    merged = merge(deltas)
    runs = [(kind, [text for _, text in run]) for kind, run in groupby(tokens, lambda token: token[0])]
    assert merged == [Delta(**{kind: "".join(texts)}, tokens=len(texts)) for kind, texts in runs]
    assert [delta.frame.choice["logprobs"]["content"] for delta in merged] == [texts for _, texts in runs]


def test_what_is_not_one_kind_of_text_is_never_merged():
    for delta in (Delta("a", "b"), Delta(frame=Frame({}, fields={"audio": {"id": "1"}}))):
        assert merge([delta, delta]) == [delta, delta]


def test_whole_calls_share_a_chunk_where_that_is_cheaper():
    calls = Call("read", "{}", 0), Call("write", "{}", 1)
    deltas = [Delta(calls=(call,)) for call in calls]
    assert (merge(deltas), merge(deltas, joins_calls=False)) == ([Delta(calls=calls, tokens=2)], deltas)


def test_no_run_of_equal_chunks_gets_long_enough_for_litellm_to_fail_it():
    runs = EqualRuns()
    passed = [delta.content for _ in range(1000) for delta in runs.broken_up([Delta(content="0, ")])]
    assert "".join(passed) == "0, " * 1000
    assert max(len(list(run)) for _, run in groupby(passed)) < 100


def test_a_lone_stream_is_no_load_however_fast():
    load = Load()
    load.streams = 1
    load.add(10 * BUSY_TOKENS_PER_SECOND, now=1)
    assert not load.is_heavy
    load.streams = 2
    assert load.is_heavy
    load.add(1, now=2)
    assert not load.is_heavy
