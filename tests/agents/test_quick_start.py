"""The README's one command, in a clean home with nothing of ours installed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rig import ROOT, families
from rig.agents import OFFLINE_FILES, ONE_PROMPT_ARGUMENTS, Agents
from rig.fakes.generic import FakeServer
from rig.leftovers import started_in
from rig.ollama import QWEN, Ollama
from rig.scripted import ANSWER_TEXT

UV = Path(sys.executable).with_name("uv")
LINE = re.search(r"```sh\n(.*?) +#", (ROOT / "README.md").read_text())[1]
SESSIONS = {
    "claude-code": ".claude/projects/*/*.jsonl",
    "opencode": ".local/share/opencode/*.db",
    "codex": ".codex/sessions/**/*.jsonl",
    "pi": ".pi/agent/sessions/*/*.jsonl",
}


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "litellm_guards", source / "litellm_guards", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for step in (
        ["init", "-q", "-b", "main"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@test", "commit", "-m."],
    ):
        run("git", *step, cwd=source)
    run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, source)
    return {"git": f"git+{source.as_uri()}", "wheel": str(next(source.glob("dist/*.whl")))}


@pytest.fixture(scope="module")
def uvx(tmp_path_factory):
    """A folder with that command alone. It installs as this machine does, and with our pinned versions."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "SSL_CERT_"))}
    settings |= {"UV_CACHE_DIR": run(UV, "cache", "dir"), "UV_CONSTRAINT": ROOT / "constraints.txt"}
    settings["UV_PYTHON"] = Path(sys.executable).resolve()
    command = ["env", *(f"{name}={value}" for name, value in settings.items()), str(UV.with_name("uvx"))]
    script = tmp_path_factory.mktemp("bin") / "uvx"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    return script.parent


@pytest.fixture(scope="module")
def ollama():
    with Ollama() as ollama:
        ollama.start(window=None)
        for name in ("rum", "other"):
            ollama.create(name, families.model("qwen3.5"), **QWEN)
        yield ollama


def users_settings(elsewhere):
    """Each would send the agent to another server or model."""
    claude = {"model": "opus", "env": {"ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_AUTH_TOKEN": "sk-mine"}}
    opencode = {
        "$schema": "https://opencode.ai/config.json",
        "provider": {"litellm": {"options": {"baseURL": elsewhere}, "models": {"mine": {}}}},
        "agent": {"build": {"model": "litellm/mine"}},
    }
    codex = f'\nmodel_provider = "litellm"\n[model_providers.litellm]\nname = "mine"\nbase_url = "{elsewhere}"\n'
    pi = {"baseUrl": elsewhere, "api": "openai-completions", "apiKey": "sk-mine", "models": [{"id": "mine"}]}
    opencode |= json.loads(OFFLINE_FILES[".config/opencode/opencode.json"])
    return {
        ".claude/settings.json": json.dumps(claude),
        ".config/opencode/opencode.json": json.dumps(opencode),
        ".codex/config.toml": OFFLINE_FILES[".codex/config.toml"] + codex,
        ".pi/agent/models.json": json.dumps({"providers": {"litellm": pi}}),
        ".pi/agent/settings.json": json.dumps({"defaultProvider": "litellm", "defaultModel": "mine"}),
        ".pi/agent/extensions/mine.ts": 'export default () => console.error("my extension ran");',
    }


@pytest.mark.parametrize(
    ("agent", "server", "package"),
    [
        ("claude-code", "ruminator", "git"),
        ("codex", "ollama", "git"),
        ("opencode", "ruminator", "wheel"),
        ("pi", "ollama", "wheel"),
    ],
)
def test_one_command_gets_an_answer_and_leaves_nothing(request, uvx, packages, own, tmp_path, agent, server, package):
    server, elsewhere, agents = request.getfixturevalue(server), own(FakeServer()), Agents(tmp_path, "", "")
    for name, text in (settings := users_settings(elsewhere.url)).items():
        agents.write(name, text)
    options = ["--server", server.url]
    if isinstance(server, Ollama):
        server.unload()
        options += ["--model", "rum"]
    line = LINE.replace("git+URL", shlex.quote(packages[package])).replace("claude-code", agent)

    result = agents.shell(f"{line} {shlex.join([*options, '--', *ONE_PROMPT_ARGUMENTS[agent]])}", "Hello", commands=uvx)

    assert (result.status, result.out.strip()) == (0, ANSWER_TEXT), result.err
    assert "; saved 1 (" in result.err
    assert (started_in(tmp_path), elsewhere.received) == ([], [])
    assert {name: (tmp_path / name).read_text() for name in settings} == settings
    assert list(tmp_path.glob(SESSIONS[agent]))
    assert ("my extension ran" in result.err) == (agent == "pi")
    if isinstance(server, Ollama):
        assert server.loaded() == {"rum:latest": {"pi": 32768, "claude-code": 65536}.get(agent, 49152)}
