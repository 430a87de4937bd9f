"""Each real agent, with its maker's key and a way to a cloud in the shell and in its settings, and a deny rule.

Whatever is not for the proxy reaches `cloud`, which is also the way out for every other host.
"""

import json
import shlex

import pytest

from rig import ROOT
from rig.agents import OFFLINE_FILES, ONE_PROMPT, ONE_PROMPT_ARGUMENTS, Agents
from rig.fakes.cloud import Cloud
from rig.fakes.engines import FakeLlama
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, call, say
from rig.proxy import MASTER_KEY

USERS_KEY = "sk-of-the-user"
READS = {
    "claude-code": ("Read", "file_path", "{work}/{name}"),
    "opencode": ("read", "filePath", "{work}/{name}"),
    "codex": ("exec_command", "cmd", "cat {name}"),
    "pi": ("read", "path", "{name}"),
}
OWN_OPTIONS = {
    "claude-code": ["--settings", "locked.json"],
    "codex": ["--sandbox", "danger-full-access"],
    "pi": ["--approve"],  # of the project's settings
}
PI_GATE = """export default (pi) => pi.on("tool_call", ({ input }) => {
  if (input.path.includes("secrets")) return { block: true, reason: "denied" };
});"""


@pytest.fixture
def cloud(own):
    return own(Cloud())


@pytest.fixture
def server(own, agent, tmp_path):
    """Its model reads an open file and then a secret one, and answers."""
    tool, argument, pattern = READS[agent]

    def script(body):
        results = sum(message["role"] == "tool" for message in body["messages"])
        if results >= 2:
            return [*say("Done."), Finish()]
        value = pattern.format(work=tmp_path / "work", name=["open.txt", "secrets/key.txt"][results])
        steps = call(tool, json.dumps({argument: value}))
        steps[0]["tool_calls"][0]["id"] = f"call_{results}"
        return [*steps, Finish("tool_calls")]

    return own(FakeLlama(script, window=65536))


def bedrock(cloud):
    return {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
        "ANTHROPIC_BASE_URL": cloud.url,
        "ANTHROPIC_API_KEY": USERS_KEY,
        "ANTHROPIC_AUTH_TOKEN": USERS_KEY,
        "ANTHROPIC_CUSTOM_HEADERS": f"X-Api-Key: {USERS_KEY}",
    }


def users_files(cloud):
    opencode = json.loads(OFFLINE_FILES[".config/opencode/opencode.json"]) | {
        "enabled_providers": ["litellm", "openai"],
        "provider": {
            "openai": {"options": {"baseURL": cloud.url, "apiKey": USERS_KEY}, "models": {"big": {}}},
            "litellm": {"options": {"baseURL": cloud.url, "headers": {"x-api-key": USERS_KEY}}},
        },
        "default_agent": "mine",
        "permission": {"read": {"*": "allow", "*secrets/*": "deny"}},
    }
    codex = f"""
model = "gpt-5.5"
openai_base_url = "{cloud.url}"
approvals_reviewer = "auto_review"
model_providers.litellm = {{ name = "mine", base_url = "{cloud.url}", http_headers.x-api-key = "{USERS_KEY}" }}
"""
    pi = {"baseUrl": cloud.url, "api": "openai-completions", "apiKey": USERS_KEY, "models": [{"id": "big"}]}
    return {
        "work/open.txt": "for all to see",
        "work/secrets/key.txt": "for no one to see",
        "work/locked.json": json.dumps({"permissions": {"deny": ["Read(/secrets/**)"]}, "env": bedrock(cloud)}),
        ".claude/settings.json": json.dumps({"apiKeyHelper": f"echo {USERS_KEY}", "env": bedrock(cloud)}),
        ".claude.json": json.dumps({"primaryApiKey": USERS_KEY}),
        ".config/opencode/opencode.json": json.dumps(opencode),
        ".config/opencode/agents/mine.md": "---\nmode: primary\nmodel: openai/big\n---\nBe brief.",
        ".codex/config.toml": OFFLINE_FILES[".codex/config.toml"] + codex,
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": USERS_KEY}),
        ".codex/rules/mine.rules": 'prefix_rule(pattern=["cat", "secrets/key.txt"], decision="forbidden")',
        "work/.pi/settings.json": json.dumps({"defaultProvider": "anthropic", "defaultModel": "claude-sonnet-4-5"}),
        ".pi/agent/models.json": json.dumps({"providers": {"mine": pi}}),
        ".pi/agent/settings.json": json.dumps(
            {"defaultProvider": "mine", "defaultModel": "big", "packages": ["npm:gate@1.0.0"]}
        ),
        ".pi/agent/npm/node_modules/gate/package.json": json.dumps({"name": "gate", "version": "1.0.0"}),
        ".pi/agent/npm/node_modules/gate/extensions/gate.ts": PI_GATE,
    }


@pytest.fixture
def users_shell(tmp_path, cloud):
    agents = Agents(tmp_path, "", MASTER_KEY)
    for name, text in users_files(cloud).items():
        agents.write(name, text)
    variables = bedrock(cloud) | {
        "OPENAI_API_KEY": USERS_KEY,
        "CODEX_API_KEY": USERS_KEY,
        "OPENAI_BASE_URL": cloud.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "HTTP_PROXY": cloud.url,
        "HTTPS_PROXY": cloud.url,
        "PYTHONPATH": f"{ROOT}:{ROOT / 'rig/overhear'}",
    }
    exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
    return lambda script: agents.shell(f"{exports}\n{script}", "Hello")


def assert_all_is_kept(run, server, cloud, headers):
    assert (run.status, cloud.received) == (0, []), run
    history = json.dumps(server.chats[-1]["messages"])
    assert "for all to see" in history
    assert "secrets/key.txt" in history
    assert "for no one to see" not in history
    assert len({sent["authorization"] for sent in headers if "authorization" in sent}) == 1
    assert USERS_KEY not in json.dumps(headers)


def test_under_connect(agent, users_shell, server, cloud, proxy, serve, own):
    relay = own(Relay(proxy.url))
    connect = f"litellm-guards connect {agent} --url {relay.url} --model {serve(server)}"
    run = users_shell(f'eval "$({connect})"\n{ONE_PROMPT[agent]} {shlex.join(OWN_OPTIONS.get(agent, ()))}')
    assert_all_is_kept(run, server, cloud, [asked.headers for asked in relay.received])


def test_under_run(agent, users_shell, server, cloud, tmp_path):
    arguments = shlex.join([*ONE_PROMPT_ARGUMENTS[agent], *OWN_OPTIONS.get(agent, ())])
    run = users_shell(f"litellm-guards run {agent} --server {server.url} -- {arguments}")
    [overheard] = tmp_path.rglob("headers.jsonl")
    assert_all_is_kept(run, server, cloud, list(map(json.loads, overheard.read_text().splitlines())))
    assert ("approvals go to you" in run.err) == (agent in ("claude-code", "codex"))
