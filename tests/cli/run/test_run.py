"""What `run` settles before its proxy is up. tests/cli/run/test_private_proxy.py and tests/agents have the rest."""

import asyncio
import os
import pty
import shutil
import subprocess
import sys

import httpx
import pytest
from aiohttp import web

from litellm_guards.cli import runs
from litellm_guards.cli.output import InputError
from litellm_guards.cli.run import find_model
from litellm_guards.cli.run.find_model import USUAL_PORTS, chosen_model, find_models
from litellm_guards.cli.run.load_model import loaded
from litellm_guards.cli.running_proxy import DEFAULT_URL, located
from litellm_guards.cli.server_models import Model
from rig import scripted
from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import HEALTHY, FakeServer
from rig.fakes.host import CHAT, error, failing
from rig.fakes.lm_studio import FakeLmStudio
from rig.fakes.ollama import FakeOllama
from rig.llama import LlamaServer


@pytest.fixture(autouse=True)
def usual_ports(monkeypatch, tmp_path):
    """The search never reaches a port that the test did not open."""
    ports = {}
    monkeypatch.setattr(find_model, "USUAL_PORTS", ports)
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return lambda *servers: ports.update({server.url: httpx.URL(server.url).port for server in servers})


@pytest.fixture
def refusal(command, tmp_path):
    (tmp_path / "pi").symlink_to(shutil.which("true"))

    def refusal(*arguments, agent="pi", **env):
        result = command("run", agent, *arguments, PATH=str(tmp_path), **env)
        assert (result.exit_code, result.stdout) == (1, "")
        return result.stderr

    return refusal


def found(root=None, key="", say=print):
    return asyncio.run(find_models(root, key, say))


def window_once_loaded(server, least=32768, asked=None):
    return asyncio.run(loaded(found(server.url)[0], "", least, asked, print)).window


def test_it_finds_model_servers_alone_and_gives_the_key_to_nothing_else(usual_ports, own, thinker):
    website = own(FakeServer())
    locked = own(FakeServer(key="sk-other"))
    lookalike = own(FakeServer())
    website.overrides["/v1/models"] = failing(503, "down for repairs")
    usual_ports(website, thinker, locked, lookalike, own(FakeOllama()))
    assert [model.name for model in found(key="sk-mine")] == ["thinker", "model:latest"]
    for other in (website, locked, lookalike):
        [asked] = other.received
        assert "authorization" not in asked.headers


def test_it_waits_for_a_server_that_is_loading(usual_ports, own):
    async def loading(_):
        del server.overrides["/v1/models"]
        return error(503, "Loading model")

    server = own(FakeVllm())
    usual_ports(server)
    server.overrides["/v1/models"] = loading
    said = []
    assert len(found(say=said.append)) == 1
    [line] = said
    assert server.url in line


def test_each_reason_not_to_start_names_its_cure(command, refusal, usual_ports, own, thinker, small):
    assert "start one, or pass --server" in refusal()
    assert "`codex` is not on the PATH" in refusal(agent="codex")
    assert "GUARDS_MAX_THINKING_TOKENS" in refusal(GUARDS_MAX_THINKING_TOKENS="many")
    usual_ports(own(FakeVllm(key="sk-server")))
    assert "asks for a key: if it is your model server, name it with --server" in refusal()
    usual_ports(thinker, small)
    assert f"--model and --server: thinker at {thinker.url}, thinker at {small.url}" in refusal()
    assert "there is no model qwen; there is thinker" in refusal("--model", "qwen")
    assert "has 2,048; start llama-server with -c 16384" in refusal("--server", small.url)
    assert "go after --, as in" in command("run", "pi", "--continue", COLUMNS="200").stderr
    assert "`claude` is not on the PATH; install claude-code" in refusal(agent="claude")
    assert "--max-model-len 16384" in refusal("--server", own(FakeVllm(window=4096)).url)
    assert "give it with --window" in refusal("--server", own(FakeServer()).url)


def test_a_model_is_found_by_the_name_that_its_user_knows():
    names = ("rum:latest", "rum:8b", "nomic-embed-text:latest")
    latest, small, embedder = models = [Model(name, name, "ollama", None, "http://a") for name in names]
    assert [chosen_model(models, name) for name in ("rum", " RUM ", "rum:8b")] == [latest, latest, small]
    assert chosen_model([small, embedder], None) == small
    with pytest.raises(InputError, match="there is no model rum;"):
        chosen_model([small], "rum")


@pytest.mark.parametrize(
    ("its_own", "trained", "asked", "window"),
    [
        (4096, 262144, None, 49152),
        (4096, 40960, None, 40960),
        (131072, 262144, None, 131072),
        (65536, 262144, 9000, 9000),
    ],
)
def test_ollama_gets_a_window_to_work_in_unless_it_has_one(own, its_own, trained, asked, window):
    async def load(_):
        return web.json_response({"done": True})

    server = own(FakeOllama(its_own, model_info={"general.architecture": "qwen", "qwen.context_length": trained}))
    server.overrides["/api/chat"] = load
    assert window_once_loaded(server, asked=asked) == window
    assert [chat["options"] for chat in server.native_chats] == [{"num_ctx": window}]


def test_a_model_that_is_not_loaded_is_loaded_once_or_the_failure_is_told(own):
    def load(_):
        server.is_loaded = True
        return HEALTHY

    server = own(FakeLmStudio(load, window=50000))
    server.is_loaded = False
    server.overrides[CHAT] = failing(500)
    with pytest.raises(InputError, match="asked to load model, but it answered HTTP 500"):
        window_once_loaded(server)
    server.overrides.clear()
    assert window_once_loaded(server) == 50000
    assert window_once_loaded(server, asked=40000) == 40000
    assert len(server.chats) == 2


def test_other_commands_find_a_live_run_and_believe_no_stale_file(own, tmp_path, monkeypatch, capsys):
    def address(number, directory="/elsewhere"):
        return runs.Address(url=f"http://127.0.0.1:{number}", key=f"sk-{number}", agent="pi", directory=directory)

    monkeypatch.chdir(tmp_path)
    assert located(None, "sk-own") == (DEFAULT_URL, "sk-own")
    with runs.announced(own(runs.new_folder()), address(1)):
        assert located(None, "sk-own") == ("http://127.0.0.1:1", "sk-1")
    assert (located(None, "sk-own"), capsys.readouterr().err) == ((DEFAULT_URL, "sk-own"), "")

    for run in (address(2), address(3, str(tmp_path)), address(4)):
        own(runs.announced(own(runs.new_folder()), run))
    assert located(None, "") == ("http://127.0.0.1:3", "sk-3")
    assert "http://127.0.0.1:4 (pi in /elsewhere)" in capsys.readouterr().err
    assert located("127.0.0.1:2/v1/", "") == located("http://LocalHost:2", "") == ("http://127.0.0.1:2", "sk-2")
    assert located("http://127.0.0.1:5", "sk-own") == ("http://127.0.0.1:5", "sk-own")


def test_old_runs_are_cleared_away_but_never_a_live_one(own, tmp_path):
    live = own(runs.new_folder())
    own(runs.announced(live, runs.Address(url="u", key="k", agent="pi", directory="")))
    live = live.rename(live.with_name("run-0"))
    for number in range(1, 30):
        live.with_name(f"run-1{number:02}").mkdir()
    for folder in live.parent.iterdir():
        os.utime(folder, (0, 0))
    own(runs.new_folder())
    assert len(list(live.parent.iterdir())) == 21
    assert live.exists()


def test_a_llama_server_that_lists_its_models_to_anyone_is_still_asked_for_its_key(refusal, command, own, tmp_path):
    server = own(LlamaServer()).start(scripted.model("thinker"), 2048, "--api-key", "sk-server")
    for key in ("", "sk-wrong"):
        assert "pass --key" in refusal("--server", server.url, "--key", key)
        assert "pass --key" in command("init", server.url, "--key", key).stderr
    assert not (tmp_path / "config.yaml").exists()
    assert command("init", server.url, "--key", "sk-server").exit_code == 0
    behind_a_gateway = own(FakeLlama())
    behind_a_gateway.overrides["/props"] = failing(403)
    assert len(found(behind_a_gateway.url)) == 1


@pytest.mark.parametrize(("servers_window", "flag"), [(8192, "--max-model-len"), (65536, "larger --window")])
def test_a_larger_window_is_advised_only_where_the_server_has_one(refusal, own, tmp_path, servers_window, flag):
    (tmp_path / "opencode").symlink_to(shutil.which("true"))
    server = own(FakeVllm(window=servers_window))
    damaged = {"OPENCODE_CONFIG_CONTENT": "[]"}  # ends the run after its advice
    assert flag in refusal("--server", server.url, "--window", 8192, agent="opencode", **damaged)


def test_the_cursor_is_put_back_after_a_sigterm_during_a_wait():
    script = "import signal, litellm_guards.cli.output as o\nwith o.progress(''): signal.raise_signal(signal.SIGTERM)"
    screen, terminal = pty.openpty()
    status = subprocess.call([sys.executable, "-c", script], stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert status == 143
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l") >= 0


@pytest.mark.parametrize(
    ("variable", "root"),
    [
        ("", None),
        ("box", "http://box:11434"),
        ("box:80", "http://box"),
        (' "box:9000" ', "http://box:9000"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("::1", "http://[::1]:11434"),
        ("[::]:9000", "http://127.0.0.1:9000"),
        ("https://box/ollama/", "https://box/ollama"),
        ("https://ollama.com", None),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(variable, root):
    assert find_model.ollama_root(variable) == root


def test_it_finds_an_ollama_by_its_variable_and_only_once(usual_ports, own, monkeypatch, refusal):
    server = own(FakeOllama())
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    assert [model.root for model in found()] == [server.url]
    usual_ports(server)
    assert [model.root for model in found()] == [server.url]
    assert "OLLAMA_HOST should be like" in refusal(OLLAMA_HOST="127.0.0.1:many")


def test_it_looks_at_both_of_llama_cpps_ports():
    assert {8080, 9931} <= set(USUAL_PORTS.values())
