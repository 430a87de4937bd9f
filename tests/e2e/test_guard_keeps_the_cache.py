"""Nothing that the guard does has a real llama-server read a conversation again, by that server's own count."""

import json
from contextlib import ExitStack
from functools import cache

import pytest

from litellm_guards.rules.checks.no_call import QUESTION
from litellm_guards.rules.request.repeats import SENTENCE
from rig import families
from rig.agents import FAST_PROMPTS
from rig.dialogue import filler, logged_turns
from rig.fakes.engines import FakeLlama, FakeSglang, FakeVllm, replying
from rig.fakes.reading import ScriptedReader, tokens_read
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, call, in_turn, say
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT

RESULT_TOKENS = 600
ARGUMENTS = '{"path": "src"}'
CALL = [*call("remove", ARGUMENTS), Finish("tool_calls")]
ANNOUNCEMENT = [*say("I will now remove the folder."), Finish()]


@pytest.fixture(scope="module")
def llama():
    """One slot and no second cache, so that whatever displaces a prompt shows."""
    with ExitStack() as stack:

        @cache
        def llama(family):
            flags = ("-np", "1", "--cache-ram", "0", "--metrics", *FAST_PROMPTS)
            return stack.enter_context(LlamaServer()).start(families.model(family), 4096, *flags)

        yield llama


def step(number, result, arguments=None):
    function = {"name": "remove", "arguments": arguments or json.dumps({"path": f"folder-{number}"})}
    made = {"id": f"call{number:05}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "reasoning_content": "This one next.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]


def first_turn():
    return [{"role": "user", "content": filler(1)}, *step(0, filler(RESULT_TOKENS))]


def read_after_the_first(proxy, model, server, histories, family="qwen3", **asked):
    """The replies, and the tokens read for all turns but the first. One loss of the cache is `RESULT_TOKENS`."""
    asked |= {"tools": True, "chat_template_kwargs": dict(families.FAMILIES[family].thinking_on)}
    replies = [proxy.ask(model, histories[0], **asked)]
    before = tokens_read(server)
    replies += [proxy.ask(model, history, **asked) for history in histories[1:]]
    return replies, tokens_read(server) - before


def two_turns():
    first = first_turn()
    return [first, first + step(1, "Removed.")]


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gpt-oss", "gemma4"])
def test_a_thought_that_is_carried_on(proxy, serve, llama, family):
    model = serve(llama(family), max_thinking_tokens=20)
    replies, read = read_after_the_first(proxy, model, llama(family), two_turns(), family)
    assert [(reply.text, reply.report["action"]) for reply in replies] == [(ANSWER_TEXT, "answered")] * 2
    assert 0 < read < RESULT_TOKENS / 2


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gpt-oss", "gemma4"])
def test_a_note_in_a_tool_loop(proxy, serve, own, llama, family):
    reader = own(ScriptedReader(llama(family), in_turn(ANNOUNCEMENT, CALL, ANNOUNCEMENT, CALL)))
    replies, read = read_after_the_first(proxy, serve(reader), llama(family), two_turns(), family)
    assert [reply.calls for reply in replies] == [[["remove", ARGUMENTS]]] * 2
    asked = json.dumps(reader.chats[1]["messages"][-2:])
    assert 0 < asked.index("I will now remove the folder.") < asked.index(QUESTION[:40])
    assert 0 < read < RESULT_TOKENS / 2


def test_a_note_is_a_users_message_where_that_costs_nothing(proxy, serve, own, llama, thinker):
    for server, history in ((thinker, first_turn()), (llama("qwen3"), families.IN_A_TOOL_LOOP)):
        reader = own(ScriptedReader(server, in_turn(ANNOUNCEMENT, CALL)))
        proxy.ask(serve(reader), history, tools=True)
        assert [message["role"] for message in reader.chats[1]["messages"][-3:]] == ["tool", "assistant", "user"]


@pytest.mark.parametrize(
    "scripts",
    [[[*call("Remove", ARGUMENTS), Finish("tool_calls")]], [[*call("remove", "{}"), Finish("tool_calls")], CALL]],
    ids=["repaired", "sent back"],
)
def test_an_invalid_call(proxy, serve, own, llama, scripts):
    model = serve(own(ScriptedReader(llama("qwen3"), in_turn(*scripts * 2))))
    replies, read = read_after_the_first(proxy, model, llama("qwen3"), two_turns())
    for reply in replies:
        assert (reply.calls, reply.report["cause"]) == ([["remove", ARGUMENTS]], "invalid_call")
    assert 0 < read < RESULT_TOKENS / 2


def test_a_steer_with_thinking_off(proxy, serve, own, llama):
    unknown = own(Relay(llama("qwen3").url))
    unknown.overrides["/v1/models"] = replying({"data": [{"id": "model", "owned_by": "someone"}]})
    replies, read = read_after_the_first(proxy, serve(unknown, max_thinking_tokens=20), llama("qwen3"), two_turns())
    assert [reply.text for reply in replies] == [ANSWER_TEXT] * 2
    assert unknown.chats[-1]["chat_template_kwargs"]["enable_thinking"] is False
    assert 0 < read < RESULT_TOKENS / 2


def test_the_sentence_on_a_repeated_result(proxy, serve, own, llama):
    reader = own(ScriptedReader(llama("qwen3"), CALL))
    histories = [first_turn()]
    for number in range(1, 6):
        histories.append(histories[-1] + step(number, "Busy.", ARGUMENTS))
    _, read = read_after_the_first(proxy, serve(reader, max_repeats=2), llama("qwen3"), histories)
    for times in (2, 4):
        assert SENTENCE.format(times=times) in json.dumps(reader.chats[-1])
    assert 0 < read <= reader.prompts[-1][1]["prompt_tokens"] - reader.prompts[0][1]["prompt_tokens"] + 10


def test_a_mend_a_count_and_a_probe(proxy, serve, own, llama):
    reader = own(ScriptedReader(llama("qwen3.5"), CALL))
    instructions = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be right."}]
    model = serve(reader, window_max_age_seconds=0)
    histories = [instructions + turn for turn in two_turns()]
    replies, read = read_after_the_first(proxy, model, llama("qwen3.5"), histories, "qwen3.5")
    assert [reply.headers["x-guards-mends"] for reply in replies] == ["system_message"] * 2
    assert min(reader.paths.count("/tokenize"), reader.paths.count("/v1/models")) >= 2
    assert 0 < read < RESULT_TOKENS / 2
    assert [turn["cache_miss"] for turn in logged_turns(proxy, model, 2)] == [None, None]


@pytest.mark.parametrize(("kind", "choice"), [(FakeLlama, "none"), (FakeVllm, "none"), (FakeSglang, None)])
def test_a_stuck_model_is_stopped_without_taking_the_tools_out_of_its_prompt(proxy, serve, own, kind, choice):
    """SGLang does that under `tool_choice: none`."""
    server = own(kind(CALL))
    model = serve(server)
    history = [first_turn()[0]]
    for number in range(30):
        history += step(number, "Busy.", ARGUMENTS)
    assert proxy.ask(model, history[:-2], tools=True).calls  # a model is stopped only after a turn that the guard saw
    server.received.clear()
    assert proxy.ask(model, history, tools=True).calls == []
    assert server.chats[0].get("tool_choice") == choice
