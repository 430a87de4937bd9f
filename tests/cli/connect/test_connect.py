"""What `connect` prints. tests/agents runs each real agent on it."""

import json
import shlex
import subprocess
import time
import tomllib
from importlib.metadata import version

import pytest
from aiohttp import web

from litellm_guards.cli.agents import CLIENTS
from rig.fakes.engines import FakeVllm
from rig.fakes.generic import HEALTHY, FakeServer
from rig.fakes.host import Host, failing
from rig.fakes.lm_studio import FakeLmStudio
from rig.process import free_port
from rig.proxy import MASTER_KEY


@pytest.fixture
def connect(command, proxy):
    def connect(agent, model, *flags, **env):
        named = ["--model", model] if model else []
        return command("connect", agent, "--url", proxy.api_base, *named, *flags, **env)

    return connect


@pytest.fixture
def applied(connect, tmp_path):
    """Runs the script in a shell, and gives the variables that it leaves."""

    def applied(agent, model):
        script = f"eval {shlex.quote(connect(agent, model).stdout)}; env -0"
        env = {"HOME": str(tmp_path / "my home"), "LITELLM_MASTER_KEY": MASTER_KEY}
        pairs = subprocess.check_output(["sh", "-ec", script], env=env, text=True).split("\0")
        return dict(pair.split("=", 1) for pair in pairs if pair)

    return applied


def test_each_agent_gets_the_live_window_and_the_name_as_text(applied, serve, thinker, tmp_path):
    name = """a/b'"$(touch x)`touch y`\\ {file:z} é😀"""
    serve(thinker, name=name, info={"max_input_tokens": 160000})
    home = tmp_path / "my home"

    claude = applied("claude-code", name)
    assert (claude["ANTHROPIC_MODEL"], claude["ANTHROPIC_AUTH_TOKEN"]) == (name, MASTER_KEY)
    assert claude["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "40192"
    assert claude["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "5024"

    opencode = applied("opencode", name)["OPENCODE_CONFIG_CONTENT"]
    assert "{file:" not in opencode
    limit = json.loads(opencode)["provider"]["litellm-guards"]["models"][name]["limit"]
    assert limit == {"context": 40192, "input": 40192, "output": 10048}

    applied("codex", name)
    codex = tomllib.loads((home / ".codex/litellm-guards.config.toml").read_text())
    assert codex["model"] == name
    assert codex["model_context_window"] == 40192
    assert codex["model_auto_compact_token_limit"] == 25120

    assert applied("pi", name)["PI_CODING_AGENT_DIR"] == str(home / ".pi/litellm-guards")
    [pi] = json.loads((home / ".pi/litellm-guards/models.json").read_text())["providers"]["litellm"]["models"]
    assert (pi["id"], pi["contextWindow"], pi["maxTokens"]) == (name, 40192, 10048)
    assert list(tmp_path.iterdir()) == [home]


@pytest.mark.parametrize(
    ("window", "guards", "limit", "budget"),
    [
        (32768, {}, 8192, "4096"),
        (262144, {}, 32000, None),
        (262144, {"max_output_tokens": 6000, "max_thinking_tokens": 1000}, 6000, None),
        (262144, {"context_cap": 20000, "max_thinking_tokens": 0}, 5000, None),
    ],
)
def test_the_limit_fits_the_window_and_the_cap_and_half_is_kept_for_the_answer(
    connect, serve, own, window, guards, limit, budget
):
    data = connect("pi", serve(own(FakeVllm(window=window)), **guards), "--json").data
    headers = json.loads(data["files"]["models.json"])["providers"]["litellm"]["headers"]
    assert data["output_limit"] == limit
    assert headers == ({"x-guards-max-thinking-tokens": budget} if budget else {})


def test_a_group_gets_its_smallest_window_and_a_small_one_a_note(connect, serve, small, thinker):
    group = serve(thinker, name=serve(small))
    result = connect("codex", group)
    assert "pass --window 40192" in result.stderr
    assert connect("codex", group, "--window", 99999, "--json").data["window"] == 40192
    assert "model_context_window = 2048\n" in result.stdout
    assert "32768" in result.stderr


@pytest.mark.parametrize("agent", CLIENTS)
def test_the_key_is_never_printed_and_the_script_asks_for_it(connect, serve, thinker, tmp_path, agent):
    model = serve(thinker)
    assert MASTER_KEY not in connect(agent, model).output + connect(agent, model, "--json").output
    result = connect(agent, model, "--key", MASTER_KEY, LITELLM_MASTER_KEY="sk-another")
    assert MASTER_KEY not in result.output
    run = subprocess.run(["sh", "-c", result.stdout], env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode != 0
    assert "LITELLM_PROXY_API_KEY: set it" in run.stderr


def test_a_model_with_no_window_takes_one_by_hand(connect, serve, own):
    server = own(FakeServer())
    model = serve(server)
    assert "pass --window" in connect("pi", model).stderr
    assert connect("pi", model, "--window", 20000, "--json").data["window"] == 20000
    assert server.chats == []


def test_a_model_that_is_not_loaded_is_loaded_for_its_window_unless_one_is_given(connect, serve, own):
    def load(_):
        server.is_loaded = True
        return HEALTHY

    server = own(FakeLmStudio(load, window=20000))
    server.is_loaded = False
    model = serve(server, info={"max_input_tokens": 99999})
    assert connect("pi", model, "--window", 30000, "--json").data["window"] == 30000
    assert server.chats == []
    assert [connect("pi", model, "--json").data["window"] for _ in range(2)] == [20000] * 2
    assert [server.limit(chat) for chat in server.chats] == [1]


def test_a_name_with_no_tag_finds_the_latest(connect, serve, thinker):
    serve(thinker, name="rum:latest")
    assert connect("claude", "rum", "--json").data["model"] == "rum:latest"


def test_claude_code_gets_the_model_in_each_role_and_a_note_on_a_name_of_its_makers(connect, serve, thinker):
    data = connect("claude-code", serve(thinker, name="claude-local"), "--json").data
    for name in ("ANTHROPIC_DEFAULT_FABLE_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"):
        assert data["variables"][name] == "claude-local"
    assert "starts with claude-" in data["notes"][-1]


def test_a_failure_says_why_and_stops_what_follows_the_eval(connect, serve, thinker):
    first = serve(thinker)
    second = serve(thinker)
    failures = {
        f"--model: this key has {first}, {second}": connect("pi", None),
        "qwen is not a guarded model": connect("pi", "qwen"),
        "in LITELLM_MASTER_KEY": connect("pi", first, LITELLM_MASTER_KEY="sk-wrong"),
        "in LITELLM_PROXY_API_KEY": connect("pi", first, LITELLM_PROXY_API_KEY="sk-wrong"),
        "as LITELLM_PROXY_API_KEY": connect("pi", first, LITELLM_MASTER_KEY=""),
        "no header can hold": connect("pi", first, LITELLM_MASTER_KEY="sk-é"),
        "not one that an agent's config can hold": connect("pi", "a\nb", "--window", 20000),
    }
    for cause, result in failures.items():
        assert (result.exit_code, result.stdout) == (1, "false\n")
        assert cause in result.stderr


@pytest.mark.parametrize("typed", [[], ["cladue"], ["pi", "--modle", "x"], ["pi", "--window", "64k"]], ids=str)
def test_a_wrong_option_stops_what_follows_the_eval_too(command, typed):
    result = command("connect", *typed)
    assert (result.exit_code, result.stdout) == (2, "false\n")


def test_the_users_edits_stay_and_are_never_printed(connect, applied, serve, own, tmp_path):
    first = serve(own(FakeVllm(window=32768)))
    second = serve(own(FakeVllm(window=262144)))
    home = tmp_path / "my home"
    profile = home / ".codex/litellm-guards.config.toml"
    models, settings = (home / f".pi/litellm-guards/{name}.json" for name in ("models", "settings"))
    applied("codex", first)
    applied("pi", first)
    added = '\n# mine\nmodel_reasoning_effort = "low"\n\n[projects."/work"]\ntrust_level = "trusted"\n'
    profile.write_text(("\ufeff" + profile.read_text() + added).replace("\n", "\r\n"))
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"theme": "light"}))
    edited = json.loads(models.read_text())
    edited["providers"]["mine"] = {"apiKey": "sk-mine"}
    edited["providers"]["litellm"]["models"][0]["input"] = ["text", "image"]
    models.write_text(json.dumps(edited))

    assert "sk-mine" not in connect("pi", first).output
    applied("pi", first)
    assert json.loads(models.read_text()) == edited

    applied("codex", second)
    applied("pi", second)
    codex = tomllib.loads(profile.read_text())
    assert codex["model"] == second
    assert codex["model_reasoning_effort"] == "low"
    assert list(codex["projects"]) == ["/work"]
    assert codex["model_providers"]["litellm-guards"]["http_headers"] == {"x-guards-max-output-tokens": "32000"}
    assert "# mine" in profile.read_text()
    assert [json.loads(settings.read_text())[name] for name in ("defaultModel", "theme")] == [second, "light"]
    assert json.loads(models.read_text())["providers"]["litellm"]["headers"] == {}

    applied("codex", first)
    assert (
        "x-guards-max-thinking-tokens"
        in tomllib.loads(profile.read_text())["model_providers"]["litellm-guards"]["http_headers"]
    )

    profile.write_text("[model_providers.litellm-guards]\nrequest_max_retries = 1\nbase_url = 'old'\n")
    applied("codex", first)
    provider = tomllib.loads(profile.read_text())["model_providers"]["litellm-guards"]
    assert provider["request_max_retries"] == 1
    assert provider["base_url"].endswith("/v1")

    models.write_text("{ torn")
    with pytest.raises(subprocess.CalledProcessError):
        applied("pi", first)
    assert models.read_text() == "{ torn"


def test_any_other_client_gets_openais_variables_and_the_sizes(applied, proxy, serve, thinker):
    model = serve(thinker)
    variables = applied("other", model)
    openai = [variables[f"OPENAI_{name}"] for name in ("BASE_URL", "API_KEY", "MODEL")]
    sizes = [variables[f"LITELLM_GUARDS_{name}"] for name in ("CONTEXT_WINDOW", "OUTPUT_LIMIT", "COMPACT_AT")]
    assert (openai, sizes) == ([proxy.api_base, MASTER_KEY, model], ["40192", "10048", "25120"])


def test_only_a_client_that_may_never_compact_is_told_of_trim(connect, serve, thinker):
    model = serve(thinker)
    assert ["on_overflow" in str(connect(client, model, "--json").data) for client in ("other", "pi")] == [True, False]


def test_a_model_that_a_wildcard_serves_gets_its_window_and_limits(connect, serve, thinker):
    serve(thinker, name="wild/*", params={"model": "hosted_vllm/*"}, max_output_tokens=6000)
    data = connect("pi", "wild/qwen", "--json").data
    assert data["model"] == "wild/qwen"
    assert data["window"] == 40192
    assert data["output_limit"] == 6000
    assert data["notes"] == []


def test_it_waits_for_a_proxy_that_is_starting(command, proxy, serve, own, thinker, monkeypatch):
    class Gateway(Host):
        async def handle(self, request):
            if len(self.received) == 1:
                return await failing(502)(request)
            return web.json_response(proxy.http.get(request.path).json())

    serve(thinker)
    port = free_port()
    never = command("connect", "pi", "--url", f"127.0.0.1:{port}", "--wait", 0)
    assert never.stdout == "false\n"
    assert "can't reach a proxy" in never.stderr
    gateways = []

    def start_at_first_wait(_):
        if not gateways:
            gateways.append(own(Gateway(port=port)))

    monkeypatch.setattr(time, "sleep", start_at_first_wait)
    result = command("connect", "pi", "--url", f"127.0.0.1:{port}", "--json")
    assert (result.data["window"], result.stderr.count("120 s")) == (40192, 1)


def test_the_version(command):
    assert command("--version").stdout == f"litellm-guards {version('litellm-guards')}\n"
