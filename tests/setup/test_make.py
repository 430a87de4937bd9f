import json
import os
import shlex
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from rig import ROOT
from rig.process import free_port, wait_for
from rig.scripted import ANSWER_TEXT

MAKE = ["make", "--no-print-directory", f"VENV={sys.prefix}", f"--assume-old={sys.prefix}/.installed"]


@pytest.mark.parametrize("has_a_server", [False, True])
def test_run_serves_the_line_that_it_prints_and_ctrl_c_leaves_nothing(tmp_path, thinker, has_a_server):
    port = free_port()
    output = tmp_path / "output"
    env = os.environ | {"LLAMA_API_BASE": thinker.api_base if has_a_server else "", "LITELLM_MASTER_KEY": ""}
    with output.open("w") as file:
        make = psutil.Popen([*MAKE, "run", f"PORT={port}"], cwd=ROOT, env=env, stdout=file, start_new_session=True)
    try:
        [line] = wait_for(lambda: [line for line in output.read_text().splitlines() if line.startswith("curl")], 240)
        _, _, url, _, key, _, content_type, _, body = shlex.split(line)
        reply = httpx.post(url, headers=dict(header.split(": ") for header in (key, content_type)), content=body)
        assert json.loads(reply.text)["choices"][0]["message"]["content"] == ANSWER_TEXT
        wait_for(lambda: "guarding local" in output.read_text())
        family = make.children(recursive=True)
        assert any("llama-server" in child.name() for child in family) != has_a_server
    finally:
        os.killpg(make.pid, signal.SIGINT)
        make.wait(30)
    assert psutil.wait_procs(family, timeout=10)[1] == []


def test_the_demo_shows_both_failures_handled():
    demo = subprocess.run(
        [*MAKE, "demo"], cwd=ROOT, env=os.environ | {"COLUMNS": "200"}, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "llama window: 40192 -> 160000 (local)" in demo.stdout
