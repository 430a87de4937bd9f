"""The order of tools, and what is said when a real llama-server reads a prompt again."""

from dataclasses import replace

import pytest

from rig import families, scripted
from rig.agents import FAST_PROMPTS
from rig.dialogue import Dialogue, filler, logged_turns, toolbox
from rig.llama import LlamaServer


@pytest.fixture(scope="module")
def server():
    with LlamaServer() as server:
        yield server.start(scripted.model("thinker"), 8192, "-np", "1", "--cache-ram", "0", *FAST_PROMPTS)


def misses(proxy, model, count):
    return [turn["cache_miss"] for turn in logged_turns(proxy, model, count)]


def read(turn):
    return turn["prompt_tokens"] - turn["cached_tokens"]


def test_the_same_tools_in_another_order_are_not_read_again(proxy, serve, server, api, stream):
    dialogue = Dialogue(proxy.http, serve(server), api, stream, tools=toolbox(4, 150))
    dialogue.say()
    dialogue.tools.reverse()
    assert dialogue.say().headers["x-guards-mends"] == "tool_order"
    first, second = logged_turns(proxy, dialogue.model, 2)
    assert read(first) > 600
    assert read(second) < 60
    assert second["cache_miss"] is None


def test_observe_mode_leaves_the_order_and_records_what_it_cost(proxy, serve, server, api, stream, prefix):
    dialogue = Dialogue(proxy.http, serve(server, prefix, mode="observe"), api, stream, tools=toolbox(4, 150))
    dialogue.say()
    dialogue.tools.reverse()
    dialogue.say()
    turn = logged_turns(proxy, dialogue.model, 2)[1]
    assert read(turn) > 600
    assert (turn["cache_miss"], turn["mends"]) == ("tools", ["tool_order"])


def test_a_clock_in_the_system_prompt_is_named_once(proxy, serve, server, api, stream):
    dialogue = Dialogue(proxy.http, serve(server), api, stream)
    rules = filler(600)
    for minute in (0, 1, 2, 2):
        dialogue.system = f"It is 10:0{minute}. {rules}"
        dialogue.say()
    assert misses(proxy, dialogue.model, 4) == [None, "system", "system", None]
    (line,) = proxy.lines("cache_miss=", dialogue.model)
    assert "cache_miss=system" in line
    assert "call_id=" in line
    assert "It is 10" not in line


def test_a_new_tool_and_an_edited_message_are_named(proxy, serve, server, api):
    dialogue = Dialogue(proxy.http, serve(server), api, tools=toolbox(2))
    dialogue.say(filler(600))
    dialogue.tools.append(toolbox(3)[2])
    dialogue.say()
    dialogue.history[0] = {"role": "user", "content": filler(600)}
    dialogue.say()
    assert misses(proxy, dialogue.model, 3) == [None, "tools", "history"]


def test_a_server_that_lost_the_prompt_is_told_of_its_setting(proxy, serve, server, api):
    dialogue = Dialogue(proxy.http, serve(server), api)
    dialogue.say(filler(600))
    Dialogue(proxy.http, dialogue.model, api, system="Give this a title.").say()
    dialogue.say()
    assert misses(proxy, dialogue.model, 3) == [None, None, "server"]
    assert proxy.lines("cache_miss=server", "--cache-ram", dialogue.model)


def test_a_healthy_turn_is_no_miss_however_much_is_read(proxy, serve, server):
    dialogue = Dialogue(proxy.http, serve(server), tools=toolbox(2))
    dialogue.say(filler(1200))
    dialogue.say(filler(600))
    replace(dialogue, system="Write a summary.", tools=[]).say()
    dialogue.history[0] = {"role": "user", "content": "The summary: " + filler(10)}
    dialogue.say()
    small = Dialogue(proxy.http, dialogue.model, system="It is 10:00")
    small.say()
    replace(small, system="It is 10:01").say(filler(600))
    turns = logged_turns(proxy, dialogue.model, 6)
    del turns[4]  # the short first turn of `small`
    assert min(read(turn) for turn in turns) > 512
    assert [turn["cache_miss"] for turn in turns] == [None] * 5
    assert proxy.lines("cache_miss=", dialogue.model) == []


def test_a_template_that_drops_old_thoughts_is_no_miss(proxy, serve, own):
    server = own(LlamaServer()).start(families.model("qwen3", "brief"), 8192, *FAST_PROMPTS)
    model = serve(server)
    task, step, result = families.IN_A_TOOL_LOOP
    loop = [task, step, result | {"content": filler(600)}]
    for messages in ([task], loop, [*loop, {"role": "assistant", "content": "Done."}, task]):
        proxy.ask(model, messages, tools=True)
    last = logged_turns(proxy, model, 3)[2]
    assert read(last) > 600
    assert last["cache_miss"] is None
