import asyncio

import pytest
from openai import AsyncOpenAI, BadRequestError, OpenAI

from litellm_guards.client import AsyncSteered, GaveUp, NeedsCompaction, Steered
from litellm_guards.client.steering import NOTES_CHARACTERS, NOTES_HEADING
from rig.fakes.engines import FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, call, in_turn, muse, say
from rig.proxy import MASTER_KEY
from rig.scripted import ANSWER_TEXT

HELLO = {"role": "user", "content": "Hello"}


class Agent:
    """Asks through either client, streamed or not, and keeps each turn."""

    def __init__(self, proxy, is_async, stream, run):
        self.turns = []
        self._is_async = is_async
        self._stream = stream
        self._run = run
        options = {"base_url": proxy.api_base, "api_key": MASTER_KEY, "max_retries": 0}
        if is_async:
            self.client = AsyncOpenAI(**options)
            self.steered = AsyncSteered(self.client, on_turn=self.turns.append)
        else:
            self.client = OpenAI(**options)
            self.steered = Steered(self.client, on_turn=self.turns.append)

    def result(self, value):
        return self._run(value) if self._is_async else value

    def ask(self, model, *messages, **request):
        """The text, and each finish reason that the caller saw."""
        reply = self.result(self.steered.create(model=model, messages=messages, stream=self._stream, **request))
        if not self._stream:
            return reply.choices[0].message.content, [reply.choices[0].finish_reason]
        chunks = self._run(_listed(reply)) if self._is_async else reply
        choices = [choice for chunk in chunks for choice in chunk.choices]
        text = "".join(choice.delta.content or "" for choice in choices)
        return text, [choice.finish_reason for choice in choices if choice.finish_reason]


async def _listed(chunks):
    return [chunk async for chunk in chunks]


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def agent(request, proxy, stream):
    with asyncio.Runner() as runner:
        agent = Agent(proxy, request.param, stream, runner.run)
        yield agent
        agent.result(agent.client.close())


def test_the_third_steer_gets_the_answer(agent, serve, own, ruminator):
    relay = own(Relay(ruminator.url))
    assert agent.ask(serve(relay, max_thinking_tokens=40), HELLO) == (ANSWER_TEXT, ["stop"])
    assert [turn.report["action"] for turn in agent.turns] == ["stopped"] * 3 + ["answered"]
    assert relay.chats[1]["messages"] == [
        HELLO,
        {"role": "assistant", "content": NOTES_HEADING + agent.turns[0].thought.strip()},
        {"role": "user", "content": agent.turns[0].report["steer"]},
    ]
    assert agent.steered.window == 40192


def test_it_gives_up_where_the_last_turn_is_cut_too(agent, serve, own):
    server = own(FakeServer([*muse(99), Finish()]))
    with pytest.raises(GaveUp, match="after 3 steers: thinking_budget at 10"):
        agent.ask(serve(server, max_thinking_tokens=10), HELLO)
    assert len(server.chats) == 5  # the last turn asks for an answer, and so is steered by the proxy


def test_a_cut_answer_is_joined_to_its_end(agent, serve, own):
    server = own(FakeServer(lambda body: [*say("one two three" if len(body["messages"]) == 1 else " three"), Finish()]))
    assert agent.ask(serve(server), HELLO, max_tokens=2) == ("one two three", ["stop"])


@pytest.mark.parametrize(("opens", "cause"), [("<think>", "thinking_budget"), ("", "client_limit")])
def test_a_cut_inline_thought_goes_into_the_notes_and_not_into_the_answer(agent, serve, own, stream, opens, cause):
    """With no opening marker, it is the template that opened the thought."""
    first = [*say(opens), *muse(200, "content")]
    second = say(f"{opens}So be it.</think>\n\nIt is done.")
    server = own(FakeVllm(lambda body: [*(first if len(body["messages"]) == 1 else second), Finish()]))
    server.prompt_end = "assistant\n" if opens else "assistant\n<think>\n"
    model = serve(server, max_thinking_tokens=60)
    text, _ = agent.ask(model, HELLO, max_tokens=50 if cause == "client_limit" else 999)
    cut, last = agent.turns
    assert (cut.report["cause"], cut.text, last.thought.strip()) == (cause, "", "So be it.")
    assert server.chats[1]["messages"][1]["content"] == NOTES_HEADING + cut.thought.strip()
    closes = "</think>" if opens else ""
    already_streamed = f"{opens}{cut.thought}{closes}" if stream else ""
    assert text.lstrip("\n") == f"{already_streamed}It is done."


def test_no_inline_thought_comes_between_a_cut_answer_and_its_end(agent, serve, own, stream):
    turns = in_turn([*say("[THINK]Hm.[/THINK]one two three"), Finish()], [*say("[THINK]So.[/THINK] three"), Finish()])
    model = serve(own(FakeServer(turns)))
    already_streamed = "[THINK]Hm.[/THINK]" if stream else ""
    assert agent.ask(model, HELLO, max_tokens=2) == (f"{already_streamed}one two three", ["stop"])


def test_a_healthy_turn_keeps_its_inline_thought(agent, serve, own):
    content = "[THINK]Hm.[/THINK]It is done."
    assert agent.ask(serve(own(FakeServer([*say(content), Finish()]))), HELLO) == (content, ["stop"])


def test_a_looping_answer_is_not_joined_to_the_next_nor_sent_back_whole(agent, serve, own, stream):
    turns = in_turn([*say(" round-and-round-and-round it-goes-again") * 900, Finish()], [*say("It is done."), Finish()])
    server = own(FakeServer(turns))
    text, _ = agent.ask(serve(server), HELLO)
    already_streamed = agent.turns[0].text if stream else ""
    assert (agent.turns[0].report["cause"], text) == ("loop", f"{already_streamed}It is done.")
    assert len(server.chats[1]["messages"][1]["content"]) == NOTES_CHARACTERS


def test_a_rescued_turn_and_one_that_stays_empty_need_no_steer(agent, serve, own):
    turns = in_turn([Finish()], [*say("It is done."), Finish()], [Finish()], [Finish()])
    model = serve(own(FakeServer(turns)))
    answer, _ = agent.ask(model, HELLO)
    nothing, finishes = agent.ask(model, HELLO)
    assert (answer, nothing or "", finishes) == ("It is done.", "", ["stop"])
    assert [(turn.report["cause"], turn.report["action"]) for turn in agent.turns] == [
        ("empty", "answered"),
        ("empty", "passed"),
    ]


def test_whole_calls_are_handed_over_and_the_steer_follows_their_results(agent, serve, own):
    server = own(FakeServer([*call("remove", "{}"), *call("remove", '{"path": "src/old"}', 1), Finish()]))
    model = serve(server)
    result = {"role": "tool", "tool_call_id": "call_0", "content": "done"}
    options = {"max_tokens": 4, "tools": [{"type": "function", "function": {"name": "remove"}}]}
    assert agent.ask(model, HELLO, **options)[1] == ["length"]
    assert agent.turns[0].call_ids == ("call_0",)
    for _ in range(2):
        agent.ask(model, HELLO, result, **options)
        assert "smaller pieces" in server.chats[-1]["messages"][-1]["content"]
    with pytest.raises(GaveUp):
        agent.ask(model, HELLO, result, **options)
    agent.ask(model, HELLO, result, HELLO, **options)
    assert server.chats[-1]["messages"][-1] == HELLO


def test_a_prompt_that_overflows_needs_compaction(agent, serve, small):
    with pytest.raises(NeedsCompaction, match="2048 maximum"):
        agent.ask(serve(small), {"role": "user", "content": " the" * 3000})
    assert agent.steered.window == 2048


def test_a_turn_that_fills_the_window_needs_compaction(agent, serve, ruminator):
    with pytest.raises(NeedsCompaction, match="end of the window"):
        agent.ask(serve(ruminator, context_cap=400), HELLO)
    assert len(agent.turns) == 1


def test_other_errors_are_the_sdks_own(agent, serve, small):
    with pytest.raises(BadRequestError, match="x-guards-loop-detection"):
        agent.ask(serve(small), HELLO, extra_headers={"x-guards-loop-detection": "perhaps"})


def test_the_window_can_be_read_before_any_turn(agent, serve, small, thinker):
    group = serve(thinker, name=serve(small))
    assert agent.result(agent.steered.read_window(group)) == agent.steered.window == 2048
