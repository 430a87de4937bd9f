"""Reads the runs of the pi agent that the repository fred-chen/pi-bench recorded. It uses none of the guard's code."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jsonschema import Draft202012Validator

from rig.turns import Json

Call = list[str]
"""A tool's name, and its arguments as JSON."""

SYSTEM = "You are a coding agent. Use the tools to read files, run commands and change code."


def _object(required: Json, optional: Json | None = None, closed: bool = False) -> Json:
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    return schema | ({"additionalProperties": False} if closed else {})


class Tools:
    """pi's four tools. Only `edit` has differed between its releases."""

    def __init__(self, edit: Json) -> None:
        tools = {
            "bash": ("Run a shell command, and return its output.", _object({"command": _TEXT}, {"timeout": _NUMBER})),
            "read": ("Read a file, or some lines of it.", _object(_PATH, {"offset": _NUMBER, "limit": _NUMBER})),
            "edit": ("Change a file by replacing exact text.", edit),
            "write": ("Create a file, or overwrite it.", _object(_PATH | {"content": _TEXT})),
        }
        self.functions = [
            {"name": name, "description": description, "parameters": schema}
            for name, (description, schema) in tools.items()
        ]
        self._validators = {name: Draft202012Validator(schema) for name, (_, schema) in tools.items()}

    def allow(self, call: Call) -> bool:
        name, arguments = call
        return name in self._validators and self._validators[name].is_valid(parsed(arguments))


_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_PATH, _REPLACEMENT = {"path": _TEXT}, {"oldText": _TEXT, "newText": _TEXT}
_EDITS = {"edits": {"type": "array", "items": _object(_REPLACEMENT, closed=True)}}
TOOLS, OLDER_TOOLS = Tools(_object(_PATH | _EDITS, closed=True)), Tools(_object(_PATH | _REPLACEMENT))

# DeepSeek's DSML, and GLM's tags. One recorded DSML call closes its parameter without the family's marker.
_DSML_CALL = re.compile(r'<｜DSML｜invoke name="(\w+)">(.*?)</｜DSML｜invoke>', re.DOTALL)
_DSML_VALUE = re.compile(r'<｜DSML｜parameter name="(\w+)"[^>]*>(.*?)</(?:｜DSML｜)?parameter>', re.DOTALL)
_GLM_CALL = re.compile(r"<tool_call>(\w+)(.*?)</tool_call>", re.DOTALL)
_GLM_VALUE = re.compile(r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)


def parsed(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _call(name: str, arguments: object) -> Call:
    # With no blanks, so that a call which was parsed and written anew on its way is likely to differ.
    return [name, json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))]


def calls_in_text(text: str) -> list[Call]:
    calls = []
    for call, value in ((_DSML_CALL, _DSML_VALUE), (_GLM_CALL, _GLM_VALUE)):
        for name, body in call.findall(text):
            pairs = value.findall(body)
            calls.append(_call(name, {k: parsed(v) if k in ("timeout", "offset", "limit") else v for k, v in pairs}))
    return calls


@dataclass(frozen=True)
class Output:
    """What a model wrote in one turn."""

    thought: str
    text: str
    calls: list[Call]

    @property
    def finish(self) -> str:
        return "tool_calls" if self.calls else "stop"


@dataclass(frozen=True)
class RecordedTurn:
    file: str
    run: list[Json]
    index: int
    tools: Tools

    @property
    def output(self) -> Output:
        return _output(self.run[self.index])

    @property
    def stop_reason(self) -> str:
        return self.run[self.index]["stopReason"]

    @property
    def refused_by_pi(self) -> bool:
        """pi mends some calls before it checks them, so it runs a few that break their schema."""
        ids = {part["id"] for part in _parts(self.run[self.index], "toolCall")}
        results = self.run[self.index + 1 : self.index + 1 + len(ids)]
        return any(each.get("toolCallId") in ids and _text(each).startswith("Validation failed") for each in results)

    def later_outputs(self) -> Iterator[Output]:
        return (_output(message) for message in self.run[self.index + 1 :] if _is_reply(message))

    def history(self, last: int = 0) -> list[Json]:
        """As chat messages, from the last compaction. With `last`, the task and about that many messages."""
        before = self.run[: self.index]
        start = max((at for at, message in enumerate(before) if message["role"] == "compactionSummary"), default=0)
        task, *rest = (message for message in before[start:] if message["role"] != "assistant" or _is_reply(message))
        cut = max(len(rest) - last, 0) if last else 0
        while cut and rest[cut]["role"] == "toolResult":  # a result needs its call
            cut -= 1
        return [_chat_message(message) for message in (task, *rest[cut:])]


def _parts(message: Json, kind: str) -> list[Json]:
    return [part for part in message["content"] if part["type"] == kind]


def _text(message: Json, kind: str = "text") -> str:
    return "".join(part[kind] for part in _parts(message, kind))


def _output(message: Json) -> Output:
    calls = [_call(part["name"], part["arguments"]) for part in _parts(message, "toolCall")]
    return Output(_text(message, "thinking"), _text(message), calls)


def _is_reply(message: Json) -> bool:
    """A turn that failed, or has only a thought, is no part of a later request."""
    if message["role"] != "assistant" or message["stopReason"] in ("aborted", "error"):
        return False
    return bool(_parts(message, "toolCall") or _text(message).strip())


def _chat_message(message: Json) -> Json:
    match message["role"]:
        case "compactionSummary":
            return {"role": "user", "content": f"A summary of the conversation so far:\n\n{message['summary']}"}
        case "user":
            return {"role": "user", "content": _text(message)}
        case "toolResult":
            return {"role": "tool", "tool_call_id": message["toolCallId"], "content": _text(message)}
    output = _output(message)
    calls = [
        {"id": part["id"], "type": "function", "function": {"name": name, "arguments": arguments}}
        for part, (name, arguments) in zip(_parts(message, "toolCall"), output.calls, strict=True)
    ]
    fields = {"content": output.text, "reasoning_content": output.thought, "tool_calls": calls}
    return {"role": "assistant", "content": None} | {name: value for name, value in fields.items() if value}


def turns(folder: Path) -> Iterator[RecordedTurn]:
    for path in sorted(folder.rglob("transcript*.json")):
        file = path.relative_to(folder)
        if any(part.startswith("openrouter") for part in file.parts):  # hosted models, which the guard leaves alone
            continue
        run = json.loads(path.read_bytes())
        indexes = [index for index, message in enumerate(run) if message["role"] == "assistant"]
        calls = (part for index in indexes for part in _parts(run[index], "toolCall"))
        keys = {key for call in calls if call["name"] == "edit" for key in call["arguments"]}
        tools = OLDER_TOOLS if "oldText" in keys and "edits" not in keys else TOOLS  # a run doesn't record its tools
        yield from (RecordedTurn(str(file), run, index, tools) for index in indexes)
