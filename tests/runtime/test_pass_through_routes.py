"""Which pass-through routes a limit leaves open. tests/e2e/test_limits_hold.py sends them through a proxy."""

import pytest

from litellm_guards.runtime.planning.pass_through import may_generate, route_at


def is_refused(path, method="POST"):
    return may_generate(method, route_at(f"http://localhost:8080/llm{path}", "http://127.0.0.1:8080/llm/v1"))


@pytest.mark.parametrize(
    "path",
    [
        *("/tokenize", "/detokenize/", "/apply-template", "/v1/tokenize?model=x", "/v1/messages/count_tokens"),
        *("/rerank", "/v2/rerank", "/v1/embeddings", "/api/embed", "/api/show", "/upstream/qwen3.5:4b/tokenize"),
    ],
)
def test_a_route_that_generates_nothing_is_open(path):
    assert not is_refused(path)


@pytest.mark.parametrize(
    "path",
    [
        *("", "/completion", "/infill", "/generate", "/api/chat", "/invocations", "/v1/responses", "/not-yet-known"),
        *("/completion?next=/tokenize", "/completion%3F/tokenize", "/tokenize/../completion", "/completion/tokenize"),
        *("/upstream/embed/v1/chat/completions", "/upstream/qwen/completion/tokenize"),
    ],
)
def test_any_other_is_closed_unless_it_is_only_read(path):
    assert (is_refused(path), is_refused(path, method=None), is_refused(path, "GET")) == (True, True, False)
