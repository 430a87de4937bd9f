import copy
import os
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from rig import ROOT, scripted
from rig.fakes.engines import FakeLlama, FakeSglang, FakeVllm, replying
from rig.fakes.generic import FakeServer
from rig.fakes.host import hang
from rig.fakes.ollama import FakeOllama
from rig.fakes.relay import Relay
from rig.llama import LlamaServer
from rig.ollama import Ollama
from rig.process import free_port
from rig.proxy import CALLBACK, Proxy, config, deployment


@pytest.fixture
def doctor(command, tmp_path):
    def doctor(settings, *flags, **env):
        text = settings if isinstance(settings, bytes) else yaml.safe_dump(settings).encode()
        (tmp_path / "config.yaml").write_bytes(text)
        return command("doctor", "config.yaml", *flags, **env)

    return doctor


def assert_only_fix(problems, fix):
    """None means that there is no problem."""
    if fix is None:
        assert problems == []
    else:
        [found] = problems
        assert fix in found["fix"]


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
        deployment("keyless", own(FakeVllm(key="right")).api_base, params={"api_key": "os.environ/NO_SUCH_KEY"}),
        deployment("unset", "os.environ/NO_SUCH_BASE"),
        deployment("hosted", "", "anthropic", guards={}),
    ]
    result = doctor(config(*models, guarded=False), "--json", GUARDS_MAX_OUTPUT_TOKENS="8k")
    facts_and_fixes = [
        (["GUARDS_MAX_OUTPUT_TOKENS='8k'"], "will not start"),
        (["callback"], CALLBACK),
        (["stale:", "160000", "40192"], "context_cap"),
        (["tight:", "8000", "2048"], "max_thinking_tokens to 512"),
        (["typo", "max_thinking_tokens?"], "will not start"),
        (["down:"], "api_base"),
        (["locked:", "HTTP 401"], "api_key"),
        (["keyless:", "HTTP 401"], "set NO_SUCH_KEY"),
        (["unset:", "NO_SUCH_BASE"], "set NO_SUCH_BASE"),
        (["hosted:", "anthropic/"], "hosted_vllm/"),
    ]
    assert result.exit_code == 1
    for found, (facts, fix) in zip(result.data["problems"], facts_and_fixes, strict=True):
        for fact in facts:
            assert fact in found["problem"]
        assert fix in found["fix"]


def test_a_wrong_key_is_a_problem_on_a_llama_server_that_lists_its_models_to_anyone(doctor, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 16384, "--api-key", "sk-right")
    models = [deployment(key, server.api_base, params={"api_key": key}) for key in ("sk-right", "sk-wrong")]
    [found] = doctor(config(*models), "--json").data["problems"]
    assert found["problem"].startswith("sk-wrong: ")
    assert "api_key" in found["fix"]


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
    assert result.exit_code == 0
    assert [found["live_window"] for found in result.data["models"]] == [65536]


def test_a_config_saved_on_windows_reads_as_a_clean_one(doctor, thinker):
    settings = config(deployment("modèle", thinker.api_base))
    saved = "\ufeff" + yaml.safe_dump(settings, allow_unicode=True).replace("\n", "\r\n\r\n")
    assert doctor(saved.encode(), "--json").data == doctor(settings, "--json").data


def test_a_hosted_provider_is_never_asked_and_an_unknown_server_is_left_out(doctor, own):
    hosted = own(FakeServer())
    unknown = own(FakeServer())
    result = doctor(config(deployment("a", hosted.api_base, "groq"), deployment("b", unknown.api_base, "openai")))
    assert (hosted.paths, unknown.paths, result.exit_code) == ([], ["/v1/models"], 1)
    assert "b is left out: its server is not one that we know" in result.stdout


def test_a_config_with_only_hosted_models_is_a_problem(doctor):
    [found] = doctor(config(deployment("m", "", "anthropic")), "--json").data["problems"]
    assert found["problem"] == "no model is guarded"


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"model": "openai/model"}, "not guarded: its server is not one that we know"),
        ({"model": "anthropic/model"}, "not guarded: the prefix anthropic/"),
        ({"model": "Qwen/Qwen3-8B"}, "not guarded: the prefix Qwen/"),
        ({"model": "text-completion-openai/model", "api_base": "http://gpu-box:8000/v1"}, "not guarded: the prefix"),
        ({"model": "hosted_vllm/model", "api_base": None}, "not guarded: it has no api_base"),
        ({"model": "hosted_vllm/model", "api_base": "127.0.0.1:1/v1"}, "not guarded: its api_base is not an http"),
        ({"model": "gpt-oss-20b"}, "has no prefix, so LiteLLM can't serve it"),
        ({"model": "anthropic/claude", "api_base": None, "api_key": "os.environ/NO_KEY"}, "NO_KEY is not set"),
    ],
)
def test_one_model_that_is_unguarded_or_cannot_work_is_a_problem_beside_a_sound_one(
    doctor, thinker, own, params, cause
):
    models = deployment("sound", thinker.api_base), deployment("m", own(FakeServer()).api_base, params=params)
    result = doctor(config(*models), "--json")
    assert result.exit_code == 1
    assert [cause in found["problem"] for found in result.data["problems"]] == [True]


def test_hosted_and_embedding_models_need_no_guard(doctor, thinker):
    others = [
        deployment("hosted", "https://api.example.com/v1", "groq"),
        deployment("embedder", thinker.api_base, mode="embedding"),
    ]
    assert "No problems." in doctor(config(deployment("m", thinker.api_base), *others)).stdout


@pytest.mark.parametrize("mode", ["off", "observe"])
def test_a_model_that_is_unguarded_by_choice_is_a_warning(doctor, thinker, mode):
    result = doctor(config(deployment("a", thinker.api_base), deployment("b", thinker.api_base, guards={"mode": mode})))
    assert result.exit_code == 0
    assert "warning: b: " in result.stdout
    assert "No problems" not in result.stdout


@pytest.mark.parametrize(
    ("general", "in_environment", "fix"),
    [
        ({}, None, "set LITELLM_MASTER_KEY"),
        ({}, " ", "set LITELLM_MASTER_KEY"),
        ({}, "sk-1234", "set LITELLM_MASTER_KEY"),
        ({"master_key": "os.environ/NO_SUCH_KEY"}, "sk-sound", "set NO_SUCH_KEY"),
        ({"master_key": None}, "sk-sound", "set general_settings.master_key"),
        ({"master_key": 1234}, "sk-sound", "quote it"),
        ({"master_key": "sk-sound"}, None, None),
        ({"master_key": "os.environ/IN_THE_VAULT", "key_management_system": "hashicorp_vault"}, None, None),
        ({"dangerously_permit_weak_or_unset_master_key": True}, None, None),
    ],
)
def test_a_master_key_with_which_litellm_will_not_start_is_a_problem(
    doctor, thinker, monkeypatch, general, in_environment, fix
):
    monkeypatch.delenv("LITELLM_MASTER_KEY")
    env = {"LITELLM_MASTER_KEY": in_environment} if in_environment else {}
    data = doctor(config(deployment("m", thinker.api_base), general_settings=general), "--json", **env).data
    assert_only_fix(data["problems"], fix)
    assert bool(data["warnings"]) == ("dangerously" in str(general))


def test_a_model_that_ollama_lacks_is_a_problem_and_none_is_loaded(doctor, own):
    ollama = own(Ollama()).start()

    def fixes(*names):
        models = []
        for name in names:
            models.append(deployment(name, ollama.url, params={"model": f"ollama_chat/{name}"}, guards={}))
            models.append(deployment(name, ollama.api_base, params={"model": f"openai/{name}"}, guards={}))
        return [found["fix"] for found in doctor(config(*models), "--json").data["problems"]]

    assert "`ollama pull qwen`" in fixes("qwen")[0]
    ollama.create("qwen", scripted.model("thinker"))
    under_ollama_chat, under_openai = fixes("qwen", "QWEN:latest", "*", "qwen:9b")
    assert under_ollama_chat == under_openai
    assert "`ollama pull qwen:9b`" in under_openai
    assert "qwen:latest" in under_openai
    assert ollama.loaded() == {}


@pytest.mark.parametrize(
    ("kind", "listed", "found"),
    [
        (FakeVllm, {}, "problems"),
        (FakeLlama, {"status": {"value": "unloaded"}}, "problems"),
        (FakeLlama, {"status": {"value": "unloaded"}, "aliases": ["other"]}, None),
        (FakeLlama, {}, None),
        (FakeSglang, {}, None),
        (FakeServer, {}, "warnings"),
    ],
)
def test_a_model_that_is_not_listed_counts_where_the_server_minds(doctor, own, kind, listed, found):
    server = own(kind())
    server.overrides["/v1/models"] = replying({"data": [server.listing() | listed]})
    data = doctor(config(deployment("m", server.api_base, params={"model": "hosted_vllm/other"})), "--json").data
    for severity in ("problems", "warnings"):
        assert ("it has model" in str(data[severity])) == (severity == found)


@pytest.mark.parametrize(
    ("router", "shared", "warned"),
    [
        ({"fallbacks": [{"a": ["claude"]}]}, {}, ["a"]),
        ({}, {"fallbacks": [{"a": ["b"]}, {"b": ["anthropic/opus"]}]}, ["a", "b"]),
        ({}, {"default_fallbacks": ["claude"]}, ["a", "b"]),
        ({"fallbacks": [{"*": ["claude"]}, {"a": []}]}, {}, ["b"]),
        ({"fallbacks": [{"a": ["big"]}], "model_group_alias": {"big": "claude"}}, {}, ["a"]),
        ({"fallbacks": [{"a": ["claude"]}], "context_window_fallbacks": []}, {}, ["a"]),
        ({"fallbacks": [{"a": ["claude"]}]}, {"context_window_fallbacks": []}, []),
        ({"fallbacks": [{"a": ["claude"]}], "context_window_fallbacks": [{"b": ["claude"]}]}, {}, []),
        ({"fallbacks": [{"a": ["b"]}, {"b": ["a"]}, {"claude": ["a"]}]}, {}, []),
    ],
)
def test_it_warns_where_an_overflow_would_fall_back_to_a_hosted_model(doctor, thinker, router, shared, warned):
    models = [deployment(name, thinker.api_base) for name in "ab"]
    models += [deployment(name, "", "anthropic") for name in ("claude", "anthropic/*")]
    result = doctor(config(*models, router_settings=router, litellm_settings=shared), "--json")
    assert result.exit_code == 0
    assert [warning.split(": fallbacks")[0] for warning in result.data["warnings"]] == warned


@pytest.mark.parametrize("fallbacks", [["b"], [{"a": "b"}], {"a": ["b"]}, [{"a": ["b"], "b": ["a"]}]])
def test_fallbacks_that_litellm_refuses_are_a_problem(doctor, thinker, fallbacks):
    settings = config(deployment("a", thinker.api_base), router_settings={"fallbacks": fallbacks})
    assert ["will not start" in found["problem"] for found in doctor(settings, "--json").data["problems"]] == [True]


def test_an_overflow_does_fall_back_until_the_warning_is_followed(own, small):
    hosted = own(FakeServer())
    models = deployment("m", small.api_base), deployment("hosted", hosted.api_base, "deepseek")
    proxies = [
        own(Proxy()).spawn(config(*models, router_settings={"fallbacks": [{"m": ["hosted"]}]}, litellm_settings=fix))
        for fix in ({}, {"context_window_fallbacks": []})
    ]
    request = {"model": "m", "messages": [{"role": "user", "content": " the" * 3000}]}
    replies = [proxy.wait_until_ready().http.post("/v1/chat/completions", json=request) for proxy in proxies]
    assert ([reply.status_code for reply in replies], len(hosted.chats)) == ([200, 400], 1)


@pytest.mark.parametrize("place", ["headers", "extra_headers", "litellm_settings"])
def test_the_server_is_asked_with_the_deployments_headers(doctor, own, place):
    server = own(FakeVllm(key="right"))
    headers = {"Authorization": "os.environ/LAB_AUTH", "X-Tenant": 7}
    settings = config(deployment("m", server.api_base, params={place: headers}))
    if place == "litellm_settings":
        settings = config(deployment("m", server.api_base), litellm_settings={"headers": headers})
    result = doctor(settings, "--json", LAB_AUTH="Bearer right")
    assert result.data["problems"] == []
    assert {asked.headers["x-tenant"] for asked in server.received} == {"7"}


@pytest.mark.parametrize(
    ("params", "sections", "cause"),
    [
        ({"api_key": "sk-secret\u2019"}, {}, "its api_key has a character"),
        ({"api_key": "sk-secret\n"}, {}, "its api_key has a character"),
        ({"extra_headers": ["X-Key: sk-secret"]}, {}, "extra_headers is not a mapping"),
        ({"headers": {"X-Key: sk-secret": None}}, {}, "a name that no header can have"),
        ({"headers": {"X-Key": "sk-secrét"}}, {}, "X-Key in its headers has a value"),
        ({"headers": {"X-Key": "os.environ/NO_SUCH_KEY"}}, {}, "X-Key in its headers has no value"),
        ({"ssl_verify": "a\0"}, {}, "its ssl_verify can't be used"),
        ({}, {"environment_variables": {"KEY=sk-secret": "a"}}, "'KEY' in environment_variables"),
        ({}, {"environment_variables": {"": "a"}}, "'' in environment_variables"),
        ({}, {"environment_variables": {"KEY": "sk-secret\0"}}, "'KEY' in environment_variables"),
        ({}, {"environment_variables": {"all_proxy": "odd://sk-secret@127.0.0.1"}}, "network settings"),
        ({}, {"include": ["a\0.yaml"]}, "include should be a list of paths"),
    ],
)
def test_a_value_that_cannot_be_used_is_named_and_not_shown(doctor, thinker, caplog, params, sections, cause):
    result = doctor(config(deployment("m", thinker.api_base, params=params), **sections))
    assert (result.exit_code, caplog.text) == (1, "")
    assert cause in result.output
    assert "sk-secr" not in result.output


JUNK = [None, 1e999, "é\0\n\ud800", "os.environ/\ud800", ["é"], {1: [None]}, {"é=": "\0"}]


def test_no_value_in_any_place_gives_a_traceback(doctor, own, caplog):
    params = dict.fromkeys(["headers", "extra_headers", "custom_llm_provider", "litellm_credential_name", "max_tokens"])
    info = dict.fromkeys(["guards", "max_input_tokens", "mode", "supported_endpoints"])
    sound = config(
        deployment("m", own(FakeVllm()).api_base, params=params | {"ssl_verify": False}, **info),
        **dict.fromkeys(["environment_variables", "credential_list"]),
        general_settings={"master_key": None},
        router_settings={"fallbacks": [{"m": ["b"]}], "default_fallbacks": ["b"], "model_group_alias": {"b": "m"}},
        litellm_settings={"headers": None, "callback_settings": None},
        callback_settings={"guards": None},
        include=[],
    )

    def places(value, path=()):
        if isinstance(value, list):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            for key, inner in value.items():
                yield (*path, key)
                yield from places(inner, (*path, key))

    for *path, key in places(sound):
        for junk in JUNK:
            damaged = copy.deepcopy(sound)
            reduce(getitem, path, damaged)[key] = junk
            assert doctor(damaged, "--json").data, (path, key, junk)
    assert caplog.text == ""


def test_settings_for_all_models_are_read(doctor, small):
    guards = {"max_thinking_tokens": "os.environ/BUDGET"}
    result = doctor(
        config(deployment("m", small.api_base), callback_settings={"guards": guards}), "--json", BUDGET="99"
    )
    assert result.data["problems"] == []


def test_it_names_what_a_set_limit_will_refuse(doctor, thinker):
    routes = [
        {"path": "/all", "target": thinker.url, "include_subpath": True},
        {"path": "/generate", "target": f"{thinker.url}/completion"},
        {"path": "/count", "target": f"{thinker.url}/tokenize"},
        {"path": "/read", "target": thinker.url, "methods": ["GET"]},
        {"path": "/elsewhere", "target": "http://127.0.0.1:1/completion"},
        "junk",
    ]

    def found(**guards):
        model = deployment("m", thinker.api_base, guards=guards)
        return doctor(config(model, general_settings={"pass_through_endpoints": routes}), "--json").data

    for limit, value in {"max_thinking_tokens": 2000, "max_turn_seconds": 60, "effort_budgets": {"low": 9}}.items():
        data = found(**{limit: value})
        [note] = data["notes"]
        assert limit in note
        assert "/v1/completions" in note
        assert data["problems"] == []
        assert [warning.split()[-1] for warning in data["warnings"]] == ["/all", "/generate"]
    assert (found()["notes"], found()["warnings"]) == ([], [])
    assert found(max_thinking_tokens=2000, mode="observe")["notes"] == []


def test_a_setting_that_nothing_reads_is_shown_its_place(doctor, thinker):
    guards = {"max_thinking_tokens": 500}
    entry = deployment("m", thinker.api_base, params={"gaurds": guards}, guard=guards, on_thinking_cut="answer")
    settings = config(entry, guards=guards, litellm_settings=guards, callback_settings={"litellm-guards": guards})
    homes = {
        "guards": "callback_settings.guards",
        "litellm_settings.max_thinking_tokens": "callback_settings.guards",
        "callback_settings.litellm-guards": "callback_settings.guards",
        "m: litellm_params.gaurds": "model_info.guards",
        "m: model_info.guard": "model_info.guards",
        "m: model_info.on_thinking_cut": "model_info.guards",
    }
    for found, (key, home) in zip(doctor(settings, "--json").data["problems"], homes.items(), strict=True):
        assert found["problem"].startswith(f"{key} ")
        assert home in found["fix"]


def test_litellms_own_keys_are_not_taken_for_ours(doctor, thinker):
    entry = deployment("m", thinker.api_base, params={"guardrails": []}, mode="chat", max_output_tokens=9000)
    assert doctor(config(entry, guardrails=[], litellm={}), "--json").data["problems"] == []


@pytest.mark.parametrize(
    ("prefix", "key", "in_environment", "fix"),
    [
        ("openai", None, "", 'api_key: "none"'),
        ("openai", "os.environ/NO_SUCH_KEY", "", "set NO_SUCH_KEY"),
        ("openai", None, "sk-any", None),
        ("hosted_vllm", None, "", None),
    ],
)
def test_a_key_is_asked_for_where_litellm_needs_one(doctor, thinker, prefix, key, in_environment, fix):
    settings = config(deployment("m", thinker.api_base, prefix, {"api_key": key}))
    problems = doctor(settings, "--json", OPENAI_API_KEY=in_environment).data["problems"]
    assert_only_fix(problems, fix)


def test_it_notes_where_a_stock_client_gets_no_answer_and_passes(doctor, thinker):
    settings = {
        "auto": {},
        "stop": {"on_thinking_cut": "stop"},
        "no-rescue": {"rescue": False},
        "answer": {"rescue": False, "on_thinking_cut": "answer"},
    }
    models = [deployment(name, thinker.api_base, guards=guards) for name, guards in settings.items()]
    result = doctor(config(*models), "--json")
    notes = result.data["notes"]
    assert [note.split()[:2] for note in notes] == [["stop:", "on_thinking_cut"], ["no-rescue:", "rescue"]]
    assert ["answer" in found["guarded"] for found in result.data["models"]] == [True, False, False, True]
    assert result.exit_code == 0
    assert f"note: {notes[0]}" in doctor(config(*models)).stdout


def test_a_window_that_nothing_tells_is_a_warning(doctor, own):
    base = own(FakeServer()).api_base
    data = doctor(config(deployment("a", base), deployment("b", base, max_input_tokens=32768)), "--json").data
    [warning] = data["warnings"]
    assert warning.startswith("a: ")
    assert "max_input_tokens" in warning


def test_a_cloud_model_of_ollamas_counts_as_hosted(doctor, own):
    url = own(FakeOllama(65536)).url
    cloud = deployment("cloud", url, params={"model": "ollama_chat/big:cloud"})
    settings = config(deployment("m", url, "ollama_chat"), cloud, router_settings={"fallbacks": [{"m": ["cloud"]}]})
    data = doctor(settings, "--json").data
    assert data["problems"] == []
    assert ["hosted model cloud" in warning for warning in data["warnings"]] == [True]


def test_it_says_where_a_template_cannot_continue_after_cut_thinking(doctor, own, thinker):
    async def without_the_thought(request):
        return web.json_response({"prompt": "assistant\n<think>\n" * len((await request.json())["messages"])})

    dropping = own(Relay(thinker.url))
    broken = own(Relay(thinker.url))
    dropping.overrides["/apply-template"] = without_the_thought
    broken.overrides["/apply-template"] = hang
    guards = {"probe_timeout_seconds": 1}
    result = doctor(config(*(deployment("m", relay.api_base, guards=guards) for relay in (dropping, broken))), "--json")
    assert ["answer" in found["guarded"] for found in result.data["models"]] == [True, True]
    cannot, unchecked = result.data["notes"]
    assert "it is asked again for an answer" in cannot
    assert unchecked.endswith("after cut thinking: it did not answer in time")


@pytest.mark.parametrize("prefix", ["ollama_chat", "ollama"])
def test_ollama_needs_no_opt_in(doctor, own, prefix):
    [found] = doctor(config(deployment("m", own(FakeOllama()).url, prefix)), "--json").data["models"]
    assert (found["left_out"], found["server"], found["live_window"]) == (None, "ollama", 4096)


def test_a_name_stays_text(doctor, thinker):
    assert r"[/red]\x1b[2J" in doctor(config(deployment("[/red]\x1b[2J", thinker.api_base))).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"model_list:\n\t- api_key: sk-secret", "line 2 is not valid YAML"),
        (b"a: !!bool maybe", "not valid YAML"),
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


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(config(deployment("qwén", "", "anthropic"))))
    program = Path(sys.executable).with_name("litellm-guards")
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run([program, "doctor", path], env=env, capture_output=True, text=True)
    assert r"qw\xe9n" in result.stdout
    assert result.stderr == ""
