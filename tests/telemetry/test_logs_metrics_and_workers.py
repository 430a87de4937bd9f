"""What an operator sees, with one worker and with two."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from rig import scripted
from rig.llama import LlamaServer
from rig.process import free_port, wait_for
from rig.prometheus import scrape
from rig.proxy import CALLBACK, Proxy, config, deployment, environment
from rig.turns import ask


def command(*arguments):
    program = Path(sys.executable).with_name("litellm-guards")
    return subprocess.run([program, *arguments], env=environment(), capture_output=True, text=True, timeout=60)


def metric(proxy, name, **labels):
    return sum(scrape(proxy.http, name, **labels))


@pytest.mark.parametrize(("workers", "beside"), [(1, []), (2, []), (2, ["prometheus"])], ids=str)
def test_start_lines_metrics_the_turn_log_and_the_commands(own, workers, beside):
    server = own(LlamaServer()).start(scripted.model("ruminator"), 4096)
    proxy = own(Proxy())
    log = proxy.folder / "turns.jsonl"
    env = {
        "GUARDS_MAX_THINKING_TOKENS": " 3_0 ",
        "GUARDS_TURN_LOG": str(log),
        "GUARDS_PORT": "tcp://x",
        "GUARDS_MODE": "",
    }
    entry = deployment("qwen", server.api_base, guards={"max_output_tokens": 900, "window_max_age_seconds": 3600})
    proxy.start(config(entry, litellm_settings={"callbacks": [CALLBACK, *beside]}), f"--num_workers={workers}", env=env)
    started = "guarding qwen: server=llama_cpp window=4096 (live) max_output_tokens=900 max_thinking_tokens=30"
    wait_for(lambda: len(proxy.lines(started)) == workers, 240)
    assert proxy.lines("GUARDS_PORT is no setting")
    assert scrape(proxy.http, "cuts_total", cause="thinking_budget", action="answered") == [0]
    assert proxy.http.get("/routes").is_success

    def on_its_own_connection(prompt):
        with httpx.Client(base_url=proxy.url, headers=proxy.http.headers, timeout=180, trust_env=False) as http:
            return ask(http, "qwen", prompt).status

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(on_its_own_connection, ["A private word"] * 24 + [" the" * 5000])) == [200] * 24 + [400]
    for _ in range(4):  # whichever worker answers
        assert metric(proxy, "cuts_total", cause="thinking_budget", action="answered") == 24
    figures = [metric(proxy, name) for name in ("window_tokens", "refusals_total", "thinking_tokens_sum")]
    assert figures == [4096, 1, 24 * 30]
    assert (len(proxy.lines("guards: cut a turn")), len(proxy.lines("guards: refused"))) == (24, 1)
    assert "private" not in log.read_text() + "".join(proxy.lines("guards"))

    [model] = json.loads(command("report", log, "--json").stdout)["models"]
    assert (model["turns"], model["thinking"]["p99"], model["thoughts_cut_short"]) == (24, 30, 24)

    server.stop()
    assert "could not read the context window of qwen" in command("window", "--url", proxy.url).stdout
    wait_for(lambda: scrape(proxy.http, "server_up") == [0])
    server.start(scripted.model("ruminator"), 8192)
    wait_for(lambda: scrape(proxy.http, "server_up") == [1], 60)  # by the scrapes alone, whoever serves them
    healed = command("window", "--url", proxy.api_base)
    assert healed.returncode == 0
    assert "llama window: 4096 -> 8192 (qwen)" in healed.stdout
    figures = [metric(proxy, name) for name in ("window_tokens", "heals_total", "probe_failures_total")]
    assert figures == [8192, 1, 1]


def test_a_full_disk_and_a_server_that_is_down_fail_nothing(own, thinker):
    down = deployment("down", f"http://127.0.0.1:{free_port()}/v1", "openai")
    proxy = own(Proxy()).start(config(down, deployment("up", thinker.api_base)), env={"GUARDS_TURN_LOG": "/dev/full"})
    assert [proxy.ask("up", stream=stream).text for stream in (True, False)] == [scripted.ANSWER_TEXT] * 2
    assert len(proxy.lines("can't write the turn log")) == len(proxy.lines("down is left out", "asked again")) == 1
