"""Each real agent makes a call, edits a file and answers, on each kind of real server."""

import json
import shlex

import pytest

from rig import editor
from rig.agents import FAST_PROMPTS, ONE_PROMPT_ARGUMENTS, Agents
from rig.fakes.cloud import Cloud
from rig.llama import LlamaServer
from rig.ollama import QWEN, Ollama
from rig.scripted import ANSWER_TEXT
from rig.terminal import Terminal

CODER = {"renderer": "qwen3-coder", "parser": "qwen3-coder"}
WINDOW = 49152
PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-draft\n+final\n*** End Patch"
EDITS = {
    "claude-code": ("Bash", {"command": "echo final > notes.txt"}),
    "opencode": ("edit", {"filePath": "notes.txt", "oldString": "draft", "newString": "final"}),
    "codex": ("apply_patch", {"content": PATCH}),
    "pi": ("edit", {"path": "notes.txt", "edits": json.dumps([{"oldText": "draft", "newText": "final"}])}),
}
MAY_EDIT = {"claude-code": ["--permission-mode", "acceptEdits"], "codex": ["--sandbox", "workspace-write"]}


@pytest.fixture(scope="module")
def _ollama():
    with Ollama() as ollama:
        yield ollama.start(WINDOW)


@pytest.fixture
def ollama(_ollama):
    yield _ollama
    _ollama.unload()


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.txt").write_text("draft\n")
    return tmp_path / "work/notes.txt"


def assert_edited_and_answered(run, notes):
    assert (run.status, notes.read_text()) == (0, "final\n"), run
    assert run.out.strip().endswith(ANSWER_TEXT)


def test_on_llama_server(agents, agent, serve, own, notes, tmp_path):
    server = own(LlamaServer()).start(editor.model(tmp_path, *EDITS[agent], thinks=True), WINDOW, *FAST_PROMPTS)
    assert_edited_and_answered(agents.connected(agent, serve(server), *MAY_EDIT.get(agent, ())), notes)


def test_on_an_ollama_model_that_thinks(agents, agent, serve, ollama, notes, tmp_path):
    ollama.create("thinker", editor.model(tmp_path, *EDITS[agent], thinks=True), **QWEN)
    model = serve(ollama, params={"model": "ollama_chat/thinker", "api_base": ollama.url})
    assert_edited_and_answered(agents.connected(agent, model, *MAY_EDIT.get(agent, ())), notes)


def test_under_run_on_an_ollama_model_that_does_not_think(agent, ollama, notes, tmp_path):
    ollama.create("coder", editor.model(tmp_path, *EDITS[agent], thinks=False), **CODER)
    arguments = [*ONE_PROMPT_ARGUMENTS[agent], *MAY_EDIT.get(agent, ())]
    command = ["litellm-guards", "run", agent, "--server", ollama.url, "--model", "coder", "--", *arguments]
    assert_edited_and_answered(Agents(tmp_path, "", "").shell(shlex.join(command), "Hello"), notes)


def test_in_a_terminal_claude_code_asks_the_user_to_approve_its_first_command(ollama, own, notes, tmp_path):
    """Left to itself it starts in auto mode, where that command opens a dialog that says to use a Claude model."""
    ollama.create("coder", editor.model(tmp_path, *EDITS["claude-code"], thinks=False), **CODER)
    agents = Agents(tmp_path, "", "")
    trusted = {str(notes.parent): {"hasTrustDialogAccepted": True}}
    agents.write(".claude.json", json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))
    cloud = own(Cloud())
    environment = agents.environment() | {"HTTPS_PROXY": cloud.url}
    command = ["litellm-guards", "run", "claude-code", "--server", ollama.url, "--model", "coder", "--", "Hello"]
    terminal = own(Terminal(command, notes.parent, environment))

    terminal.wait_for("Do you want to proceed?")
    assert notes.read_text() == "draft\n"
    assert not terminal.has_shown("auto mode on")

    terminal.wait_for(ANSWER_TEXT, pressing="\r")
    assert notes.read_text() == "final\n"

    terminal.type("/exit")
    terminal.wait_for("resume with", pressing="\r")
    terminal.wait_for(f"run claude-code --server {ollama.url} --model coder:latest -- --continue")
    assert (terminal.process.wait(60), cloud.received) == (0, [])
