"""A set-up is laid over what the user has given the agent, and loses none of it."""

import json
import os
import shlex
import subprocess
import tomllib
from dataclasses import replace
from itertools import pairwise

import pytest

from litellm_guards.cli.agents import AGENTS, ProxyModel, claude_code
from litellm_guards.cli.agents.overlay import parsed
from litellm_guards.cli.connect.script import shell_lines
from litellm_guards.cli.output import InputError

TARGET = ProxyModel("http://127.0.0.1:1", "m{file:x}", 65536, 8000, 8000, None)
BUDGET = "x-guards-max-thinking-tokens: 4000"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in (
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "PI_CODING_AGENT_DIR",
        "XDG_CONFIG_HOME",
        "OPENCODE_CONFIG",
        "OPENCODE_CONFIG_DIR",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(claude_code, "POLICY_FOLDERS", [tmp_path / "policy"])

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def applied(agent, shown="", **env):
    script = "\n".join([*shell_lines(AGENTS[agent].set_up(TARGET)), f'status=$?; printf %s "{shown}"; exit $status'])
    assert "sk-mine" not in script
    result = subprocess.run(["sh", "-uc", script], env=env, capture_output=True, text=True)
    return result.returncode, result.stdout


def test_claude_code_gets_a_file_of_settings_as_it_is_and_json_with_ours_over_it(write, tmp_path):
    text = json.dumps({"theme": "light", "env": {"MINE": "1", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "64000"}})
    for given in (["--settings", text], [f"--settings={text}"]):
        launch = AGENTS["claude-code"].launch(TARGET, {}, tmp_path, "-p", *given, "--", "--settings")
        option, value, *others = launch.arguments
        assert (option, others) == ("--settings", ["-p", "--", "--settings"])
        settings = json.loads(value)
        assert (settings["theme"], settings["env"]["MINE"]) == ("light", "1")
        assert settings["env"]["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "8000"

    write("mine.json", f"\ufeff{text}\r\n")
    launch = AGENTS["claude-code"].launch(TARGET, {}, tmp_path, "-p", "--settings=mine.json")
    assert launch.arguments[:2] == ["--settings", "mine.json"]
    assert "mine.json sets CLAUDE_CODE_MAX_OUTPUT_TOKENS" in launch.notes[-1]

    for given, cause in [(["--settings=no.json"], "no.json"), (["--settings={"], "JSON"), (["--settings"], "a value")]:
        with pytest.raises(InputError, match=cause):
            AGENTS["claude-code"].launch(TARGET, {}, tmp_path, *given)


@pytest.mark.parametrize("file", ["managed-settings.json", "managed-settings.d/10-route.json"])
@pytest.mark.parametrize(
    ("policy", "setting"),
    [
        ({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:2"}}, "ANTHROPIC_BASE_URL"),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}, "CLAUDE_CODE_USE_BEDROCK"),
        ({"availableModels": ["sonnet"]}, "availableModels"),
    ],
)
def test_an_administrators_choice_of_provider_or_model_is_not_overridden(write, tmp_path, file, policy, setting):
    write(f"policy/{file}", json.dumps(policy))
    with pytest.raises(InputError, match=setting):
        AGENTS["claude-code"].set_up(TARGET)
    with pytest.raises(InputError, match=setting):
        AGENTS["claude-code"].launch(TARGET, {}, tmp_path)


def test_the_variables_that_claude_code_would_drop_are_passed_on_but_never_a_projects(write, tmp_path):
    own = {"AWS_PROFILE": "readonly", "CLAUDE_CODE_OAUTH_TOKEN": "sk-mine", "HTTPS_PROXY": "mine"}
    write("home/.claude/settings.json", json.dumps({"env": own}))
    write("policy/managed-settings.json", json.dumps({"env": {"HTTPS_PROXY": "the administrator's"}}))
    write(".claude/settings.json", json.dumps({"env": {"AWS_REGION": "a", "LD_PRELOAD": "b"}}))
    launch = AGENTS["claude-code"].launch(TARGET, {}, tmp_path)
    assert launch.variables["AWS_PROFILE"] == "readonly"
    assert launch.variables["HTTPS_PROXY"] == "the administrator's"
    assert "127.0.0.1" in launch.variables["NO_PROXY"]
    assert launch.variables.keys().isdisjoint(["CLAUDE_CODE_OAUTH_TOKEN", "AWS_REGION", "LD_PRELOAD"])
    assert "AWS_REGION" in str(launch.notes)
    assert "AWS_PROFILE" not in AGENTS["claude-code"].launch(TARGET, {}, tmp_path, "--setting-sources=local").variables


def test_a_variable_that_is_no_text_is_passed_on_as_json_writes_it_and_a_null_is_none(write, tmp_path):
    write("home/.claude/settings.json", json.dumps({"env": {"A": True, "B": 5, "HTTPS_PROXY": None}}))
    variables = AGENTS["claude-code"].launch(TARGET, {}, tmp_path).variables
    assert [variables.get(name) for name in ("A", "B", "HTTPS_PROXY")] == ["true", "5", None]


def test_a_policy_that_allows_the_proxy_is_no_obstacle(write):
    variables = {"ANTHROPIC_BASE_URL": f"{TARGET.root}/", "CLAUDE_CODE_USE_VERTEX": "0"}
    write("policy/managed-settings.json", json.dumps({"env": variables, "availableModels": [TARGET.model]}))
    assert AGENTS["claude-code"].set_up(TARGET).variables["ANTHROPIC_BASE_URL"] == TARGET.root


@pytest.mark.parametrize(("own_mode", "modes"), [(None, ["default"]), ("auto", ["default"]), ("plan", [])])
def test_beside_a_file_of_settings_auto_mode_is_off_by_an_option_that_no_policy_drops(write, tmp_path, own_mode, modes):
    write("home/.claude/settings.json", json.dumps({"permissions": {"defaultMode": own_mode}}))
    write("mine.json", "{}")
    words = AGENTS["claude-code"].launch(TARGET, {}, tmp_path, "--settings", "mine.json").arguments
    assert [value for option, value in pairwise(words) if option == "--permission-mode"] == modes


def test_codex_gets_all_of_its_settings_before_the_subcommand(tmp_path):
    launch = AGENTS["codex"].launch(TARGET, {}, tmp_path, "exec", "-c", "a=1", "--config=b=2", "-cd=3", "--color")
    assert launch.arguments[-8:] == ["-c", "a=1", "-c", "b=2", "-c", "d=3", "exec", "--color"]


@pytest.mark.parametrize(("slug", "is_kept"), [(TARGET.model, True), ("another", False)])
def test_codex_keeps_the_users_catalog_if_that_has_the_model(write, tmp_path, slug, is_kept):
    write("home/.codex/config.toml", 'model_catalog_json = "mine.json"')
    path = write("home/.codex/mine.json", json.dumps({"models": [{"slug": slug}]}))
    assert (f'model_catalog_json = "{path}"' in AGENTS["codex"].launch(TARGET, {}, tmp_path).arguments) == is_kept


def test_a_codex_that_does_not_tell_its_prompt_gets_no_catalog(write, tmp_path):
    write("bin/codex", "#!/bin/sh\nexit 2").chmod(0o755)
    launch = AGENTS["codex"].launch(TARGET, {"PATH": str(tmp_path / "bin")}, tmp_path)
    assert "model_catalog_json" not in str(launch.arguments)
    assert "apply_patch" in launch.notes[0]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_key_is_in_no_argument_where_other_users_could_read_it(tmp_path, agent):
    launch = AGENTS[agent].launch(replace(TARGET, key_variable="KEY"), {"KEY": "sk-proxy"}, tmp_path)
    assert "sk-proxy" not in str(launch.arguments)


def test_a_file_that_wins_over_connect_is_named_and_a_harmless_one_is_not(write):
    harmless = {"MINE": "1", "ANTHROPIC_BASE_URL": "elsewhere", "API_TIMEOUT_MS": TARGET.timeout_ms}
    write(".claude/settings.json", json.dumps({"env": harmless}))
    local = write(".claude/settings.local.json", '{"env": {"API_TIMEOUT_MS": 1}}')
    notes = AGENTS["claude-code"].set_up(TARGET).notes
    assert [note.split(", which")[0] for note in notes if " sets " in note] == [f"{local} sets API_TIMEOUT_MS"]


@pytest.mark.parametrize(
    ("agent", "typed", "is_added_to"),
    [
        ("claude-code", ["-p", "a *", "--permission-mode auto"], True),
        ("codex", ["exec", "-p", "litellm-guards"], True),
        ("codex", ["exec", "litellm-guards"], False),
        ("pi", [], True),
        ("pi", ["install", "npm:a"], False),
    ],
)
def test_a_wrapper_passes_the_users_arguments_on_to_the_real_agent(write, tmp_path, agent, typed, is_added_to):
    program = write(f"my bin/{AGENTS[agent].program}", '#!/bin/sh\nfor word; do echo "$word"; done')
    program.chmod(0o755)
    write(".pi/settings.json", "{}")
    lines = list(shell_lines(AGENTS[agent].set_up(TARGET)))
    script = "\n".join([*lines, *lines, shlex.join([program.name, *typed])])  # connected twice
    env = {"HOME": str(tmp_path), "PATH": f"{program.parent}:{os.defpath}"}
    words = subprocess.check_output(["sh", "-ec", script], env=env, text=True, timeout=60).splitlines()
    added = len(words) - len(typed)
    assert words[added:] == typed
    assert bool(added) == is_added_to


@pytest.mark.parametrize(
    ("agent", "given", "resuming"),
    [
        (
            "claude-code",
            "Fix it --settings a.json --verbose --disallowedTools Bash Edit --tools=Read -- --agent x",
            "--settings a.json --verbose --disallowedTools Bash Edit --tools=Read --continue",
        ),
        ("codex", "resume --last -s read-only Fix", "resume --last --include-non-interactive -s read-only"),
        ("claude-code", "-p --restricted Fix --a-new-rule strict", "--restricted --a-new-rule strict --continue"),
        ("codex", "exec --json -sread-only Fix", "resume --last --include-non-interactive -sread-only"),
        ("opencode", "run --pure Fix --dir sub", "sub --pure --continue"),
        ("opencode", "run --agent plan Fix", "--agent plan --continue"),
        ("pi", "--continue -e gate.ts -nt Fix", "-e gate.ts -nt --continue"),
    ],
)
def test_a_resumed_session_keeps_its_restrictions_and_not_its_prompt(agent, given, resuming):
    assert AGENTS[agent].resume_arguments(given.split()) == resuming.split()


def test_each_agent_and_command_of_opencode_that_is_pinned_gets_our_model(write, tmp_path):
    config = {"agent": {"a": {"model": "x/y"}, "free": {}}, "command": {"c": {"model": "x/y", "template": "{file:t}"}}}
    write("home/.config/opencode/opencode.jsonc", f"\ufeff// mine\n{json.dumps(config)}")
    write("sub/opencode.json", '{"mode": {"b": {"model": "x/y"}}}')
    write(".opencode/agents/team/d.md", "\ufeff---\r\ndescription: Use when: stuck\r\nmodel: x/y\r\n---\r\nHelp.")
    write(".opencode/agent/file.md", "---\nname: 'e'  # mine\nmodel: x/y\n---\n")
    write(".opencode/agent/unpinned.md", "Says\nmodel: x/y")
    write(".opencode/opencode.json", "{ torn")

    def pinned(text):
        config = json.loads(text)
        return {*config["agent"], *config.get("mode", ())} - {
            "build",
            "plan",
            "general",
            "explore",
            "compaction",
            "title",
        }

    [under_run] = AGENTS["opencode"].launch(TARGET, {}, tmp_path, "sub").variables.values()
    assert pinned(under_run) == {"a", "b", "team/d", "e"}
    assert json.loads(under_run)["command"]["c"]["template"] == f"{{file:{tmp_path}/home/.config/opencode/t}}"
    [under_connect] = AGENTS["opencode"].set_up(TARGET).variables.values()
    assert pinned(under_connect) == {"a"}


def test_pi_under_connect_loads_the_users_extensions_from_where_they_are(write, tmp_path):
    packages = ["npm:@a/b@1.0", "git:host.test/a/b@v1", "https://host.test/a/c.git", {"source": "d", "skills": []}]
    folder = write("home/.pi/agent/settings.json", json.dumps({"packages": packages, "extensions": ["~/e.ts"]})).parent
    ours = write("home/.pi/litellm-guards/settings.json", '{"packages": ["npm:added"]}')
    for _ in range(2):
        assert applied("pi", HOME=str(tmp_path / "home"))[0] == 0
    settings = json.loads(ours.read_text())
    assert settings["extensions"] == [f"{folder}/extensions", f"{tmp_path}/home/e.ts"]
    assert settings["packages"] == [
        "npm:added",
        f"{folder}/npm/node_modules/@a/b",
        f"{folder}/git/host.test/a/b",
        f"{folder}/git/host.test/a/c",
        {"source": f"{folder}/d", "skills": []},
    ]


def test_pis_own_folder_is_remembered_in_a_connected_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", "~/mine")
    first = AGENTS["pi"].set_up(TARGET)
    for name, value in first.variables.items():
        monkeypatch.setenv(name, os.path.expandvars(value))
    assert AGENTS["pi"].set_up(TARGET) == first
    assert AGENTS["pi"].launch(TARGET, os.environ, tmp_path).variables["PI_CODING_AGENT_DIR"] == f"{tmp_path}/home/mine"


def test_the_users_headers_stay(write, tmp_path):
    name = "ANTHROPIC_CUSTOM_HEADERS"
    mine = {name: "X-Mine: sk-mine\r\nX-Guards-Max-Thinking-Tokens: 9\nX-Auth-Token: a\nCookie: b"}
    assert applied("claude-code", f"${name}", **mine) == (0, f"X-Mine: sk-mine\n{BUDGET}")
    assert AGENTS["claude-code"].launch(TARGET, mine, tmp_path).variables[name] == f"X-Mine: sk-mine\n{BUDGET}"
    write(".claude/settings.json", json.dumps({"env": {name: "Authorization: for another proxy\nX-Author: a"}}))
    assert AGENTS["claude-code"].launch(TARGET, mine, tmp_path).variables[name] == f"X-Author: a\n{BUDGET}"


def test_the_users_opencode_config_stays(tmp_path):
    name = "OPENCODE_CONFIG_CONTENT"
    mine = {name: '{"model": "old", /* mine */ "provider": {"mine": {"key": "sk-mine", "url": "{env:A}//b"}},}'}
    launch = AGENTS["opencode"].launch(TARGET, mine, tmp_path)
    for text in (applied("opencode", f"${name}", **mine)[1], launch.variables[name]):
        assert json.loads(text)["provider"]["mine"] == {"key": "sk-mine", "url": "{env:A}//b"}
        assert json.loads(text)["model"].endswith(TARGET.model)
        assert "{file:" not in text
    assert applied("opencode", f"${name}", **{name: "{ torn"}) == (1, "{ torn")
    with pytest.raises(InputError, match=name):
        AGENTS["opencode"].launch(TARGET, {name: "[]"}, tmp_path)


def test_comments_in_pis_models_stay(write, tmp_path):
    models = write(".pi/litellm-guards/models.json", '{"providers": { // mine\n"mine": {"baseUrl": "http://a"},}}')
    assert applied("pi", HOME=str(tmp_path))[0] == 0
    text = models.read_text()
    providers = parsed(text)["providers"]
    assert providers["mine"] == {"baseUrl": "http://a"}
    assert "litellm" in providers
    assert "// mine" in text


@pytest.mark.parametrize(
    "mine", ["mine = 1", '[model_providers.other]\nenv_key = "OTHER"', '[profiles.a]\nmodel = "b"']
)
def test_comments_in_codexs_profile_stay(write, tmp_path, mine):
    profile = write(".codex/litellm-guards.config.toml", f"# mine\n{mine}\n")
    for _ in range(2):
        assert applied("codex", HOME=str(tmp_path))[0] == 0
    text = profile.read_text()
    assert text.count("# mine") == 1
    assert mine in text
    assert tomllib.loads(text)["model"] == TARGET.model
