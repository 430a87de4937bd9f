import json
from pathlib import Path

from litellm_guards.telemetry.turn_log import TurnLog
from rig.records import record

FIRST_FORMAT = Path(__file__).parents[1] / "cli/monitor/turns_v1.jsonl"
RECORD = record(model='a "name"\nERROR forged', lifted_from=1)


def test_a_line_keeps_every_field_of_the_first_format_and_starts_after_a_torn_one(tmp_path):
    path = tmp_path / "turns.jsonl"
    path.write_text('{"version":1,"ti')
    TurnLog(path).write(RECORD)
    _, line = path.read_text().splitlines()
    assert json.loads(line).keys() >= json.loads(FIRST_FORMAT.read_text().splitlines()[0]).keys()
    assert json.loads(line)["model"] == RECORD.model


def test_a_rotated_log_is_begun_again(tmp_path):
    path = tmp_path / "turns.jsonl"
    turn_log = TurnLog(path)
    turn_log.write(RECORD)
    path.rename(tmp_path / "turns.1")
    turn_log.write(RECORD)
    assert len(path.read_text().splitlines()) == 1
