"""From a running llama-server to an answer in each client, by the commands of docs/team.md and docs/agents.md."""

import re
import sys
from pathlib import Path

import pytest

from rig import ROOT
from rig.agents import ONE_PROMPT, Agents
from rig.aider import aider
from rig.process import wait_for
from rig.proxy import Proxy, environment
from rig.scripted import ANSWER_TEXT


def block(page, holding):
    [found] = (text for text in re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.S) if holding in text)
    return found


@pytest.fixture(scope="module")
def starting(ruminator):
    """Nothing waits for it but `connect`."""
    with Proxy() as proxy:
        script = block("docs/team.md", "litellm-guards init") + 'printf %s "$LITELLM_MASTER_KEY" > k; mv k key; wait $!'
        script = script.replace("http://127.0.0.1:8080", ruminator.url).replace("--host", f"--port {proxy.port} --host")
        env = environment({"LITELLM_MASTER_KEY": ""})
        proxy.launch(["sh", "-e", "-c", script], env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"})
        wait_for((proxy.folder / "key").exists, 60)
        yield proxy


@pytest.fixture
def guarded_output(starting, tmp_path):
    def guarded_output(script):
        log = starting.folder / "litellm.log"
        cuts_before = log.read_text().count("action=answered")
        agents = Agents(tmp_path, starting.api_base, (starting.folder / "key").read_text())
        result = agents.shell(script.replace(')"', f' --url {starting.url})"'), "Hello")
        assert result.status == 0, result
        assert log.read_text().count("action=answered") > cuts_before, result
        return result.out.strip()

    return guarded_output


def test_each_agent_gets_a_guarded_answer(guarded_output, agent):
    [line] = (line for line in block("docs/agents.md", "connect pi").splitlines() if f"connect {agent})" in line)
    set_up, start = line.split(" && ")
    assert ONE_PROMPT[agent].startswith(start)
    assert guarded_output(f"{set_up} && {ONE_PROMPT[agent]}") == ANSWER_TEXT


def test_aider_gets_a_guarded_answer_and_knows_its_window(guarded_output, tmp_path):
    prices = tmp_path / ".aider/caches/model_prices_and_context_window.json"
    prices.parent.mkdir(parents=True)
    prices.write_text('{"none": {}}')  # or it downloads them
    offline = "--no-check-update --no-analytics --no-show-release-notes --no-git --no-pretty"
    script = block("docs/agents.md", "connect other").rstrip().replace("\naider ", f"\n{aider()} ")
    out = guarded_output(f"export LITELLM_LOCAL_MODEL_COST_MAP=True\n{script} {offline} --verbose --message Hello")
    assert ANSWER_TEXT in out
    assert '"max_input_tokens": 25120' in out
