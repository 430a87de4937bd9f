"""The life of `run`'s proxy. The agent is a stand-in that waits, as no real one can be signalled on cue."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from litellm_guards.cli.running_proxy import DEFAULT_URL, located
from litellm_guards.cli.runs import live_runs
from rig import ROOT, turns
from rig.fakes.generic import FakeServer
from rig.leftovers import started_in
from rig.process import wait_for
from rig.scripted import ANSWER_TEXT
from rig.terminal import ON_A_TERMINAL

COMMAND = Path(sys.executable).with_name("litellm-guards")
AGENT = f"""#!{sys.executable}
import json, signal, sys
signal.signal(signal.SIGINT, lambda *_: open("interrupts", "a").write("x"))
json.dump(sys.argv[-2:], open("started", "w"))
sys.exit(int(input()))
"""


@pytest.fixture
def start(tmp_path, monkeypatch, ruminator):
    (tmp_path / "pi").write_text(AGENT)
    (tmp_path / "pi").chmod(0o755)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    processes = []

    def start(*before, options=(), stdin=subprocess.PIPE, **env):
        env = {"PATH": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state"), "PYTHONPATH": str(ROOT)} | env
        argv = [*before, COMMAND, "run", "pi", "--server", ruminator.url, *options, "--", "--model", "a b"]
        process = subprocess.Popen(argv, cwd=tmp_path, env=env, stdin=stdin, start_new_session=not before)
        processes.append(process)
        wait_for(lambda: (tmp_path / "started").exists() or process.poll() is not None, 240)
        assert process.poll() is None
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def assert_nothing_is_left(home):
    wait_for(lambda: not started_in(home))
    assert (list(home.glob("state/*/*/live")), located(None, "")) == ([], (DEFAULT_URL, ""))


def test_it_is_private_outlasts_a_ctrl_c_and_ends_with_the_agents_exit_code(start, own, tmp_path):
    stray = own(FakeServer())
    (tmp_path / ".env").write_text("GUARDS_MODE=off\n")
    (tmp_path / "litellm.py").write_text("raise SystemExit")
    keyboard, terminal = pty.openpty()
    project = {"DATABASE_URL": stray.url.replace("http", "postgresql"), "LITELLM_MASTER_KEY": "sk-project"}
    network = {"HTTP_PROXY": stray.url, "HTTPS_PROXY": stray.url}
    run = start(*ON_A_TERMINAL, stdin=terminal, GUARDS_MAX_THINKING_TOKENS="30", **project, **network)
    os.close(terminal)

    os.write(keyboard, b"\x03")
    wait_for((tmp_path / "interrupts").exists)
    wait_for(live_runs, 240)
    url, key = located(None, "")
    with httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, trust_env=False) as http:
        reply = turns.ask(http, "ruminator")
        assert (reply.text, reply.report["limit"]) == (ANSWER_TEXT, 30)
        for api in ("chat", "messages", "responses"):
            assert turns.ask(http, "pinned-elsewhere", api=api).text == ANSWER_TEXT
        assert not http.get("/v1/models", headers={"authorization": "Bearer sk-project"}).is_success
    listening = [one for child in psutil.Process(run.pid).children() for one in child.net_connections()]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}
    assert "40192" in subprocess.check_output([COMMAND, "window"], text=True, env=os.environ | network)
    [folder] = tmp_path.glob("state/*/*")
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "live/proxy.json")] == [0, 0]

    os.write(keyboard, b"7\n")
    assert run.wait(60) == 7
    with open(keyboard, "rb", buffering=0) as screen:
        shown = b""
        while b"proxy.log" not in shown:
            shown += screen.read(65536)
    assert b"4 turns; saved 4 (" in shown
    assert json.loads((tmp_path / "started").read_text()) == ["--model", "a b"]
    assert ((tmp_path / "interrupts").read_text(), stray.received) == ("x", [])
    assert_nothing_is_left(tmp_path)
    assert [path for path in folder.iterdir() if key in path.read_text()] == []


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_agent_and_the_proxy(start, tmp_path, sent, status):
    run = start()
    assert len(started_in(tmp_path)) == 3
    run.send_signal(sent)
    assert run.wait(60) == status
    assert_nothing_is_left(tmp_path)


def test_the_agent_starts_before_the_proxy_and_is_ended_with_the_cause_if_that_fails(start, tmp_path, capfd):
    os.mkfifo(tmp_path / "cue")
    (tmp_path / "litellm.py").write_text(f"open('{tmp_path}/cue').read()\nraise ImportError('a broken install')")
    run = start(PYTHONPATH=f"{tmp_path}:{ROOT}")
    (tmp_path / "cue").write_text("")
    assert run.wait(60) == 1
    assert "did not start (ImportError: a broken install); its log is" in capfd.readouterr().err
    assert_nothing_is_left(tmp_path)


def test_an_agent_that_needs_no_proxy_does_not_wait_for_one(start, tmp_path):
    (tmp_path / "litellm.py").write_text("import signal; signal.pause()")
    run = start(PYTHONPATH=f"{tmp_path}:{ROOT}")
    run.communicate(b"3\n", timeout=60)
    assert run.returncode == 3
    assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize(("exported", "is_needed"), [("", True), ("sk-server", False)])
def test_the_command_that_resumes_holds_no_key_and_says_when_it_needs_one(start, tmp_path, capfd, exported, is_needed):
    (tmp_path / "litellm.py").write_text("import signal; signal.pause()")
    run = start(options=["--key", "sk-server"], LLAMA_API_KEY=exported, PYTHONPATH=f"{tmp_path}:{ROOT}")
    run.communicate(b"0\n", timeout=60)
    shown = capfd.readouterr().err
    assert "sk-server" not in shown
    assert ("LLAMA_API_KEY" in shown) is is_needed
