import re
from dataclasses import replace
from itertools import product

import pytest

from litellm_guards.cli.monitor import explanation
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Action, Part, Phase
from litellm_guards.settings import Settings
from litellm_guards.telemetry.record import REPEATED_RESULT, TOOL_ORDER, CacheMiss, Failure
from rig import ROOT
from rig.dialogue import Dialogue, filler
from rig.fakes.engines import FakeLlama
from rig.fakes.host import error
from rig.records import cut, record
from rig.turns import request_body

HEALTHY = record(window=65536, limit=32000, seconds=30, request_seconds=50)


@pytest.fixture
def why(command, proxy):
    def why(*arguments):
        result = command("why", *arguments, "--url", proxy.url)
        return " ".join((result.stdout + result.stderr).split())

    return why


def said(**fields):
    return " ".join(explanation.paragraphs(replace(HEALTHY, **fields)))


def send(proxy, model, call_id, **extra):
    body = request_body(model, "Hello", "chat", False, None, False) | extra
    proxy.http.post("/v1/chat/completions", json=body, headers={"x-litellm-call-id": call_id})


def test_it_explains_the_last_turn_that_was_touched_or_the_one_that_is_named(why, proxy, serve, ruminator, thinker):
    cut = proxy.ask(serve(ruminator, max_thinking_tokens=40)).headers["x-litellm-call-id"]
    healthy = proxy.ask(serve(thinker)).headers["x-litellm-call-id"]
    for words in (cut, "ended in an answer", "budget of 40 tokens", "max_thinking_tokens", "until the first token"):
        assert words in why()
    assert "no need to step in" not in why()
    assert why(f" {healthy[:8].upper()} ") == why(f"call_id={healthy}")
    assert "no need to step in" in why(healthy)


def test_an_overflow_has_its_figures_and_a_later_mend_does_not_hide_it(why, proxy, serve, small, own):
    refused = proxy.ask(serve(small), " the" * 5000)
    needed = int(re.search(r"(\d+) tokens >", refused.error["message"])[1])
    assert f"{needed:,}" in why()
    assert "2,048" in why()
    server = own(FakeLlama())
    server.refusal = lambda body: error(400, "Unknown parameter: stream_options") if "stream_options" in body else None
    proxy.ask(serve(server), stream=True)
    assert "stream_options" in why()
    assert "mend_requests" in why()
    assert why().endswith(f"litellm-guards why {refused.headers['x-litellm-call-id']}")


def test_a_retry_is_an_attempt_and_a_call_id_that_is_used_again_is_another_turn(why, command, proxy, serve, own):
    server = own(FakeLlama())
    refusals = iter([error(502, "busy")])
    model = serve(server)
    send(proxy, model, "[red]again")
    server.refusal = lambda _: next(refusals, None)
    send(proxy, model, "[red]again", num_retries=1)
    assert re.search(r"Turn \[red]again .*1 of 2 .*It failed.* 2 of 2 .*in an answer.* 2 requests", why("[red]again"))
    attempts = command("why", "[red]again", "--url", proxy.url, "--json").data["attempts"]
    assert [attempt["finish_reason"] for attempt in attempts] == ["error", "stop"]
    send(proxy, model, "[red]other")
    assert re.match(r"error: .*\[red]other, \[red]again", why("[red]"))
    assert re.match("error: .*'nothing'", why("nothing"))


def test_a_server_that_is_down_is_named_by_why_and_in_the_log(why, proxy, serve, own):
    server = own(FakeLlama())
    model = serve(server)
    proxy.ask(model)
    server.__exit__()
    send(proxy, model, "while-down")
    assert f"{server.api_base} could not be reached" in why("while-down")
    assert proxy.lines("the server is down", f"({model}) call_id=while-down")


def test_a_real_cache_miss_is_explained_and_reported(why, command, proxy, serve, thinker):
    dialogue = Dialogue(proxy.http, serve(thinker), system=f"It is 10:00. {filler(1500)}")
    dialogue.say()
    dialogue.system = dialogue.system.replace("10:00", "10:01")
    assert "(the cache miss system)" in why(dialogue.say().headers["x-litellm-call-id"])
    [model] = command("report", proxy.folder / "turns.jsonl", "--model", dialogue.model, "--json").data["models"]
    assert [cause["cache_miss"] for cause in model["read_again"]["causes"]] == ["system"]
    assert 0.4 < model["read_again"]["token_share"] < 0.5


def test_time_is_split_within_the_attempt_though_the_request_came_earlier():
    text = said(first_token_seconds=30, output_tokens=401, thinking_tokens=100, prompt_tokens=1000, cached_tokens=250)
    for words in ("took 30.0 s: 10.0 s until", "20.0 s writing, at 20 tokens a second", "was 25% of", "had 25% of it"):
        assert words in text


@pytest.mark.parametrize("cause", Cause)
def test_each_cause_and_action_has_sentences_that_name_a_setting(cause):
    for action, part, mode in product(Action, Part, ("enforce", "observe")):
        text = said(**cut(cause, action, part, 5), mode=mode)
        assert set(re.findall(r"\w+", text)) & {*Settings.model_fields, "max_tokens"}
        assert not re.search("doesn't know|stepped in|None|[{}]", text)
        assert ("The guard would have" in text) == (mode == "observe")


def test_each_mend_failure_phase_and_cache_miss_has_its_sentence():
    table = (ROOT / "docs/reference.md").read_text().split("\n## Mends\n")[1].split("\n## ")[0]
    documented = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    assert len(documented) >= len(explanation.MENDS)
    for name in (*documented, REPEATED_RESULT, TOOL_ORDER, "of_a_later_release"):
        assert ("so it was changed" in said(mends=(name,))) == (name == "of_a_later_release")
    assert not any("with the finish reason" in said(finish_reason=failure) for failure in Failure)
    assert set(explanation.PHASES) == set(Phase) - {Phase.ENDED}
    assert set(explanation.CACHE_MISSES) == set(CacheMiss)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cache_miss": CacheMiss.SERVER, "reread_tokens": 3561}, "3,561"),
        ({"finish_reason": "error", "server_down": True}, "could not be reached"),
        ({"lifted_from": 1}, "only 1 token of output"),
        ({"lifted_from": 1, "mode": "observe"}, "The guard changed nothing"),
        ({"repaired_messages": 2}, "2 messages"),
        ({"mends": ("repeated_result",)}, "max_repeats"),
        ({"mends": ("of_a_later_release",)}, "(the mend of_a_later_release)"),
        (
            {"phase": Phase.WAITING, **cut("empty", "passed", "answer")},
            "trying",
        ),
        ({"phase": Phase.WAITING, "finish_reason": None}, "still waiting for the server"),
    ],
    ids=str,
)
def test_what_else_can_happen_is_said_only_where_it_did(fields, words):
    assert words in said(**fields)
    assert words not in said()
