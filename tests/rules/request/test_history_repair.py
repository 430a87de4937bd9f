import copy

import pytest

from litellm_guards.rules.request.history import repair


def calling(*arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": text}} for text in arguments]}


@pytest.mark.parametrize("cut", ['{"path": "src', "", None, '{"a": NaN}', "[" * 100_000], ids=lambda cut: str(cut)[:9])
def test_a_cut_call_is_emptied_in_a_copy(cut):
    messages = [calling('{"whole": 1}', cut)]
    before = copy.deepcopy(messages)
    assert repair(messages) == ([calling('{"whole": 1}', "{}")], 1)
    assert messages == before


def test_a_sound_history_is_left_alone():
    messages = [{"role": "user", "content": None}, calling({"a": 1}, "9" * 5000), {"role": "assistant", "content": ""}]
    assert repair(messages) == (messages, 0)
