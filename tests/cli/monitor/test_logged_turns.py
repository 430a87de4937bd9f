"""What is told of a `run` once it has ended."""

from dataclasses import replace
from pathlib import Path

import pytest

from litellm_guards.cli import running_proxy, runs
from litellm_guards.cli.monitor.turn_file import logged_turns
from litellm_guards.cli.run.summary import summary
from litellm_guards.telemetry.turn_log import TurnLog
from rig.process import free_port
from rig.records import cut, record

HEALTHY = record(window=65536, limit=32000, output_tokens=9)
FAILED = replace(HEALTHY, finish_reason="error", output_tokens=0)
SAVED = replace(HEALTHY, **cut("thinking_budget", "answered", limit=8000))


@pytest.fixture
def ended_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(running_proxy, "DEFAULT_URL", f"http://127.0.0.1:{free_port()}")

    def ended_run(**attempts_by_call_id):
        with runs.new_folder() as folder:
            for call_id, attempts in attempts_by_call_id.items():
                for attempt in attempts:
                    TurnLog(folder / runs.TURN_LOG).write(replace(attempt, call_id=call_id))
        return folder / runs.TURN_LOG

    return ended_run


def test_the_summary_counts_requests_and_those_that_failed(ended_run):
    assert summary(logged_turns(ended_run(a=[FAILED, HEALTHY]))).startswith("1 turn; none")
    log = ended_run(a=[FAILED] * 3, b=[SAVED], c=[FAILED] * 3, d=[replace(FAILED, finish_reason="refused")])
    log.write_text(log.read_text() + '{"version":1,"ti')
    for figure in ("4 turns", "3 failed", "saved 1 (thinking budget)"):
        assert figure in summary(logged_turns(log))


def test_a_log_of_the_first_release_is_summed_up_and_explained(ended_run, command):
    log = ended_run()
    log.write_bytes(Path(__file__).with_name("turns_v1.jsonl").read_bytes())
    assert [(cut.cause, cut.limit) for turn in logged_turns(log) for cut in turn.cuts] == [
        ("thinking_budget", 8000),
        ("loop", None),
    ]
    assert summary(logged_turns(log)).startswith("4 turns; 1 failed")
    assert [attempt["finish_reason"] for attempt in command("why", "--json").data["attempts"]] == ["refused"]


def test_with_no_proxy_why_explains_from_the_last_runs_log(ended_run, command):
    assert "can't reach a proxy" in command("why").stderr
    log = ended_run(first=[FAILED, FAILED], second=[SAVED], third=[HEALTHY])
    ended_run()
    for words in ("Turn second", "budget of 8,000 tokens", "No proxy is running", str(log)):
        assert words in command("why").stdout
    assert len(command("why", "fir", "--json").data["attempts"]) == 2
    assert "can't reach a proxy" in command("why", "--url", running_proxy.DEFAULT_URL).stderr
