"""Each real agent, set up by hand and so with its own time-outs, on a server that makes it wait."""

import json
import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from rig.agents import Agents
from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, Pause, Step, call, paced, say
from rig.proxy import MASTER_KEY, Proxy, deployment

AGENTS = ("claude-code", "opencode", "codex", "pi")
WAITS = ("first token", "call")
ANSWER = "It was worth the wait."
_SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd"}


@dataclass(frozen=True)
class Outcome:
    agent: str
    wait: str
    has_answered: bool
    slow_requests: int
    """More than one means that the agent, or LiteLLM, gave up and sent it again."""
    seconds: float


def outlast(proxy: Proxy, folder: Path, seconds: float, idle_ms: int | None = None) -> list[Outcome]:
    """All at the same time. `idle_ms` shortens the agents' idle time-outs, where they allow that."""

    def run(agent: str, wait: str, server: FakeLlama, model: str) -> Outcome:
        home = folder / model
        home.mkdir()
        began = time.monotonic()
        script = _command(agent, proxy.url, model, idle_ms)
        try:
            done = Agents(home, proxy.api_base, MASTER_KEY).shell(script, "Hello", seconds=seconds + 240)
            has_answered = done.status == 0 and ANSWER in done.out
        except subprocess.TimeoutExpired:
            has_answered = False
        return Outcome(agent, wait, has_answered, sum(map(_is_first_turn, server.chats)), time.monotonic() - began)

    with ExitStack() as stack, ThreadPoolExecutor(len(AGENTS) * len(WAITS)) as threads:
        runs = []
        for number, (agent, wait) in enumerate(product(AGENTS, WAITS)):
            server = stack.enter_context(FakeLlama(lambda body, wait=wait: _script(body, wait, seconds), window=131072))
            model = proxy.add(deployment(f"slow-{number}", server.api_base))
            stack.callback(proxy.remove, model)
            runs.append(threads.submit(run, agent, wait, server, model))
        return [one.result() for one in runs]


def _is_first_turn(body: dict[str, Any]) -> bool:
    return bool(body.get("tools")) and all(message["role"] != "tool" for message in body["messages"])


def _script(body: dict[str, Any], wait: str, seconds: float) -> Iterator[Step]:
    if _is_first_turn(body) and wait == "call":
        declared = (tool["function"]["name"] for tool in body["tools"])
        name = next(name for name in declared if name in _SHELLS)
        steps = call(name, json.dumps({_SHELLS[name]: f"echo {' '.join(map(str, range(100)))}"}))
        yield from [*paced(steps, seconds / len(steps)), Finish("tool_calls")]
        return
    if _is_first_turn(body):
        yield Pause(seconds)
    yield from [*say(ANSWER), Finish()]


def _command(agent: str, root: str, model: str, idle_ms: int | None) -> str:
    def shortened(*names: str) -> dict[str, int]:
        return dict.fromkeys(names, idle_ms) if idle_ms else {}

    def quoted(value: object) -> str:
        return shlex.quote(json.dumps(value))

    if agent == "claude-code":
        variables = {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_AUTH_TOKEN": MASTER_KEY, "ANTHROPIC_MODEL": model}
        assignments = [f"{name}={value}" for name, value in (variables | shortened("API_TIMEOUT_MS")).items()]
        return " ".join([*assignments, "claude --print"])
    if agent == "opencode":
        options = {"baseURL": f"{root}/v1", "apiKey": MASTER_KEY} | shortened("headerTimeout", "chunkTimeout")
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {model: {}}}
        config = {"model": f"litellm/{model}", "provider": {"litellm": provider}}
        return f"OPENCODE_CONFIG_CONTENT={quoted(config)} opencode run --title test"
    if agent == "codex":
        fields = {"name": "LiteLLM", "base_url": f"{root}/v1", "env_key": "LITELLM_MASTER_KEY"}
        settings = (fields | shortened("stream_idle_timeout_ms")).items()
        flags = " ".join(f"-c model_providers.litellm.{name}={quoted(value)}" for name, value in settings)
        return f"codex {flags} -c model_provider=litellm -c web_search=disabled -m {model} exec --skip-git-repo-check -"
    entry = {"baseUrl": f"{root}/v1", "api": "openai-completions", "apiKey": MASTER_KEY, "models": [{"id": model}]}
    files = {"models.json": {"providers": {"litellm": entry}}, "settings.json": shortened("httpIdleTimeoutMs")}
    writes = (f"echo {quoted(content)} > ~/.pi/agent/{name}" for name, content in files.items())
    return "\n".join(["mkdir -p ~/.pi/agent", *writes, f"pi --provider litellm --model {model} --print"])
