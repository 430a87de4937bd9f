import json
import re
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from litellm_guards.cli.monitor.log_totals import add_up
from litellm_guards.cli.monitor.selection import Selection
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.fakes.script import Finish, in_turn, say

VERSION_1 = Path(__file__).with_name("turns_v1.jsonl")


def line(thinking, output=None, **fields):
    sample = json.loads(VERSION_1.read_text().splitlines()[0])
    return json.dumps(sample | {"thinking_tokens": thinking, "output_tokens": output or thinking + 100} | fields)


def cut(thinking, **fields):
    return line(thinking, thinking, finish_reason="length", action="stopped", cut_in="thought", **fields)


def figures_in(notes):
    """The numbers that each note has."""
    return [re.findall(r"\d+(?:\.\d+)?%?", note) for note in notes]


@pytest.fixture
def report(command, tmp_path):
    def report(lines, *flags):
        (tmp_path / "log").write_bytes(lines if isinstance(lines, bytes) else "\n".join(lines).encode())
        return command("report", "log", *flags)

    return report


def test_a_log_of_version_1_opens_whole(command):
    data = command("report", VERSION_1, "--json").data
    [model] = data["models"]
    assert (model["turns"], model["thoughts_cut_short"]) == (3, 2)
    assert model["thinking"] == {"p50": 600, "p90": 8000, "p99": 8000}
    assert figures_in(data["notes"]) == [["1"]]  # the refusal, which has no output


def test_percentiles_savings_and_the_recommendation(report):
    lines = [line(100)] * 89 + [line(1500)] * 9 + [line(20000)] * 2
    [model] = report(lines, "--json").data["models"]
    assert model["thinking"] == {"p50": 100, "p90": 1500, "p99": 20000}
    assert model["output"] == {"p50": 200, "p90": 1600, "p99": 20100}
    saved = (9 * 500 + 2 * 19000) / (89 * 200 + 9 * 1600 + 2 * 20100)
    assert model["budgets"][1] == {"budget": 1000, "turns_cut": 0.11, "tokens_saved": saved, "turns_unknown": 0}
    assert (model["config"], model["notes"]) == ("guards: {max_thinking_tokens: 2000}", [])
    shown = report(lines).stdout
    assert "█" * 18 + " 89" in shown
    assert model["config"] in shown


def test_it_says_when_cuts_make_long_thinking_undercounted(report):
    [model] = report([line(100)] * 80 + [cut(1000)] * 20, "--json").data["models"]
    assert [(row["turns_cut"], row["turns_unknown"]) for row in model["budgets"][1:3]] == [(0.2, 0), (0, 0.2)]
    assert model["recommended_budget"] == 2000
    assert figures_in(model["notes"]) == [["20", "20.0%", "1000"], ["2000", "5%"]]


@pytest.mark.parametrize(
    "fields",
    [
        {"cause": "answer_room", "action": "answered", "cut_in": "thought"},
        {"cause": "leaked_call", "action": "answered", "cut_in": None, "earlier_cause": "answer_room"},
        {"cause": "client_limit", "action": "stopped", "cut_in": "thought"},
    ],
)
def test_thoughts_that_ran_out_of_room_call_for_a_higher_limit_and_no_higher_budget(report, fields):
    [model] = report([line(100)] * 80 + [line(2625, **fields)] * 20, "--json").data["models"]
    assert model["thoughts_out_of_room"] == 20
    assert {row["turns_unknown"] for row in model["budgets"]} == {0}
    [note] = model["notes"]
    assert "max_output_tokens" in note


def test_an_observed_cut_hides_nothing_unless_the_thought_never_ended(report):
    lines = [line(9000, mode="observe", action="stopped", cut_in="thought"), cut(30000, mode="observe")]
    assert report(lines, "--json").data["models"][0]["thoughts_cut_short"] == 1


def test_the_advice_on_a_short_observed_log_agrees_with_itself(report):
    lines = [line(100, mode="observe")] * 56 + [cut(3000, mode="observe", cause="client_limit")]
    [model] = report(lines, "--json").data["models"]
    assert model["recommended_budget"] == 500
    assert [note for note in model["notes"] if "observe" in note or "too few" in note] == []
    assert "mode: observe" in report([*lines, cut(1000)], "--json").data["models"][0]["notes"][0]


def test_a_recommendation_comes_with_what_it_will_refuse(report):
    lines = [line(100)] * 30
    refused = report(lines, "--json").data["models"][0]["config_refuses"]
    assert "/v1/completions" in refused
    assert refused in report(lines).stdout
    assert report(lines[1:], "--json").data["models"][0]["config_refuses"] is None


def test_a_line_torn_anywhere_is_skipped_with_a_note(report):
    whole = line(100)
    data = report([whole, *(whole[:end] for end in range(1, len(whole)))], "--json").data
    assert data["models"][0]["turns"] == 1
    assert figures_in(data["notes"]) == [[str(len(whole) - 1), "2"]]  # how many, and the first one's number


@pytest.mark.parametrize("size", [1, 4096, 2_500_000])
@pytest.mark.parametrize(
    ("damage", "turns"),
    [("{hole}\n", 2), ("{hole}", 2), ("{whole}{hole}\n", 3), ("{start}{hole}\n", 2), ("{start}{hole}{end}\n", 2)],
)
def test_the_nuls_that_a_crash_leaves_cost_no_whole_turn(report, damage, turns, size):
    whole = line(100)
    damage = damage.format(hole="\0" * size, whole=whole, start=whole[:40], end=whole[-40:])
    data = report(f"{whole}\n{damage}{whole}\n".encode(), "--json").data
    assert (data["models"][0]["turns"], figures_in(data["notes"])) == (turns, [["1", "2"]])


@pytest.mark.parametrize(("mode", "length"), [("observe", 5900), ("enforce", 700), ("enforce", 3000)])
def test_a_loop_is_no_thinking_worth_sparing(report, mode, length):
    healthy = [line(tokens, window=6000) for tokens in range(25, 901, 25)]
    [model] = report(healthy + [cut(length, cause="loop", mode=mode, window=6000)] * 4, "--json").data["models"]
    assert model["turns"] == 40
    assert model["thoughts_that_looped"] == 4
    assert model["recommended_budget"] == 1000
    assert not any("undercounted" in note or "can't show" in note for note in model["notes"])


def test_a_sound_thought_before_a_looping_answer_still_counts(report):
    [model] = report([line(1500, cause="loop", action="stopped", cut_in="answer")] * 30, "--json").data["models"]
    assert (model["thoughts_that_looped"], model["recommended_budget"]) == (0, 2000)


@pytest.mark.parametrize(("window", "budget"), [(6000, 4000), (4100, 2000), (512, 128)])
def test_the_recommended_budget_fits_the_latest_window(report, window, budget):
    [model] = report([line(5000, window=160000), line(5000, window=window)] * 15, "--json").data["models"]
    assert model["recommended_budget"] == budget
    assert str(window) in model["notes"][0]


def test_a_model_that_only_loops_gets_no_budget(report):
    assert report([cut(900, cause="loop")] * 100, "--json").data["models"][0]["recommended_budget"] is None


def test_rescues_and_mends_are_counted_and_are_not_taken_for_cut_thinking(report):
    lines = [
        *[line(100, cause="leaked_call", action="answered", cut_in="thought", limit=None)] * 2,
        line(100, cause="empty", action="answered", mode="observe", mends=["late_system"]),
        line(0, cause="empty", action="passed", output_tokens=0, model="other", mends=["late_system", "schema"]),
        line(100, cause="of_a_later_release", action="passed", cut_in="thought"),
    ]
    data = report(lines, "--json").data
    assert [list(row.values()) for row in data["causes"]] == [
        ["local", "empty", "answered", "observe", 1],
        ["local", "leaked_call", "answered", "enforce", 2],
        ["local", "of_a_later_release", "passed", "enforce", 1],
        ["other", "empty", "passed", "enforce", 1],
    ]
    assert data["mends"][0] == {"model": "local", "mend": "late_system", "mode": "observe", "turns": 1}
    assert (len(data["mends"]), data["models"][0]["thoughts_cut_short"]) == (3, 0)
    shown = " ".join(report(lines).stdout.split())
    assert "local leaked_call answered enforce 2" in shown
    assert "other schema enforce 1" in shown


def test_a_thought_that_was_cut_before_a_rescue_counts_as_cut(report):
    turn = line(64, cause="leaked_call", action="answered", cut_in=None, earlier_cause="thinking_budget")
    data = report([turn], "--json").data
    assert [row["cause"] for row in data["causes"]] == ["leaked_call", "thinking_budget"]
    assert data["models"][0]["thoughts_cut_short"] == 1


def test_it_reads_a_rescue_and_a_mend_in_a_real_proxys_log(command, proxy, serve, own):
    turns = in_turn([Finish()], [*say("It is done."), Finish()])
    server = own(FakeServer(turns))
    server.refusal = lambda body: error(400, "unknown field: stream_options") if "stream_options" in body else None
    model = serve(server)
    assert proxy.ask(model, stream=True).text == "It is done."
    data = command("report", proxy.folder / "turns.jsonl", "--json").data
    [rescue], [mend] = ([row for row in data[table] if row["model"] == model] for table in ("causes", "mends"))
    assert rescue["cause"] == "empty"
    assert rescue["action"] == "answered"
    assert mend["mend"] == "stream_options"


def test_a_log_saved_on_windows_reads_as_a_clean_one(report):
    lines = [line(100), line(900)]
    assert report(("\ufeff" + "\r\n\r\n".join(lines) + "\r\n").encode(), "--json").data == report(lines, "--json").data


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([line(1), line(1, version=2)], "line 2: format version 2"),
        ([line(-1)], "line 1 is not a turn: thinking_tokens"),
        (["INFO: started"], "line 1 is not a turn"),
        (line(1).encode("utf-16"), "not UTF-8"),
        (line(1).encode("utf-16-le"), "not UTF-8"),
        (b"x" * 2_000_000, "too long for a turn log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_would_be_misread_gets_its_cause(report, content, cause):
    result = report(content)
    assert result.exit_code == 1
    assert cause in result.stderr


def test_memory_is_flat(tmp_path):
    peaks = []
    for turns in (2000, 2000, 20000):
        (tmp_path / "log").write_text((line(100) + "\n") * turns)
        tracemalloc.start()
        add_up(tmp_path / "log", Selection.typed([], [], None, None))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 50_000


def test_a_handful_of_turns_gives_figures_and_no_recommendation(report):
    [model] = report([line(100)] * 29, "--json").data["models"]
    assert model["thinking"]["p50"] == 100
    assert model["recommended_budget"] is None
    assert model["config"] is None
    assert figures_in(model["notes"]) == [["29", "30"]]
    assert "Recommended" not in report([line(100)] * 29).stdout
    assert "Recommended" in report([line(100)] * 30).stdout


@pytest.mark.parametrize(("logged", "counted"), [({"earlier_action": "passed"}, "passed"), ({}, "unknown")])
def test_an_earlier_rescue_is_not_taken_to_have_worked(report, logged, counted):
    turn = line(64, cause="client_limit", action="stopped", earlier_cause="leaked_call", **logged)
    rows = report([turn], "--json").data["causes"]
    assert [(row["cause"], row["action"]) for row in rows] == [("client_limit", "stopped"), ("leaked_call", counted)]


@pytest.mark.parametrize(
    ("flags", "turns"),
    [
        ([], {"qwen": 7, "gemma": 8}),
        (["--model", " Qwen "], {"qwen": 7}),
        (["--model", "qwen", "--model", "gemma"], {"qwen": 7, "gemma": 8}),
        (["--key", "ci"], {"qwen": 3, "gemma": 8}),
        (["--key", "ci", "--model", "qwen"], {"qwen": 3}),
        (["--since", "2020-06-01T12:00z"], {"qwen": 6, "gemma": 8}),
        (["--until", "2020-06-01 14:00+02:00"], {"qwen": 1}),
        (["--since", "2020-03-01", "--until", "2021-01-01"], {"qwen": 2}),
        (["--since", "90m"], {"gemma": 8}),
        (["--since", "2 Days"], {"qwen": 4, "gemma": 8}),
        (["--model", "other"], {}),
    ],
    ids=str,
)
def test_filters(report, flags, turns):
    def ago(hours):
        return (datetime.now(UTC) - timedelta(hours=hours)).isoformat()

    lines = [line(1, model="qwen", key_alias="ci", time="2020-01-01T00:00:00.000+00:00")]
    lines += [line(1, model="qwen", key_alias="ci", time="2020-06-01T12:00:00.000+00:00")] * 2
    lines += [line(1, model="qwen", time=ago(2))] * 4 + [line(1, model="gemma", key_alias="ci", time=ago(1))] * 8
    data = report(lines, *flags, "--json").data
    assert {model["model"]: model["turns"] for model in data["models"]} == turns
    left_out = 15 - sum(turns.values())
    if left_out:
        assert figures_in(data["notes"])[0] == [str(left_out)]
    else:
        assert data["notes"] == []


@pytest.mark.parametrize(
    "flags",
    [["--since", "soon"], ["--since", "3 months"], ["--until", "9" * 30 + "d"], ["--since", "1h", "--until", "2h"]],
    ids=str,
)
def test_a_time_that_makes_no_sense_is_an_error(report, flags):
    result = report([line(1)], *flags)
    assert result.exit_code == 1
    assert flags[0] in result.stderr


def test_the_shares_of_tokens_and_time_that_went_on_reading_again(report):
    def turn(cached, first_token, **fields):
        return line(1, prompt_tokens=1000, cached_tokens=cached, first_token_seconds=first_token, seconds=10, **fields)

    lines = [
        turn(0, 8),  # a conversation's first turn, which nobody had read before
        turn(900, 1),
        turn(0, 8, cache_miss="system", reread_tokens=750),
        turn(750, 60, cache_miss="server"),  # after a retry, whose wait is not this attempt's
        turn(None, 8),
    ]
    figures = report(lines, "--json").data["models"][0]["read_again"]
    assert figures == {
        "turns": 4,
        "cached_share": 1650 / 4000,
        "token_share": 1000 / 4000,
        "time_share": 16 / 40,
        "causes": [
            {"cache_miss": "system", "turns": 1, "tokens": 750, "seconds": 6},
            {"cache_miss": "server", "turns": 1, "tokens": 250, "seconds": 10},
        ],
    }
    assert ["25.0%", "40.0%"] in figures_in(report(lines).stdout.splitlines())
    assert "cache miss" not in report(lines[:2]).stdout
    assert report(lines[4:], "--json").data["models"][0]["read_again"] is None
