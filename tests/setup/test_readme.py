"""The examples as they are printed, but for the addresses and the model.

test_make.py, and test_quick_start.py and test_own_proxy.py in tests/agents, run the other commands.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from rig import ROOT, families, programs, scripted
from rig.llama import LlamaServer
from rig.ollama import QWEN, Ollama
from rig.proxy import MASTER_KEY, Proxy, environment
from rig.scripted import ANSWER_TEXT


def block(page, holding):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    [found] = (text for text in blocks if holding in text)
    return found


def installed(line):
    program, *arguments = shlex.split(line, comments=True)
    return [Path(sys.executable).with_name(program), *arguments]


def write_readmes_config(folder, server):
    config = block("README.md", "model_list")
    (folder / "config.yaml").write_text(config.replace("http://127.0.0.1:8080", server.url))


def test_the_readmes_config_passes_the_doctor_and_gets_an_answer(own, ruminator):
    proxy = own(Proxy())
    write_readmes_config(proxy.folder, ruminator)
    doctor, serve = map(installed, block("README.md", "litellm-guards doctor").splitlines())
    assert "No problems." in subprocess.check_output(doctor, cwd=proxy.folder, env=environment(), text=True)
    proxy.launch([*serve, "--host", "127.0.0.1", "--port", str(proxy.port)], environment())
    reply = proxy.wait_until_ready().ask("qwen")
    assert (reply.text, reply.header("max-thinking-tokens")) == (ANSWER_TEXT, 8000)


def test_the_command_for_llama_server_gives_the_whole_window(own, tmp_path):
    server = own(LlamaServer())
    line = block("docs/servers.md", "llama-server").replace("8080", str(server.port))
    line = re.sub(r"-hf \S+", f"-m {shlex.quote(str(scripted.model('thinker')))}", line)
    server.launch([programs.llama_server(), *shlex.split(line)[1:]])
    write_readmes_config(tmp_path, server.wait_until_ready())

    doctor = installed("litellm-guards doctor config.yaml --json")
    [model] = json.loads(subprocess.check_output(doctor, cwd=tmp_path, env=environment()))["models"]

    assert (model["server"], model["live_window"]) == ("llama_cpp", 65536)


def test_the_cure_for_loops_on_ollama_makes_a_model_with_a_penalty(own, tmp_path):
    ollama = own(Ollama()).start()
    ollama.create("qwen3.5", families.model("qwen3.5"), **QWEN)
    path = f"{programs.ollama().parent}:{os.environ['PATH']}"
    env = environment({"OLLAMA_HOST": ollama.url, "HOME": str(tmp_path), "PATH": path})

    subprocess.run(["sh", "-ec", block("docs/troubleshooting.md", "Modelfile")], cwd=tmp_path, env=env, check=True)

    shown = ollama.http.post("/api/show", json={"model": "steady"}).json()
    assert re.search(r"presence_penalty +1\.5", shown["parameters"])


def test_the_python_example(proxy, serve, ruminator):
    code = block("docs/agents.md", "import Steered")
    for printed, ours in (("http://127.0.0.1:4000", proxy.url), ("sk-...", MASTER_KEY), ("local", serve(ruminator))):
        code = code.replace(printed, ours)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{ANSWER_TEXT} 40192\n"
