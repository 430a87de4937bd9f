import json
import os
import shutil
import subprocess

from litellm_guards.client.steering import NOTES_HEADING
from rig import ROOT, scripted
from rig.agents import FAST_PROMPTS, modules, search_path
from rig.fakes.generic import FakeServer
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, muse
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT

EXTENSION = ROOT / "litellm_guards/client/pi/guards.ts"


def node(*arguments, cwd=ROOT):
    run = subprocess.run(
        ["node", *arguments], cwd=cwd, env=os.environ | {"PATH": search_path()}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_it_type_checks_against_pis_own_types(tmp_path):
    (tmp_path / "node_modules").symlink_to(modules())
    files = [shutil.copy(path, tmp_path / f"{path.stem}.mts") for path in EXTENSION.parent.glob("*.ts")]
    flags = ["--noEmit", "--strict", "--noUnusedLocals", "--skipLibCheck", "--module", "nodenext", "--target", "es2023"]
    assert node(modules() / "typescript/bin/tsc", *flags, *files, cwd=tmp_path) == ""


def test_its_rules():
    report = node("--experimental-strip-types", "--test", "--test-reporter=tap", "tests/client/guards.test.mjs")
    assert "# fail 0" in report
    assert "# pass 0" not in report


def test_once_installed_it_steers_three_times_and_gets_the_answer(agents, serve, own, ruminator):
    relay = own(Relay(ruminator.url))
    assert agents.pi_command("install", EXTENSION).status == 0
    run = agents.pi(serve(relay, max_thinking_tokens=50))
    assert (run.status, run.out.strip(), run.err.count("steering the model")) == (0, ANSWER_TEXT, 3), run.err
    assert [bool(chat.get("continue_final_message")) for chat in relay.chats] == [False] * 4 + [True]
    steer = json.dumps(relay.chats[1]["messages"][-1])
    assert f"{NOTES_HEADING.strip()}\\nNow, let me think again." in steer
    assert "thinking budget" in steer


def test_on_the_set_up_from_connect_it_steers_and_gets_the_answer(agents, serve, ruminator):
    run = agents.connected("pi", serve(ruminator, max_thinking_tokens=50), "-e", EXTENSION)
    assert (run.status, run.out.strip(), run.err.count("steering the model")) == (0, ANSWER_TEXT, 3), run.err


def test_it_gives_up_in_sight_and_pi_does_not_compact(agents, serve, own):
    server = own(FakeServer([*muse(99), Finish()]))
    run = agents.pi(serve(server, max_thinking_tokens=20), "-e", EXTENSION, compaction={"keepRecentTokens": 1})
    assert (run.status, len(server.chats)) == (1, 5)  # the proxy steers the last turn once more
    assert "gave up" in run.err


def test_it_heals_a_stale_window_and_pi_sends_a_sane_limit(agents, serve, own):
    server = own(LlamaServer()).start(scripted.model("thinker"), 160000, *FAST_PROMPTS)
    relay = own(Relay(server.url))
    model = serve(relay, lift_starved_limit=False)
    run = agents.pi(model, "-e", EXTENSION, prompt=" the" * 36000, window=40192)
    assert run.status == 0
    assert run.out.strip() == ANSWER_TEXT
    assert run.err == f"llama window: 40192 -> 160000 ({model})\n"
    assert [chat["max_tokens"] for chat in relay.chats] == [16384]


def test_the_command_heals_downwards(agents, serve, thinker):
    model = serve(thinker)
    run = agents.pi(model, "-e", EXTENSION, prompt="/llama-window", window=160000)
    assert run.err == f"llama window: 160000 -> 40192 ({model})\n"


def test_a_compaction_summary_gets_its_answer(agents, serve, ruminator):
    model = serve(ruminator, max_thinking_tokens=50)
    settings = {"keepRecentTokens": 1, "reserveTokens": 36000}
    run = agents.pi(model, "-e", EXTENSION, prompt=" the" * 6000, compaction=settings)
    [history] = agents.home.glob(".pi/agent/sessions/*/*.jsonl")
    entries = map(json.loads, history.read_text().splitlines())
    summaries = [entry["summary"] for entry in entries if entry["type"] == "compaction"]
    assert run.out.strip() == ANSWER_TEXT, run.err
    assert {ANSWER_TEXT in summary for summary in summaries} == {True}, run.err
