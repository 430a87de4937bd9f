import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules import request
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.request.limit import Ask, Basis, Limit, Overflow, Prompt, fit
from litellm_guards.rules.traits import Traits

tokens = st.integers(1, 3000)
asks = st.builds(Ask, st.none() | tokens, st.just(0) | tokens, st.integers(0, 500))


@given(asks, tokens, tokens)
def test_a_counted_prompt_gets_the_least_of_the_three_or_is_refused(ask, window, prompt):
    fitted = fit(ask, window, Prompt(prompt, Basis.COUNTED), Traits())
    room = window - prompt
    wishes = list(filter(None, [ask.client_limit, ask.cap]))
    if room < max(min([ask.min_room, *wishes]), 1):
        assert isinstance(fitted, Overflow)
        assert fitted.needed > fitted.window == window
    else:
        assert fitted.tokens == min([room, *wishes])


@given(asks, st.none() | tokens, tokens)
def test_an_estimate_never_refuses_and_never_lowers_the_cap(ask, window, prompt):
    fitted = fit(ask, window, Prompt(prompt, Basis.ESTIMATED), Traits())
    if ask.client_limit is None:
        assert fitted == (Limit(ask.cap, Cause.OUTPUT_CAP) if ask.cap else None)
    else:
        assert 1 <= fitted.tokens <= ask.client_limit


@given(asks, tokens, tokens)
def test_on_a_known_server_an_estimate_changes_nothing(ask, window, prompt):
    known = Traits(is_known=True)
    assert fit(ask, window, Prompt(prompt, Basis.ESTIMATED), known) == fit(ask, None, None, known)


@pytest.mark.parametrize(("client_limit", "sent"), [(None, False), (50, True), (9000, True)])
def test_no_limit_is_added_where_it_would_lift_the_servers_cap(client_limit, sent):
    fitted = fit(Ask(client_limit, 1000, 256), 4096, Prompt(10, Basis.COUNTED), Traits(limit_lifts_cap=True))
    assert fitted.sent is sent


@pytest.mark.parametrize(("prompt", "needed"), [(3000, 3000), (2000, 2256)])
def test_the_overflows_wording(prompt, needed):
    overflow = fit(Ask(None, 32000, 256), 2048, Prompt(prompt, Basis.COUNTED), Traits())
    assert overflow.message == (
        f"prompt is too long: {needed} tokens > 2048 maximum. "
        "This model's maximum context length is 2048 tokens (context_length_exceeded)."
    )
    assert Overflow.quoted_in(repr({"message": f'"{overflow.message}"'})) == overflow


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ({"max_tokens": 9, "max_completion_tokens": "7", "n_predict": -1}, 7),
        ({"max_tokens": None, "n_predict": 12.0}, 12),
        ({"max_tokens": True, "n_predict": float("inf"), "max_completion_tokens": "many"}, None),
    ],
)
def test_the_clients_limit_is_the_least_that_is_one(body, limit):
    assert request.client_limit(body) == limit
    assert request.with_limit(body, 5) == dict.fromkeys(body, 5)
