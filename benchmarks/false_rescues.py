"""How often a rescue or a loop cut would spoil real answers, thoughts and calls. Exits 1 if any would.

It also counts the texts that the model would be asked about, which costs a request and changes nothing.

Each text is read in the worst case: its request declares every tool that the text seems to call, with a schema that
takes anything, and its history quotes nothing.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.false_loops import is_cut
from litellm_guards.rules.outcome import Part
from litellm_guards.rules.stream.events import Finish
from rig.fakes.script import words
from rig.leaks import SHAPES
from rig.play import Played, play, say, think

_DOCUMENTS = (".md", ".py", ".cpp", ".jinja", ".ipynb")
_AGENT_TOOLS = ["bash", "read", "write", "edit", "grep", "glob", "list", "task", "Read", "Write", "Bash"]
_CALLED = re.compile(r'(?:"name": ?"|function=|functions\.|call:|name="|_call>|sep.>|CALLS\])\s*([\w.-]{1,64})')
_SECTION = re.compile(r"^(?=#{1,6} |def |class )", re.MULTILINE)


@dataclass(frozen=True)
class Sample:
    part: Part
    text: str
    """Of a call, its arguments."""
    tool: str = ""


def samples_in(path: Path) -> Iterator[Sample]:
    """A document counts as an answer whole, and so does each of its sections."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix in _DOCUMENTS:
        yield from (Sample(Part.ANSWER, piece) for piece in (text, *_SECTION.split(text)))
        return
    try:
        lines = filter(str.strip, text.split("\n")) if path.suffix == ".jsonl" else [text]
        yield from _replies_in([json.loads(line) for line in lines])
    except ValueError as error:
        raise SystemExit(f"{path} is not JSON: {error}") from None


def _replies_in(data: Any) -> Iterator[Sample]:
    """What the model said, in OpenAI's, ShareGPT's, Alpaca's or LLaMA-Factory's format."""
    match data:
        case {"from": "gpt", "value": str(text)} | {"instruction": _, "output": str(text)}:
            yield Sample(Part.ANSWER, text)
        case {"role": "assistant"}:
            content = data.get("content") or []
            yield from _replies_in([{"from": "gpt", "value": content}] if isinstance(content, str) else content)
            yield from _replies_in(data.get("tool_calls"))
        case {"role": _}:
            pass
        case {"type": "text" | "reasoning" as kind, "value": str(text)}:
            yield Sample(Part.ANSWER if kind == "text" else Part.THOUGHT, text)
        case {"from": "function_call", "value": str(call)} | {"type": "tool_call", "value": str(call)}:
            yield from _replies_in({"function": json.loads(call)})
        case {"function": {"name": str(name), "arguments": arguments}}:
            yield Sample(Part.CALL, arguments if isinstance(arguments, str) else json.dumps(arguments), name)
        case dict():
            yield from _replies_in(list(data.values()))
        case list():
            for each in data:
                yield from _replies_in(each)


def played(answer: str, thought: str, names: list[str]) -> Played:
    """If the model is asked about a call, it says no."""
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    events = *think([thought]), *say(words(answer)), Finish(), *say(["no"]), Finish()
    return play(*events, body={"tools": tools}, rescue=True)


def faults_of(sample: Sample) -> Iterator[str]:
    if is_cut(sample.text, in_thought=sample.part is Part.THOUGHT):
        yield "false loop cut"
    names = sorted({*_AGENT_TOOLS, *_CALLED.findall(sample.text)})
    answer = sample.text if sample.part is not Part.THOUGHT else "."
    as_answer, as_thought = played(answer, "", names), played("", sample.text, names)
    if as_answer.calls or as_thought.calls or ("ask" in as_answer.steps and as_answer.text != answer):
        yield "false rescue"
    if "ask" in as_answer.steps or (sample.part is Part.THOUGHT and "ask" in as_thought.steps):
        yield "question"
    if sample.part is Part.CALL:  # in the shapes that keep a value's type, it must come back as it was
        call = (sample.tool, json.loads(sample.text))
        shapes = (shape for name, shape in SHAPES.items() if name not in ("qwen3.5", "glm", "minimax"))
        found = (played(shape(*call), "", [sample.tool]).calls for shape in shapes)
        if any([(name, json.loads(arguments)) for name, arguments in calls] != [call] for calls in found):
            yield "missed call"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="files or folders of conversations, Markdown or code")
    seen: set[Sample] = set()
    faults = 0
    for source in parser.parse_args().sources:
        counts: Counter[str] = Counter()
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            for sample in (
                samples_in(path) if path.is_file() and path.suffix in (*_DOCUMENTS, ".json", ".jsonl") else ()
            ):
                if sample.text.strip() and sample not in seen:
                    seen.add(sample)
                    counts[f"{sample.part}s"] += 1
                    for fault in faults_of(sample):
                        faults += fault != "question"
                        print(f"{fault} in {path}: {sample.text[:60]!r}")
        if not counts:
            raise SystemExit(f"{source} has no conversation, Markdown or code that an earlier source lacks")
        print(f"{source}:", ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())), flush=True)
    print(f"{faults} faults in {len(seen)} different texts")
    raise SystemExit(faults > 0)


if __name__ == "__main__":
    main()
