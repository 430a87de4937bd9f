"""Which request is taken to have left its conversation's tools out, and how many tools are kept for that."""

import secrets

import pytest

from litellm_guards.rules.stream.events import Usage
from litellm_guards.runtime.deployments import kept_tools
from litellm_guards.runtime.planning.conversation import Conversation
from rig.turns import TOOL, tool_loop

TOOLS = [{"type": "function", "function": TOOL}]
SYSTEM = {"role": "system", "content": "Be brief."}
LAST_TURN = [SYSTEM, *tool_loop("a")]
SUMMARY = [SYSTEM, *tool_loop("ab"), {"role": "user", "content": "Sum up."}]


def served(owner, messages, tools):
    conversation = Conversation({"messages": messages, "tools": tools}, owner, "model")
    conversation.remember("one", tools, 5000)
    conversation.keep_tools(tools)


@pytest.fixture
def owner():
    owner = secrets.token_hex(8)
    served(owner, LAST_TURN, TOOLS)
    return owner


@pytest.mark.parametrize("rest", [{}, {"tools": []}, {"tools": None}])
def test_a_summary_belongs_to_its_conversation(owner, rest):
    summary = Conversation({"messages": SUMMARY, **rest}, owner, "model")
    assert summary.dropped_tools("one") == TOOLS
    assert summary.dropped_tools("two") is None
    assert summary.home(["two", "one"]) == "one"
    assert summary.miss("one", [], Usage(5100, 1, 0)).cause == "tools"


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [{"role": "system", "content": "Write a title."}, *SUMMARY[1:]]},
        {"messages": [SYSTEM, *tool_loop("xb"), SUMMARY[-1]]},
        {"messages": SUMMARY, "chat_template_kwargs": {"enable_thinking": False}},
        {"messages": SUMMARY, "tools": [{"type": "function", "function": {"name": "other"}}]},
        {"messages": LAST_TURN},
    ],
    ids=["another system prompt", "another history", "other options", "other tools", "the same turn"],
)
def test_a_request_that_differs_in_more_gets_no_tools(owner, request_):
    assert Conversation(request_, owner, "model").dropped_tools("one") is None


def test_another_key_gets_no_tools(owner):
    assert Conversation({"messages": SUMMARY}, "another", "model").dropped_tools("one") is None


def test_a_twin_conversation_that_never_had_tools_gets_none(owner):
    served(owner, LAST_TURN, [])
    assert Conversation({"messages": SUMMARY}, owner, "model").dropped_tools("one") is None


def test_a_key_with_many_tools_loses_only_its_own(owner):
    large = [{"description": "x" * (kept_tools.MOST_BYTES_FOR_A_KEY // 3)}]
    for digest in (b"1", b"2", b"3"):
        kept_tools.keep("greedy", digest, large)
    kept_tools.keep("greedy", b"4", large * 4)
    assert [kept_tools.find("greedy", digest) for digest in (b"1", b"2", b"3", b"4")] == [None, large, large, None]
    assert Conversation({"messages": SUMMARY}, owner, "model").dropped_tools("one") == TOOLS
