import pytest
import yaml

from rig import ROOT
from rig.fakes.engines import FakeVllm
from rig.fakes.generic import FakeServer
from rig.process import free_port
from rig.proxy import CALLBACK, config, deployment


@pytest.fixture
def doctor(command, tmp_path):
    def doctor(settings, *flags, **env):
        text = settings if isinstance(settings, bytes) else yaml.safe_dump(settings).encode()
        (tmp_path / "config.yaml").write_bytes(text)
        return command("doctor", "config.yaml", *flags, **env)

    return doctor


def test_the_shipped_config_is_sound(command, thinker):
    result = command("doctor", ROOT / "proxy_config.yaml", "--json", LLAMA_API_BASE=thinker.api_base)
    assert (result.exit_code, result.data["problems"]) == (0, [])
    assert result.data["models"][0] == {
        "model": "local",
        "server": "llama_cpp",
        "configured_window": None,
        "live_window": 40192,
        "guarded": ["cap", "budget", "window", "count", "answer"],
        "left_out": None,
    }


def test_each_problem_is_named_with_its_fix(doctor, thinker, small, own):
    models = [
        deployment("stale", thinker.api_base, max_input_tokens=160000),
        deployment("capped", thinker.api_base, max_input_tokens=160000, guards={"context_cap": 30000}),
        deployment("tight", small.api_base),
        deployment("typo", thinker.api_base, guards={"max_thinking_token": 5}),
        deployment("down", f"http://127.0.0.1:{free_port()}/v1"),
        deployment("locked", own(FakeVllm(key="right")).api_base),
        deployment("unset", "os.environ/NO_SUCH_BASE"),
        deployment("hosted", "", "anthropic", guards={}),
    ]
    result = doctor(config(*models, guarded=False), "--json", GUARDS_MAX_OUTPUT_TOKENS="8k")
    expected = [
        ("GUARDS_MAX_OUTPUT_TOKENS='8k'", "correct it"),
        ("callback is missing", CALLBACK),
        ("stale: max_input_tokens is 160000, which is stale: the server has 40192", "context_cap"),
        ("tight: a budget of 8000 and an answer can't fit in its window of 2048", "max_thinking_tokens to 512"),
        ("did you mean max_thinking_tokens?", "correct it"),
        ("down: its server was asked, but it can't be reached", "start the server"),
        ("locked: its server was asked, but it answered HTTP 401", "api_key"),
        ("unset: NO_SUCH_BASE is not set", "set NO_SUCH_BASE"),
        ("hosted: it has guards, but the prefix anthropic/", "hosted_vllm/"),
    ]
    assert result.exit_code == 1
    for found, (problem, fix) in zip(result.data["problems"], expected, strict=True):
        assert problem in found["problem"]
        assert fix in found["fix"]


def test_includes_credentials_and_a_windows_env_file_are_read(doctor, own, tmp_path):
    server = own(FakeVllm(key="secret", window=65536))
    entry = {"model_name": "m", "litellm_params": {"model": "openai/model", "litellm_credential_name": "lab"}}
    values = {"api_base": "os.environ/LAB_BASE", "api_key": "os.environ/LAB_KEY"}
    (tmp_path / "more").mkdir()
    (tmp_path / "more/a.yaml").write_text(yaml.safe_dump({"include": ["b.yaml", "../config.yaml"]}))
    (tmp_path / "more/b.yaml").write_text(yaml.safe_dump({"model_list": [entry]}))
    (tmp_path / ".env").write_bytes(f"\ufeffLAB_BASE={server.api_base}\r\n\r\nLAB_KEY=secret\r\n".encode())
    credentials = [{"credential_name": "lab", "credential_values": values}]
    result = doctor(config(include=["more/a.yaml"], credential_list=credentials), "--json")
    assert (result.exit_code, [found["live_window"] for found in result.data["models"]]) == (0, [65536])


def test_a_config_saved_on_windows_reads_as_a_clean_one(doctor, thinker):
    settings = config(deployment("modèle", thinker.api_base))
    saved = "\ufeff" + yaml.safe_dump(settings, allow_unicode=True).replace("\n", "\r\n\r\n")
    assert doctor(saved.encode(), "--json").data == doctor(settings, "--json").data


def test_a_hosted_provider_is_never_asked_and_a_stranger_is_left_out(doctor, own):
    hosted, stranger = own(FakeServer()), own(FakeServer())
    result = doctor(config(deployment("a", hosted.api_base, "groq"), deployment("b", stranger.api_base, "openai")))
    assert (hosted.paths, stranger.paths, result.exit_code) == ([], ["/v1/models"], 1)
    assert "b is left out: its server is not one that we know" in result.stdout
    assert "no model is guarded" in result.stdout


def test_a_name_stays_text(doctor, thinker):
    assert r"[/red]\x1b[2J" in doctor(config(deployment("[/red]\x1b[2J", thinker.api_base))).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"model_list:\n\t- api_key: sk-secret", "line 2 is not valid YAML"),
        (b"- a", "should be a mapping"),
        (b"model_list: [{model_name: a}]", "model_list.0.litellm_params: Field required"),
        (b"include: a.yaml", "list of paths"),
        (b"include: [a.yaml]", "can't read a.yaml: No such file"),
        ("model_list: []".encode("utf-16"), "not UTF-8"),
        (b"a: " + b"[" * 2000, "nested too deeply"),
        (b"#" * 9_000_000, "the limit for a config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_gets_its_cause(doctor, text, cause):
    result = doctor(text)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "sk-secret" not in result.stderr
