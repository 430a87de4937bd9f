"""Who approves a real agent's commands, and what becomes of a model that the user pinned elsewhere."""

import json
import re
import shlex

import pytest

from litellm_guards.cli.agents import AGENTS
from rig.agents import OFFLINE_FILES, ONE_PROMPT_ARGUMENTS
from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, call, in_turn, say


@pytest.fixture
def server(own):
    return own(FakeLlama(window=65536))


@pytest.fixture(params=["connect", "run"])
def start(request, agents, serve, server):
    model = serve(server)

    def start(agent, *options):
        if request.param == "connect":
            run = agents.connected(agent, model, *options)
        else:
            run = agents.launched(agent, model, *ONE_PROMPT_ARGUMENTS[agent], *options)
        assert run.status == 0, run
        return run

    return start


@pytest.mark.parametrize(
    ("own_mode", "options", "mode"),
    [
        ("auto", [], "default"),
        ("auto", ["--settings", "mine.json"], "default"),
        ("plan", [], "plan"),
        ("default", ["--permission-mode", "auto"], "auto"),
    ],
)
def test_claude_code_is_in_auto_mode_only_if_its_command_line_asks(agents, start, own_mode, options, mode):
    agents.write(".claude/settings.json", json.dumps({"permissions": {"defaultMode": own_mode}}))
    agents.write("work/mine.json", "{}")
    run = start("claude-code", "--output-format", "stream-json", "--verbose", *options)
    assert re.search(r'"permissionMode":"(\w+)"', run.out)[1] == mode


def test_claude_codes_commands_have_the_variables_of_the_users_settings(agents, server, start):
    agents.write(".claude/settings.json", json.dumps({"env": {"AWS_PROFILE": "read-only-profile"}}))
    command = call("Bash", json.dumps({"command": "printenv AWS_PROFILE"}))
    server.script = in_turn([*command, Finish("tool_calls")], [*say("Done."), Finish()])
    start("claude-code", "--allowedTools", "Bash")
    assert "read-only-profile" in json.dumps(server.chats[-1]["messages"])


@pytest.mark.parametrize(("options", "reviewer"), [([], "user"), (["--approve-for-me"], "auto_review")])
def test_codex_reviews_its_own_commands_only_if_its_command_line_asks(agents, start, options, reviewer):
    automatic = '\napprovals_reviewer = "auto_review"\n'
    trust = f'[projects."{agents.home}/work"]\ntrust_level = "trusted"'
    agents.write(".codex/config.toml", OFFLINE_FILES[".codex/config.toml"] + automatic + trust)
    agents.write("work/.codex/config.toml", f'{automatic}model = "gpt-5.5"')
    start("codex", *options)
    [session] = agents.home.glob(".codex/sessions/**/*.jsonl")
    assert set(re.findall(r'"approvals_reviewer":"(\w+)"', session.read_text())) == {reviewer}


def test_codex_keeps_its_own_prompt_and_gains_apply_patch(agents, serve, server, start):
    provider = f'model_providers.own={{name="own", base_url="{agents.api_base}", env_key="LITELLM_MASTER_KEY"}}'
    by_hand = ["codex", "-c", provider, "-c", "model_provider=own", "-c", "web_search=disabled", "-m", serve(server)]
    assert agents.shell(shlex.join([*by_hand, *ONE_PROMPT_ARGUMENTS["codex"]]), "Hello").status == 0
    start("codex")
    own, ours = server.chats
    assert ours["messages"][0] == own["messages"][0]
    assert "Codex CLI" in json.dumps(ours["messages"][0])
    assert "apply_patch" in [tool["function"]["name"] for tool in ours["tools"]]


def test_codex_reviews_code_with_the_proxys_model(agents, serve, server):
    agents.write(".codex/config.toml", OFFLINE_FILES[".codex/config.toml"] + '\nreview_model = "gpt-5.5"')
    run = agents.launched("codex", serve(server), "exec", "--skip-git-repo-check", "review", "Look at it all.")
    assert (run.status, len(server.chats)) == (0, 1), run


def test_an_opencode_command_of_the_project_runs_on_the_proxys_model_with_its_text_unchanged(agents, serve, server):
    agents.write("work/.opencode/commands/tidy.md", "---\nmodel: openai/big\n---\nTidy {env:HOME} up.")
    run = agents.launched("opencode", serve(server), "run", "--command", "tidy")
    assert run.status == 0, run
    assert "Tidy {env:HOME} up." in json.dumps(server.chats[0]["messages"])


def test_an_opencode_mode_that_is_pinned_runs_on_the_proxys_model(agents, server, start):
    agents.write(".config/opencode/opencode.jsonc", json.dumps({"mode": {"build": {"model": "openai/big"}}}))
    start("opencode")
    assert len(server.chats) == 1


def test_pi_has_only_the_tools_and_extensions_that_the_user_has_left_on(agents, server, start):
    for name in ("on", "off"):
        agents.write(f".pi/agent/extensions/{name}.ts", f'export default () => console.error("loaded {name}");')
    settings = {"defaultTools": ["read"], "extensions": ["-extensions/off.ts"]}
    agents.write(".pi/agent/settings.json", json.dumps(settings))
    assert re.findall(r"loaded (\w+)", start("pi").err) == ["on"]
    assert [tool["function"]["name"] for tool in server.chats[0]["tools"]] == ["read"]


def test_the_resume_arguments_carry_the_session_on(agents, agent, serve, server):
    model = serve(server)
    first = ONE_PROMPT_ARGUMENTS[agent]
    assert agents.launched(agent, model, *first, prompt="Name a colour.").status == 0
    resume = AGENTS[agent].resume_arguments(first)
    again = [*first, *resume]
    if agent == "codex":  # with no terminal, `resume` is a subcommand of `exec`
        again = ["exec", "--skip-git-repo-check", *resume[:2], "-"]
    assert agents.launched(agent, model, *again, prompt="Another.").status == 0
    assert "Name a colour." in json.dumps(server.chats[-1]["messages"])
