import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest
from aiohttp import web

from litellm_guards.cli import runs
from litellm_guards.cli.monitor.top_screen import Screen
from litellm_guards.cli.running_proxy import RunningProxy, WindowRow
from litellm_guards.rules.outcome import Phase
from litellm_guards.telemetry.record import CacheMiss
from rig.fakes.engines import FakeLlama, replying
from rig.process import free_port, wait_for
from rig.proxy import MASTER_KEY, environment
from rig.records import cut, record

MODEL = {"model": "qwen", "deployment": "d", "server": "llama_cpp", "window": 65536, "source": "live"}
MODEL |= {"healed_from": None, "error": None, "down": False}
RUNNING = record(window=65536, limit=32000, deployment="d", finish_reason=None, phase=Phase.THINKING)
RUNNING = replace(RUNNING, prompt_tokens=41200, cached_tokens=40000, thinking_tokens=1201, output_tokens=1201)
RUNNING = replace(RUNNING, seconds=75, first_token_seconds=15, call_id="0a1b2c3d-4e5f", key_alias="ci")


def turn(**fields):
    return replace(RUNNING, **{"request_id": str(uuid4())} | fields)


def drawn(turns, width=80, height=24, models=(MODEL,)):
    lines = Screen("http://127.0.0.1:4000", turns, [WindowRow(**model) for model in models]).lines(width, height)
    assert len(lines) == height
    assert max(line.cell_len for line in lines) <= width
    return [" ".join(line.plain.split()) for line in lines]


def test_80_columns_hold_every_figure():
    report = cut("thinking_budget", "answered", limit=8000)
    lines = drawn([turn(phase=Phase.ENDED, **report, cache_miss=CacheMiss.SYSTEM), turn(phase=Phase.ANSWERING)])
    assert lines[:9] == [
        "litellm-guards http://127.0.0.1:4000 1 answering",
        "",
        "MODEL SERVER STATE WINDOW RUNNING",
        "qwen llama_cpp up 65,536 1",
        "",
        "ID KEY MODEL PHASE TIME PROMPT CACHE THINKING OUTPUT TOK/S",
        "0a1b2c ci qwen answering 1m15 41k 97% 1.2k/8k 1.2k/32k 20",
        "0a1b2c ci qwen saved 1m15 41k 97% 1.2k/8k 1.2k/32k 20",
        "└ thinking_budget; cache miss: system",
    ]


@pytest.mark.parametrize("size", [(80, 24), (200, 50), (50, 12), (20, 5), (1, 1)], ids=str)
def test_it_fits_any_terminal_and_users_text_stays_text(size):
    name = "[red]\x1b[2J\n模型:smile:" * 20
    turns = [turn(model=name, call_id=name, key_alias=name) for _ in range(100)]
    lines = drawn(turns, *size, models=[MODEL | {"model": name, "error": name}] * 30)
    assert all(line.isprintable() for line in lines)
    if size[1] >= 12:
        shown = [line for line in lines[1:] if " thinking " in line]
        assert f"… and {100 - len(shown)} more running" in lines
        assert all(line.startswith("[red]") for line in shown)


def test_it_prints_once_with_no_terminal_and_says_that_a_server_is_down(command, proxy, serve, thinker, own):
    stopped = own(FakeLlama())
    up = serve(thinker)
    down = serve(stopped, window_max_age_seconds=0)
    call_id = proxy.ask(up).headers["x-litellm-call-id"]
    proxy.ask(down)
    stopped.__exit__()
    shown = " ".join(command("top", "--url", proxy.api_base).stdout.split())
    for words in (f"{up} llama_cpp up 40,192 0", f"{down} llama_cpp down 32,768 0", f"{call_id[:8]} {up} done"):
        assert words in shown
    data = command("top", "--url", proxy.url, "--json", http_proxy=stopped.url, no_proxy="").data
    assert [turn["phase"] for turn in data["turns"] if turn["call_id"] == call_id] == ["ended"]
    assert [model["down"] for model in data["models"] if model["model"] in (up, down)] == [False, True]


def test_it_follows_a_real_proxy(proxy, serve, thinker):
    call_id = proxy.ask(serve(thinker)).headers["x-litellm-call-id"]
    listings = list(RunningProxy(proxy.url, MASTER_KEY).follow(most_ended=1, seconds=2))
    assert [[turn.call_id for turn in turns if not turn.is_running] for turns in listings] == [[call_id]] * 2


@pytest.mark.parametrize("name", ["top", "why"])
def test_a_wrong_address_or_key_is_named(command, proxy, thinker, name):
    for arguments, cause in [
        (["--url", f"127.0.0.1:{free_port()}"], "can't reach a proxy"),
        (["--url", thinker.url], "has not loaded the guard"),
        (["--url", proxy.url, "--key", "sk-wrong"], "--key"),
    ]:
        result = command(name, *arguments)
        assert result.exit_code == 1, result.stderr
        assert cause in result.stderr, result.stderr


def test_it_waits_for_a_run_that_is_starting(command, own, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    proxy = own(FakeLlama())
    proxy.overrides = {"/guards/turns": replying({"turns": []}), "/guards/windows": replying({"windows": [MODEL]})}
    announced = runs.announced(own(runs.new_folder()), runs.Address(url=proxy.url, key="", agent="pi", directory=""))
    monkeypatch.setattr(time, "sleep", lambda _: own(announced))  # the run is up once `top` has begun to wait
    result = command("top", "--json")
    assert result.data == {"models": [MODEL], "turns": []}


@pytest.mark.parametrize("ending", [b"q", signal.SIGINT, signal.SIGTERM], ids=str)
def test_in_a_terminal_it_outlasts_its_proxy_and_puts_the_terminal_back(own, ending):
    """A real proxy takes too long to start again."""
    turns = replying({"turns": [RUNNING.as_json()]})
    proxy = own(FakeLlama())
    proxy.overrides = {"/guards/turns": turns, "/guards/windows": replying({"windows": [MODEL]})}

    async def hang_up(request):
        request.transport.close()
        return web.Response()

    proxy.overrides["/guards/turns"] = hang_up
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    program = Path(sys.executable).with_name("litellm-guards")
    env = environment({"TERM": "xterm", "COLUMNS": "80", "LINES": "24"})
    top = subprocess.Popen([program, "top", "--url", proxy.url], stdin=theirs, stdout=theirs, stderr=theirs, env=env)

    def wait_until_shown(text):
        shown = bytearray()

        def is_shown():
            if select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 65536))
            return text in shown

        wait_for(is_shown)

    try:
        wait_until_shown(b"Trying again: can't reach")
        proxy.overrides["/guards/turns"] = turns
        wait_until_shown(b"1 thinking")
        if ending == b"q":
            proxy.overrides["/guards/turns"] = hang_up
            wait_until_shown(b"Trying again: can't reach")
            proxy.overrides["/guards/turns"] = replying({"turns": []})
            wait_until_shown(b"No turns yet")
            os.write(ours, ending)
        else:
            top.send_signal(ending)
        wait_until_shown(b"\x1b[?1049l")  # back from the alternate screen
        assert (top.wait(20), termios.tcgetattr(theirs)) == (0, before)
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)
