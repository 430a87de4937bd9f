from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.request.window import Heal, Window


@given(st.lists(st.sampled_from([2048, 40192, 160000]), min_size=1), st.sampled_from([0, 30000]))
def test_there_is_one_heal_for_each_change_below_the_cap(readings, cap):
    window = Window(cap=cap)
    heals = [heal for live in readings if (heal := window.confirm(live, 0))]
    seen = [min(live, cap or live) for live in readings]
    assert heals == [Heal(old, new, was_configured=False) for old, new in pairwise(seen) if old != new]
    assert window.tokens == seen[-1]


def test_a_configured_window_stands_until_the_first_reading():
    window = Window(configured=100)
    assert (window.tokens, window.source, window.is_due(0, 1)) == (100, "configured", True)
    assert window.confirm(200, now=5) == Heal(100, 200, was_configured=True)
    assert (window.source, window.is_due(5.9, 1), window.is_due(6, 1)) == ("live", False, True)
