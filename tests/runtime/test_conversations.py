"""Which earlier request a turn is taken to follow, and what is made of the server's count."""

import secrets

import httpx
import pytest

from litellm_guards.rules.stream.events import Usage
from litellm_guards.rules.stream.reader import Reader
from litellm_guards.runtime.planning.conversation import Conversation
from litellm_guards.servers.ollama.chat_reply import translated
from litellm_guards.servers.vllm import Vllm

CACHED = {"cache_control": {"type": "ephemeral"}}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **rest):
    return {"role": "assistant", "content": content, **rest}


def tools(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


@pytest.fixture
def turn():
    owner = secrets.token_hex(8)
    return lambda messages, **rest: Conversation({"messages": messages, **rest}, owner, "model")


def test_what_a_client_only_spells_otherwise_is_no_change(turn):
    thought = {"type": "thinking", "thinking": "Hm."}
    earlier = [user("a"), assistant([thought, {"type": "text", "text": "b"}], reasoning_content="Hm.")]
    turn([*earlier, user([{"type": "text", "text": "c", **CACHED}])]).remember("one", [], 5000)
    later = turn([user("a"), assistant("b", tool_calls=None), user("c"), assistant("d"), user("e")])
    assert later.miss("one", [], Usage(5100, 1, 0)) == ("server", 5000, False)


@pytest.mark.parametrize(
    "history",
    [
        [user("edited"), assistant("b"), user("c"), assistant("d"), user("e")],
        [user("c"), assistant("d"), user("e")],
        [user("a"), assistant("b"), user("c"), assistant("d"), user("e, with no reminder")],
    ],
    ids=["its start edited", "its start dropped", "its end edited"],
)
def test_a_conversation_is_followed_through_an_edit(turn, history):
    turn([user("a"), assistant("b"), user("c"), assistant("d"), user("e")]).remember("one", [], 5000)
    later = turn([*history, assistant("f"), user("g")])
    assert (later.home(["two", "one"]), later.miss("one", [], Usage(5100, 1, 0)).cause) == ("one", "history")
    assert later.miss("one", [], Usage(2000, 1, 0)) is None  # a compaction


def test_prompts_that_share_their_examples_are_no_conversation(turn):
    examples = [user("1+1"), assistant("2"), user("2+2"), assistant("4")]
    turn([*examples, user("3+3")]).remember("one", [], 5000)
    other = turn([*examples, user("4+4")])
    assert (other.home(["one"]), other.miss("two", [], Usage(5000, 1, 0))) == (None, None)


def test_a_second_message_before_any_reply_follows_the_first(turn):
    turn([user("a")]).remember("one", [], 5000)
    assert turn([user("a"), user("b")]).miss("two", [], Usage(5100, 1, 0)) == ("server", 5000, True)


def test_a_reply_on_responses_is_several_items(turn):
    turn(None, input="a").remember("one", [])
    calls = [{"type": "function_call", "call_id": name} for name in "xy"]
    results = [{"type": "function_call_output", "call_id": name} for name in "xy"]
    later = turn(None, input=[{"type": "message", **user("a")}, {"type": "reasoning"}, *calls, *results])
    assert (later.home(["one"]), later.has_unknown_turns) == ("one", False)


@pytest.mark.parametrize("usage", [Usage(50100, 1, None), Usage(50100, 1, 45000), Usage(None, 1, 0)], ids=str)
def test_no_miss_is_claimed_without_a_count_that_shows_much_read_again(turn, usage):
    turn([user("a")], system="10:00").remember("one", [], 50000)
    assert turn([user("a"), assistant("b"), user("c")], system="10:01").miss("one", [], usage) is None


def test_only_the_same_tools_in_the_same_conversation_are_put_in_order(turn):
    first = tools(*(f"tool {number * 7 % 300}" for number in range(300)))
    turn([user("a")], tools=first).remember("one", first)
    later = [user("a"), assistant("b"), user("c")]
    assert turn(later, tools=first[::-1]).ordered_tools() == first
    assert turn(later, tools=first).ordered_tools() is None
    assert turn(later, tools=first[:0:-1]).ordered_tools() is None
    assert turn([user("z")], tools=first[::-1]).ordered_tools() is None


@pytest.mark.parametrize("content", ["\ud83d", [None, 2**70, {"text": None}], {"a": 1}, None])
def test_any_content_is_followed(turn, content):
    turn([user(content)], tools="none").remember("one", [])
    assert turn([user(content), assistant("b"), "junk", user("c")]).home(["one"]) == "one"


def test_the_cached_count_is_read_only_where_it_is_one():
    told = [None, "many", {"cached_tokens": -1}, {"cached_tokens": 0}, {"cached_tokens": 7}]
    counts = [Usage.read({"completion_tokens": 1, "prompt_tokens_details": details}).cached for details in told]
    assert counts == [None, None, None, 0, 7]


@pytest.mark.parametrize(("told", "cached"), [({}, None), ({"prompt_eval_cached_count": 7}, 7)])
async def test_ollamas_cached_count_is_passed_on_where_it_tells_one(told, cached):
    line = {"message": {"content": "Hi"}, "done": True, "done_reason": "stop", "prompt_eval_count": 9, **told}
    reply = await translated(httpx.Response(200, json=line), {"model": "m"}, splits_thought=False)
    assert Usage.read(reply.json()["usage"]).cached == cached


def test_vllms_cached_count_is_kept_from_its_first_chunk():
    reader = Reader(Vllm(), {})
    first = {"completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 7}}
    for delta, usage in (({"role": "assistant"}, first), ({"content": "Hi"}, {"completion_tokens": 1})):
        reader.read({"choices": [{"delta": delta}], "usage": {"prompt_tokens": 9, **usage}})
    assert reader.usage == Usage(9, 1, 7)


@pytest.mark.parametrize(
    "first",
    [[user("a\nb\n\nIt is 10:00")], [user(["a\nb", "It is 10:00"])], [user("a\nb"), user("It is 10:00")]],
    ids=["a line", "a part", "a message"],
)
def test_a_first_turn_is_found_without_what_the_client_does_not_keep(turn, first):
    turn(first).remember("one", [], 5000)
    assert turn([user("a\nb"), assistant("c"), user("d")]).home(["two", "one"]) == "one"
    assert turn([user("a\nother"), assistant("c"), user("d")]).home(["two", "one"]) is None


def test_a_conversation_is_followed_through_edits_on_both_sides_of_its_last_reply(turn):
    start = [user("a"), assistant("b")]
    turn([*start, user("long"), assistant("d"), user("e"), user("a reminder")]).remember("one", [], 5000)
    assert turn([*start, user("pruned"), assistant("d"), user("e"), assistant("f"), user("g")]).home(["one"]) == "one"


@pytest.mark.parametrize(("kept", "cause"), [("Hm.", "server"), (None, "history")])
def test_a_thought_that_is_dropped_from_a_tool_loop_is_an_edit(turn, kept, cause):
    def step(thought):
        return [assistant("", reasoning_content=thought, tool_calls=[{"id": "x"}]), {"role": "tool", "content": "y"}]

    turn([user("a"), *step("Hm.")]).remember("one", [], 5000)
    assert turn([user("a"), *step(kept), *step("So.")]).miss("one", [], Usage(5100, 1, 0)).cause == cause
