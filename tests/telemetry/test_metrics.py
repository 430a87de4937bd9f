import re

import pytest
from prometheus_client import CollectorRegistry

from litellm_guards.telemetry.metrics import Ending, Metrics
from rig import ROOT, records


def record(finish_reason="stop", cut=None, mode="enforce", **fields):
    fields |= records.cut(*cut) if cut else {}
    return records.record(model="m", mode=mode, finish_reason=finish_reason, **fields)


@pytest.mark.parametrize(
    ("turn", "ending"),
    [
        (record(), "healthy"),
        (record("tool_calls", ("leaked_call", "answered")), "saved"),
        (record("length", ("output_cap", "stopped")), "stopped"),
        (record("length", ("client_limit", "stopped")), "client_limit"),
        (record("stop", ("empty", "passed")), "passed"),
        (record("timeout"), "failed"),
        (record("refused"), "failed"),
        (record("error", ("stall", "stopped")), "failed"),
        (record("error", ("thinking_budget", "answered")), "failed"),
        (record("disconnected", ("thinking_budget", "answered")), "disconnected"),
        (record("disconnected", ("thinking_budget", "answered"), "observe"), "saved"),
        (record("error", mode="observe"), "failed"),
    ],
)
def test_a_turn_has_the_ending_that_its_client_saw_or_would_have(turn, ending):
    assert Ending.of(turn) == ending


def test_the_cached_share_leaves_out_servers_that_do_not_tell_or_make_no_sense():
    registry = CollectorRegistry()
    metrics = Metrics(registry)
    for prompt, cached in [(100, 80), (50, 0), (1000, None), (None, 5), (10, 20), (10, -1)]:
        metrics.attempt_ended(record(prompt_tokens=prompt, cached_tokens=cached))
    names = ("litellm_guards_cached_tokens_total", "litellm_guards_uncached_tokens_total")
    assert [registry.get_sample_value(name, {"model": "m"}) for name in names] == [80, 70]


def test_each_documented_mend_starts_at_zero_among_few_series():
    registry = CollectorRegistry()
    Metrics(registry).start_at_zero("m", "enforce")
    samples = [sample for metric in registry.collect() for sample in metric.samples if "_created" not in sample.name]
    table = (ROOT / "docs/reference.md").read_text().split("\n## Mends\n")[1].split("\n## ")[0]
    documented = set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE))
    assert set() < documented <= {sample.labels.get("mend") for sample in samples}
    assert len(samples) < 120
