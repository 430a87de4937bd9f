"""Each real agent reads the settings that its set-up names, and they do what they are there for."""

import asyncio
import json

import pytest

from litellm_guards.cli.agents import AGENTS, ProxyModel
from litellm_guards.cli.connect.script import shell_lines
from rig.agents import OFFLINE_FILES, ONE_PROMPT, ONE_PROMPT_ARGUMENTS, Agents
from rig.fakes.engines import FakeLlama
from rig.fakes.host import Host, error, event_stream
from rig.fakes.long_run import LAST_WORDS, LongRun


class Silent(Host):
    """Says nothing to a first request, and refuses the retries. Codex's timer starts only with the headers."""

    was_asked = was_left = False

    async def handle(self, request):
        if request.method == "POST" and not self.was_asked:
            self.was_asked = True
            try:
                if request.path.endswith("/responses"):
                    await event_stream(request)
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                self.was_left = True
                raise
        return error(400, "refused on cue")


def test_the_time_out_is_the_one_that_the_set_up_gives(agent, own, tmp_path):
    """Shown with a short one: on its own, each agent would wait for five minutes."""
    server = own(Silent())
    set_up = AGENTS[agent].set_up(ProxyModel(server.url, "model", 65536, 8000, 0, None, timeout_ms=1500))
    Agents(tmp_path, server.api_base, "").shell("\n".join([*shell_lines(set_up), ONE_PROMPT[agent]]), "Hello")
    assert server.was_left


def test_under_run_pi_compacts_and_waits_by_our_settings_and_not_by_the_users(agents, serve, own):
    """On pi's smallest window its own would leave no room at all, and no server answers in a millisecond."""
    agents.write(".pi/agent/settings.json", json.dumps({"httpIdleTimeoutMs": 1, "retry": {"enabled": False}}))
    server = own(LongRun(agents.home / "work", AGENTS["pi"].least_window))
    pi = AGENTS["pi"]
    limit = pi.output_limit(server.window, cap=0)
    target = ProxyModel(agents.api_base[:-3], serve(server), server.window, limit, 0, "LITELLM_MASTER_KEY")
    run = agents.launched_on(target, "pi", *ONE_PROMPT_ARGUMENTS["pi"])
    assert (run.status, run.out.strip().splitlines()[-1:]) == (0, [LAST_WORDS]), run.err[-2000:]
    assert min(server.window - server.count(request) for request in server.summaries) >= limit


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("claude-code", ["--print", "--settings", '{"env": {"MINE": "1"}}']),
        ("codex", ["exec", "-c", "hide_agent_reasoning=true", "--skip-git-repo-check", "-"]),
    ],
)
def test_under_run_the_users_own_option_for_settings_does_not_replace_ours(own, tmp_path, name, arguments):
    ours = own(Silent())
    elsewhere = own(Silent())
    agents = Agents(tmp_path, "", "")
    ours.was_asked = elsewhere.was_asked = True
    agents.write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere.url}}))
    codex = f'\nmodel_provider = "mine"\n[model_providers.mine]\nname = "mine"\nbase_url = "{elsewhere.url}"\n'
    agents.write(".codex/config.toml", OFFLINE_FILES[".codex/config.toml"] + codex)
    agents.launched_on(ProxyModel(ours.url, "model", 65536, 8000, 0, None), name, *arguments)
    assert any(b"Hello" in asked.content for asked in ours.received)
    assert elsewhere.received == []


def test_a_prompt_is_one_request_which_starts_alike_in_each_conversation(agents, agent, serve, own):
    server = own(FakeLlama(window=65536))
    model = serve(server)
    for prompt in ("Hello there, how are you today?", "Name a colour that a zebra has."):
        assert agents.connected(agent, model, prompt=prompt).status == 0
    first, second = (json.dumps([chat["tools"], chat["messages"][0]]) for chat in server.chats)
    assert first == second
