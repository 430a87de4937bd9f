"""A model with a long job: it reads one file after another until its agent has compacted, and then finishes.

A scripted GGUF can't play this, as it sees only its last token.
"""

import json
from pathlib import Path

from rig.fakes.engines import FakeLlama
from rig.fakes.generic import Json
from rig.fakes.jobs import asks_for_summary, read_part
from rig.fakes.script import Finish, Step, muse, say

SUMMARY_END = "Here the notes end."
LAST_WORDS = "All files are read."
SUMMARY_TOKENS = 3000
_STEP_TOKENS = 1200
_MOST_STEPS = 30


class LongRun(FakeLlama):
    def __init__(self, folder: Path, window: int) -> None:
        self.summaries: list[Json] = []
        """The requests that asked for one."""
        self._folder = folder
        self._steps = 0
        self._steps_since_summary = 0
        super().__init__(self._reply, window=window)

    def count(self, body: Json) -> int:
        """Four characters a token, as the agents reckon what no reply has counted for them yet."""
        return len(json.dumps([body["messages"], body.get("tools")])) // 4

    def _reply(self, body: Json) -> list[Step]:
        if asks_for_summary(body):
            self.summaries.append(body)
            return [*say("<summary>"), *muse(SUMMARY_TOKENS, "content"), *say(f" {SUMMARY_END}</summary>"), Finish()]
        if SUMMARY_END in json.dumps(body["messages"]):
            self._steps_since_summary += 1
        if self._steps_since_summary > 1:
            return [*say(LAST_WORDS), Finish()]
        if self._steps == _MOST_STEPS:
            return [*say("I lost my way."), Finish()]
        return [*muse(_STEP_TOKENS, "content"), *self._read_a_file(body), Finish("tool_calls")]

    def _read_a_file(self, body: Json) -> list[Step]:
        self._steps += 1
        path = self._folder / f"part-{self._steps}.txt"
        path.write_text("".join(f"row {row:04} of part {self._steps:02}\n" for row in range(_STEP_TOKENS // 5)))
        return read_part(body, self._steps)
