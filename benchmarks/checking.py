"""What checking one valid call adds to a turn, with tools as many and as long as Claude Code's."""

import json
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.figure import Figure
from benchmarks.pair import Pair
from litellm_guards.rules import Json
from litellm_guards.rules.stream.events import Finish
from rig.play import call, play

ROUNDS = 500
_ADVICE = "Use this where it fits the task, and read what it returns before you go on to the next step. "
_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 0}
_OTHERS = (
    "Agent AskUser Bash CronCreate CronDelete CronList EnterPlan EnterWorktree ExitPlan ExitWorktree Glob Grep "
    "NotebookEdit Read Skill TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate WebFetch WebSearch Write"
)
ARGUMENTS = json.dumps(
    {"file_path": "/project/app.py", "old_string": "    return a - b\n" * 10, "new_string": "    return a + b\n" * 10}
)


def _object(required: int, **properties: Json) -> Json:
    described = {name: schema | {"description": _ADVICE * 2} for name, schema in properties.items()}
    names = list(properties)[:required]
    return {"type": "object", "properties": described, "required": names, "additionalProperties": False}


def _tool(name: str, parameters: Json) -> Json:
    parameters = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | parameters
    return {"type": "function", "function": {"name": name, "description": _ADVICE * 20, "parameters": parameters}}


def _tools() -> list[Json]:
    state = _TEXT | {"enum": ["waiting", "begun", "done"]}
    items = {"type": "array", "minItems": 1, "items": _object(2, title=_TEXT | {"minLength": 1}, state=state)}
    others = _object(1, target=_TEXT, items=items, limit=_COUNT, in_background=_FLAG)
    edit = _object(3, file_path=_TEXT, old_string=_TEXT, new_string=_TEXT, replace_all=_FLAG)
    return [*(_tool(name, others | {"title": name}) for name in _OTHERS.split()), _tool("Edit", edit)]


def check(_: Pair | None = None) -> Iterator[Figure]:
    """The baseline is the whole of the same turn with `rescue` off, so that nothing is checked."""
    request = json.dumps({"tools": _tools()})
    events = [call("Edit", ARGUMENTS, id="call_0"), Finish("tool_calls")]

    def milliseconds(rescue: bool) -> float:
        body = json.loads(request)  # new objects for each turn, as in a proxy
        began = time.perf_counter()
        played = play(*events, body=body, rescue=rescue)
        spent = time.perf_counter() - began
        assert (played.calls, played.report) == ([("Edit", ARGUMENTS)], None)
        return 1000 * spent

    rounds = [(milliseconds(rescue=True), milliseconds(rescue=False)) for _ in range(ROUNDS)]
    checked, unchecked = map(median, zip(*rounds, strict=True))
    yield Figure("a valid call among 25 tools: ms that checking adds", checked - unchecked, unchecked, most=1)
