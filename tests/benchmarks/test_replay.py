"""The replay must be able to report harm, or its zeros would say nothing."""

import json
import re

import pytest

from benchmarks import pi_runs, replay

TASK = {"role": "user", "content": [{"type": "text", "text": "Tidy the shed."}]}
LOOP = "I should count the rakes once more, to be sure of them. " * 400
# No parser can be sure of this one, so it takes a second request.
TORN_CALL = (
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="bash">\n'
    '<｜DSML｜parameter name="command" string="true">ls shed</parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>'
)


def said(thought="Let me think.", text="", stop_reason=None, **calls):
    parts = [{"type": "thinking", "thinking": thought}, {"type": "text", "text": text}]
    parts += [{"type": "toolCall", "id": name, "name": name, "arguments": value} for name, value in calls.items()]
    return {"role": "assistant", "content": parts, "stopReason": stop_reason or ("toolUse" if calls else "stop")}


def result(name, text="rake spade"):
    return {"role": "toolResult", "toolCallId": name, "toolName": name, "content": [{"type": "text", "text": text}]}


def save(folder, **runs):
    for name, run in runs.items():
        (folder / f"transcript-{name}.json").write_text(json.dumps(run))


def test_a_change_and_a_second_request_are_reported(tmp_path, capsys):
    listing = [said(bash={"command": "ls  shed"}), result("bash")]
    save(
        tmp_path,
        healthy=[TASK, *listing, said(text="The shed is tidy.")],
        loop=[TASK, said(LOOP, bash={"command": "ls"})],
        text=[TASK, said(f"I will look.{TORN_CALL}")],
        invalid=[TASK, said(read={"limit": 5}), result("read", "Validation failed for tool"), *listing],
        aborted=[TASK, said(stop_reason="aborted")],
    )

    with pytest.raises(SystemExit) as stopped:
        replay.main([str(tmp_path)])

    printed = capsys.readouterr().out

    def row(group):
        counts = re.search(rf"^{group}((?: +\d+){{5}})$", printed, re.MULTILINE)[1].split()
        return dict(zip(("found", "turns", "changed", "asked again", "calls"), map(int, counts), strict=True))

    assert stopped.value.code == 1
    assert (row(replay.HEALTHY)["turns"], row(replay.HEALTHY)["changed"]) == (3, 1)
    assert row(replay.ANSWERS) == {"found": 1, "turns": 1, "changed": 0, "asked again": 0, "calls": 0}
    assert row(replay.AS_TEXT) == {"found": 1, "turns": 1, "changed": 1, "asked again": 1, "calls": 1}
    assert row(replay.REFUSED)["turns"] == 1
    assert re.findall(r"^changed .*: (\S+), message (\d+)", printed, re.MULTILINE) == [("transcript-loop.json", "1")]
    assert "tidy" not in printed.lower()
    assert "rakes" not in printed


def test_a_history_starts_at_the_last_compaction_and_parts_no_result_from_its_call(tmp_path):
    step, summary = (
        [said(bash={"command": "ls"}), result("bash")],
        {"role": "compactionSummary", "summary": "Half done."},
    )
    save(tmp_path, long=[TASK, *step, summary, *step, said(stop_reason="aborted"), *step, said(text="Done.")])
    *_, turn = pi_runs.turns(tmp_path)

    assert turn.history()[0]["content"].endswith("Half done.")
    assert [message["role"] for message in turn.history()] == ["user", *["assistant", "tool"] * 2]
    assert [message["role"] for message in turn.history(last=1)] == ["user", "assistant", "tool"]
