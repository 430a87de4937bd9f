import pytest

from litellm_guards.rules.request.memory import CAPACITY, PromptMemory, digests

USER = {"role": "user", "content": "Go"}
TOOL = {"role": "tool", "content": "Done"}
SAID = {"role": "assistant", "content": "Yes"}
MUSED = SAID | {"reasoning_content": "Hm"}


def recall(old, new, **changes):
    memory = PromptMemory()
    body = {"model": "m", "messages": old, "max_tokens": 5}
    memory.remember(digests(body)[-1], 1000)
    later = body | {"messages": old + new} | changes
    return memory.recall(later, digests(later))


def test_only_what_is_new_is_left_to_count():
    recalled = recall([USER, SAID, USER], [SAID, TOOL], max_tokens=9, temperature=1)
    assert recalled.tokens == 1000
    assert recalled.after["messages"] == [*recalled.before["messages"], SAID, TOOL]


@pytest.mark.parametrize(
    "changes",
    [{"tools": [{}]}, {"chat_template_kwargs": {"enable_thinking": False}}, {"messages": [TOOL, SAID, USER]}],
)
def test_nothing_is_recalled_once_the_old_prompt_has_changed(changes):
    assert recall([USER], [SAID, USER], **changes) is None


def test_a_user_message_drops_earlier_thoughts_so_the_old_count_is_void():
    assert recall([USER, MUSED, TOOL], [SAID, TOOL]) is not None
    assert recall([USER, MUSED, TOOL], [SAID, USER]) is None


def test_the_oldest_is_forgotten():
    memory = PromptMemory()
    bodies = [{"messages": [{"role": "user", "content": str(number)}]} for number in range(CAPACITY + 1)]
    for body in bodies:
        memory.remember(digests(body)[-1], 1)
    assert [memory.recall(body, digests(body)) is None for body in bodies[:2]] == [True, False]
