"""What a limit that an operator sets will refuse, for `doctor` and `report` to say before it does."""

REFUSED_UNDER_A_BUDGET = (
    "batches, pass-through routes that generate text, and long requests that go to /v1/completions, have n above 1, "
    "have logprobs and no stream, or hide the thinking"
)
