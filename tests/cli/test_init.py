import shlex
import sys
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from rig.fakes.engines import FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import failing
from rig.fakes.ollama import FakeOllama
from rig.process import free_port


@pytest.fixture
def written(tmp_path):
    return lambda name="config.yaml": yaml.safe_load((tmp_path / name).read_text())["model_list"]


def listing(server, *ids):
    async def models(_):
        return web.json_response({"data": [server.listing() | {"id": model_id} for model_id in ids]})

    server.overrides["/v1/models"] = models
    return server


def assert_doctor_passes(command, **env):
    result = command("doctor", "config.yaml", "--json", **env)
    assert (result.exit_code, result.data["problems"]) == (0, [])


@pytest.mark.parametrize("typed", ["http://{}", "http://{}/", "http://{}/v1", " {}/v1/ ", "HTTP://{}/v1/models"])
def test_any_form_of_the_address_gives_a_config_that_the_doctor_passes(command, written, thinker, typed):
    assert command("init", typed.format(f"127.0.0.1:{thinker.port}")).exit_code == 0
    [entry] = written()
    assert entry["model_name"] == "thinker"
    assert entry["litellm_params"]["api_base"] == thinker.api_base
    assert "model_info" not in entry
    assert_doctor_passes(command)


@pytest.mark.parametrize("window", [256, 2048, 8192, 8256])
def test_the_budget_fits_a_small_window(command, own, window):
    assert command("init", own(FakeVllm(window=window)).url, "--json").data["models"][0]["window"] == window
    assert_doctor_passes(command)


def test_a_server_that_we_do_not_know_is_opted_in(command, own):
    assert command("init", own(FakeServer()).url, "--json").data["models"][0]["server"] == "generic"
    assert_doctor_passes(command)


def test_each_model_gets_a_name_of_its_own_and_its_id_stays_text(command, written, own):
    ids = ["Qwen/Qwen3-8B", "/a/m.gguf", "C:\\b\\m.gguf", "os.environ/HOME", "x: [y,\n# z", "true"]
    command("init", listing(own(FakeVllm()), *ids, "any/*", None).url)
    assert [entry["model_name"] for entry in written()] == ["Qwen/Qwen3-8B", "m", "m~2", "HOME", "x:-y-z", "true"]
    assert [entry["litellm_params"]["model"] for entry in written()] == [f"hosted_vllm/{model_id}" for model_id in ids]
    assert_doctor_passes(command)


def test_ollamas_cloud_models_are_left_out_and_its_own_need_no_opt_in(command, written, own):
    command("init", listing(own(FakeOllama(65536)), "model:latest", "big:120b-cloud").url)
    [entry] = written()
    assert entry["litellm_params"]["model"] == "ollama_chat/model:latest"
    assert "model_info" not in entry
    assert_doctor_passes(command)


def test_it_writes_no_secret(command, own, tmp_path):
    server = own(FakeVllm(key="sk-server"))
    assert "set LLAMA_API_KEY to its key" in command("init", server.url).stderr
    result = command("init", server.url, "--key", "sk-server", LITELLM_MASTER_KEY="sk-master")
    text = (tmp_path / "config.yaml").read_text() + result.output
    assert "sk-server" not in text
    assert "sk-master" not in text
    assert "note: set LLAMA_API_KEY" in text
    assert_doctor_passes(command, LLAMA_API_KEY="sk-server")


@pytest.mark.parametrize("typed", ["http://me:sk-secret@{}", "http://{}/v1?key=sk-secret"])
def test_a_secret_in_the_address_is_refused(command, thinker, tmp_path, typed):
    result = command("init", typed.format(f"127.0.0.1:{thinker.port}"))
    assert result.exit_code == 1
    assert "sk-secret" not in result.output
    assert list(tmp_path.iterdir()) == []


def test_it_overwrites_no_file_unasked(command, written, thinker, tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    result = command("init", thinker.url, "--output", "mine.yaml")
    assert result.exit_code == 1
    assert "--force" in result.stderr
    assert (tmp_path / "mine.yaml").read_text() == "mine"
    command("init", thinker.url, "--output", "mine.yaml", "--force")
    assert len(written("mine.yaml")) == 1


def test_with_no_models_to_be_had_it_says_why_and_writes_nothing(command, own, thinker, tmp_path):
    loading = own(FakeServer())
    loading.overrides["/v1/models"] = failing(503)
    causes = {
        f"127.0.0.1:{free_port()}": "can't be reached",
        loading.url: "once it has loaded",
        listing(own(FakeServer())).url: "no local model",
        f"{thinker.url}/nowhere": "HTTP 404",
        "ftp://127.0.0.1": "should be like",
        "127.0.0.1:99999": "should be like",
    }
    for url, cause in causes.items():
        assert cause in command("init", url, "--json").data["error"]
    assert "can't write" in command("init", thinker.url, "--output", "no/folder.yaml").stderr
    assert list(tmp_path.iterdir()) == []


def test_a_second_server_is_added_and_the_same_model_becomes_a_replica(command, written, thinker, own, tmp_path):
    command("init", thinker.url, "--add")
    [first] = written()
    second = listing(own(FakeVllm()), first["litellm_params"]["model"].removeprefix("hosted_vllm/"), "/other/thinker")
    assert "--add" in command("init", second.url).stderr
    [note] = command("init", second.url, "--add", "--json").data["notes"]
    assert "replica" in note
    assert [entry["model_name"] for entry in written()] == ["thinker", "thinker", "thinker~2"]
    assert_doctor_passes(command)
    for same_server in (f"{second.url}/v1/", second.url.replace("127.0.0.1", "localhost")):
        assert command("init", same_server, "--add", "--json").data["models"] == []
    assert len(written()) == 3


HOSTED = "{model_name: gpt, litellm_params: {model: gpt-5}}"


@pytest.mark.parametrize(
    "before",
    [
        f"# mine\nmodel_list:\n    - &gpt {HOSTED}  # dear\n\n# about these\nlitellm_settings: {{}}\n",
        "\ufeffmodel_list:\r\n- model_name: gpt\r\n  litellm_params:\r\n    model: gpt-5 # é😀\r\nx: 1\r\n",
        f"model_list: &all\n  - {HOSTED}",
        f"model_list: [{HOSTED},]  # short\n",
        "model_list: []  # none yet\nx: 1\n",
        "model_list:  # none yet\nx: 1\n",
        "# nothing yet\n",
    ],
)
def test_adding_keeps_the_file_as_it_was_written(command, written, thinker, tmp_path, before):
    real = tmp_path / "real.yaml"
    real.write_bytes(before.encode())
    real.chmod(0o640)
    (tmp_path / "config.yaml").symlink_to(real)
    assert "litellm_guards.proxy.guards" in command("init", thinker.url, "--add").stderr
    names = ["gpt", "thinker"] if "gpt" in before else ["thinker"]
    assert [entry["model_name"] for entry in written()] == names
    after = iter(real.read_bytes().decode())
    assert all(character in after for character in before.replace(" []", ""))  # each, in its order
    assert real.stat().st_mode & 0o777 == 0o640
    assert (b"\r\n  litellm_params" in real.read_bytes()) == ("\r" in before)


def test_a_list_that_it_can_not_add_to_is_left_alone(command, thinker, tmp_path):
    config = tmp_path / "config.yaml"
    before = f"all: &all\n- {HOSTED}\nmodel_list: *all\n"
    config.write_text(before)
    assert "can't add to model_list" in command("init", thinker.url, "--add").stderr
    assert config.read_text() == before


def test_a_second_key_gets_a_variable_of_its_own(command, own):
    command("init", own(FakeVllm(key="sk-one")).url, LLAMA_API_KEY="sk-one")
    result = command("init", own(FakeVllm(key="sk-two")).url, "--add", "--key", "sk-two", LLAMA_API_KEY="sk-one")
    assert "set LLAMA_API_KEY_2" in result.stderr
    assert_doctor_passes(command, LLAMA_API_KEY="sk-one", LLAMA_API_KEY_2="sk-two")


def test_it_names_the_litellm_that_has_the_guard_so_that_the_shell_finds_it(command, thinker, tmp_path, monkeypatch):
    def named(**env):
        return shlex.split(command("init", thinker.url, "--force", **env).stdout.split("with: ")[1])[0]

    monkeypatch.delenv("UV", raising=False)
    ours = Path(sys.executable).with_name("litellm")
    (tmp_path / "litellm").touch(0o755)
    assert named(PATH=str(ours.parent)) == "litellm"
    assert named(PATH="") == named(PATH=str(tmp_path)) == named(PATH=str(ours.parent), UV="uv") == str(ours)
