"""The compose files, and the image's own config and command line."""

import json
import shutil
import subprocess
import sys

import pytest
from dotenv import dotenv_values

from litellm_guards.cli.agents import AGENTS
from rig import ROOT, programs
from rig.proxy import MASTER_KEY, Proxy
from rig.scripted import ANSWER_TEXT


def run(*argv):
    return subprocess.check_output(argv, text=True)


@pytest.fixture
def compose(tmp_path):
    folder = shutil.copytree(ROOT / "docker", tmp_path / "docker", ignore=shutil.ignore_patterns(".env"))
    program = programs.conda_program("docker-compose", "docker-compose")

    def compose(env_text, *files):
        (folder / ".env").write_text(env_text, newline="\r\n")
        argv = [program, *(f"--file={name}" for name in ("compose.yaml", *files)), "config", "--format=json"]
        return subprocess.run(argv, cwd=folder, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    return compose


EXAMPLE = (ROOT / "docker/.env.example").read_text()
FILLED_IN = EXAMPLE.replace("LITELLM_MASTER_KEY=", f"LITELLM_MASTER_KEY={MASTER_KEY}")


def test_compose_has_no_default_key(compose):
    assert "LITELLM_MASTER_KEY is missing a value: set it in .env" in compose(EXAMPLE).stderr


def test_compose_binds_to_loopback_and_the_gpu_variant_is_valid(compose):
    services = json.loads(compose(FILLED_IN, "compose.gpu.yaml").stdout)["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]
    assert services["llama"]["image"].endswith(":server-cuda")
    known = run(programs.llama_server(), "--help")
    assert [name for name in services["llama"]["environment"] if name not in known] == ["LLAMA_CACHE"]


def test_the_server_has_one_slot_that_fits_each_agent_and_picks_its_own_gpu_layers(compose):
    as_shown = FILLED_IN.replace("#MODEL", "MODEL").replace("#WINDOW", "WINDOW")
    default, shown = (json.loads(compose(text, "compose.gpu.yaml").stdout) for text in (FILLED_IN, as_shown))
    settings = default["services"]["llama"]["environment"]
    assert settings == shown["services"]["llama"]["environment"]
    assert settings["LLAMA_ARG_N_PARALLEL"] == "1"
    assert "LLAMA_ARG_N_GPU_LAYERS" not in settings
    assert int(settings["LLAMA_ARG_CTX_SIZE"]) >= max(agent.least_window for agent in AGENTS.values())


def test_the_images_config_and_command_line_work(compose, own, ruminator):
    tuned = FILLED_IN.replace("#GUARDS_", "GUARDS_").replace("=8000", "=40").replace("SECONDS=0", "SECONDS=")
    service = json.loads(compose(tuned).stdout)["services"]["proxy"]
    proxy = own(Proxy())
    command = json.loads((ROOT / "docker/Dockerfile").read_text().split("\nCMD ")[1])
    flags = [word.replace("/app", str(ROOT)).replace("4000", str(proxy.port)) for word in command]
    outside = {"LLAMA_API_BASE": ruminator.api_base, "GUARDS_TURN_LOG": str(proxy.folder / "turns.jsonl")}
    proxy.start(ROOT / "no such file", *flags, env=service["environment"] | outside)

    reply = proxy.ask("local")
    assert (reply.report["used"], reply.text) == (40, ANSWER_TEXT)
    health_check = service["healthcheck"]["test"][2:]
    run(sys.executable, *(word.replace("4000", str(proxy.port)) for word in health_check))
    assert len((proxy.folder / "turns.jsonl").read_text().splitlines()) == 1
    assert dotenv_values(ROOT / "docker/.env.example")["GUARDS_TURN_LOG"].startswith(service["volumes"][0]["target"])
