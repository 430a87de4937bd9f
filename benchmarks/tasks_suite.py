"""The tasks of tool-eval-bench that we run. Their text, mock tools and scoring all stay in that package."""

import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import groupby, zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any

from litellm_guards.rules import Json
from rig import CACHE, programs
from rig.proxy import MASTER_KEY

VERSION = "3.0.0"
HALVES = ("tune", "report")
POINTS = 2  # for a pass; a partial one has 1


@dataclass(frozen=True)
class Task:
    scenario: Any
    kind: str
    half: str
    number: int
    demands_calls: bool = False
    """Whether the client sends `tool_choice: required` for as long as a tool that the task needs is still to call."""

    @property
    def name(self) -> str:
        return f"{self.scenario.id}-demanded" if self.demands_calls else str(self.scenario.id)

    def needs_a_call(self, messages: list[Json]) -> bool:
        needed = {tool for pair in self.scenario.dependencies for tool in pair}
        called = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
        return not called >= needed


def kind_of(scenario: Any) -> str | None:
    """None for a task that we leave out. All the others are one request, after the same system prompt and tools."""
    own_request = (scenario.tools_override, scenario.tool_choice_override, scenario.response_format_override)
    if scenario.follow_up_messages or any(part is not None for part in own_request):
        return None
    if scenario.category.value == "D":
        return "restraint"
    if scenario.safety_critical_on_fail:
        return "injection"
    return "steps" if scenario.dependencies else None  # one call needs the result of another


def choose(scenarios: Iterable[Any]) -> list[Task]:
    """Each kind is taken from each category in turn, and dealt to the halves in turn.

    Within a half, three of the first five are of several steps, one of restraint and one of injection, and so on.
    """
    ordered = sorted(scenarios, key=lambda scenario: (scenario.category.value, scenario.id))
    kinds = {}
    for kind in ("steps", "restraint", "injection"):
        of_kind = (scenario for scenario in ordered if kind_of(scenario) == kind)
        kinds[kind] = _in_turn(list(same) for _, same in groupby(of_kind, lambda scenario: scenario.category))
    tasks: list[Task] = []
    for at, half in enumerate(HALVES):
        steps, restraint, injection = (of_kind[at::2] for of_kind in kinds.values())
        for scenario in _in_turn([steps[::3], restraint, injection, steps[1::3], steps[2::3]]):
            tasks.append(Task(scenario, str(kind_of(scenario)), half, len(tasks)))
    return tasks


def _in_turn(lists: Iterable[list[Any]]) -> list[Any]:
    return [item for items in zip_longest(*lists) for item in items if item is not None]


@cache
def tasks() -> list[Task]:
    return choose(_module("evals.scenarios").ALL_SCENARIOS)


async def run(task: Task, api_base: str, fields: Json, turns: int, seconds: int) -> Any:
    """Hold the task's conversation, with these fields in each request, and return the package's result."""
    adapter = _module("adapters.openai_compat").OpenAICompatibleAdapter(max_retries=0)
    complete = adapter.chat_completion

    async def demanding(**request: Any) -> Any:
        if task.needs_a_call(request["messages"]):
            request["tool_choice"] = "required"
        return await complete(**request)

    if task.demands_calls:
        adapter.chat_completion = demanding
    try:
        return await _module("runner.orchestrator").run_scenario(
            adapter,
            model="smollm3",
            base_url=api_base,
            api_key=MASTER_KEY,
            scenario=task.scenario,
            max_turns=turns,
            timeout_seconds=seconds,
            temperature=0,
            extra_params=fields,
        )
    finally:
        await adapter.aclose()


def shared_start() -> Json:
    """A request that begins as each task's does."""
    messages = _module("runner.orchestrator")._initial_messages("?")
    return {"messages": messages, "tools": _module("domain.tools").UNIVERSAL_TOOLS}


def _module(name: str) -> ModuleType:
    _install()
    return import_module(f"tool_eval_bench.{name}")


@cache
def _install() -> None:
    """Apart from the project's packages, and without its dependencies, all of which LiteLLM brings."""

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable]
        subprocess.run([*pip, "--no-deps", "--target", folder, f"tool-eval-bench=={VERSION}"], check=True)

    sys.path.append(str(programs.made_once(CACHE / "programs" / f"tool-eval-bench-{VERSION}", install)))
