"""Jobs that fill a real agent's context window. Each is the script of a model that reads files with the shell tool."""

import json
from pathlib import Path

from rig.fakes.generic import Json
from rig.fakes.script import Finish, Step, call, muse, say, think

LAST_WORDS = "All parts are read."
_SHELL_TOOLS = {"Bash": "command", "bash": "command", "exec_command": "cmd"}
_SUMMARY_TOKENS = 300
_MOST_STEPS = 150


def read_part(body: Json, part: int, index: int = 0) -> list[Step]:
    """A call of this agent's shell tool."""
    names = {tool["function"]["name"] for tool in body["tools"]}
    name = next(name for name in _SHELL_TOOLS if name in names)
    steps = call(name, json.dumps({_SHELL_TOOLS[name]: f"cat part-{part}.txt"}), index)
    steps[0]["tool_calls"][0]["id"] = f"call_{part}"  # an agent pairs calls and results by their ids
    return steps


def _write_part(folder: Path, part: int, characters: int) -> None:
    rows = "".join(f"row {row:04} of part {part:02} is the same as the rest\n" for row in range(characters // 40))
    (folder / f"part-{part}.txt").write_text(rows[:characters])


def asks_for_summary(body: Json) -> bool:
    """Claude Code keeps its tools for that, and the guard puts Codex's back."""
    if not body.get("tools") or body.get("tool_choice") == "none":
        return True
    return "<summary> block" in json.dumps(body["messages"][-1])


def _summary() -> list[Step]:
    return [*say("<summary>"), *muse(_SUMMARY_TOKENS, "content"), *say("</summary>"), Finish()]


class LargeStep:
    """The model reads two small files one after the other, then six large ones at once, and then another small one."""

    STEPS = ([400], [400], [27_000] * 6, [400])
    """The characters of each file."""

    def __init__(self, folder: Path) -> None:
        self.turns: list[Json] = []
        """The requests, but for those that ask for a summary."""
        self._folder = folder

    def __call__(self, body: Json) -> list[Step]:
        if asks_for_summary(body):
            return _summary()
        step = len(self.turns)
        self.turns.append(body)
        if step >= len(self.STEPS):
            return [*say(LAST_WORDS), Finish()]

        calls: list[Step] = []
        for index, characters in enumerate(self.STEPS[step]):
            part = 10 * step + index
            _write_part(self._folder, part, characters)
            calls += read_part(body, part, index)
        return [*calls, Finish("tool_calls")]


class SmallSteps:
    """The model reads one file in each turn, until its agent has compacted three times."""

    COMPACTIONS = 3
    CHARACTERS = 8000

    def __init__(self, folder: Path) -> None:
        self.steps = 0
        self.compactions = 0
        self._folder = folder
        self._is_compacting = False  # pi may ask for two summaries in a row

    def __call__(self, body: Json) -> list[Step]:
        if asks_for_summary(body):
            self._is_compacting = self.steps > 0
            return _summary()
        if self._is_compacting:
            self._is_compacting = False
            self.compactions += 1

        if self.compactions == self.COMPACTIONS:
            return [*say(LAST_WORDS), Finish()]
        if self.steps == _MOST_STEPS:
            return [*say("I lost my way."), Finish()]
        self.steps += 1
        _write_part(self._folder, self.steps, self.CHARACTERS)
        return [*think(f"Part {self.steps} is the next one."), *read_part(body, self.steps), Finish("tool_calls")]
