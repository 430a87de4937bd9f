import pytest
from litellm import encoding

from litellm_guards.rules.request.truncation import least_tokens
from rig import ROOT


@pytest.mark.parametrize("path", ["README.md", "litellm_guards/store.py", "litellm_guards/client/pi/guards.ts"])
def test_it_is_below_a_real_count_and_near_enough_to_show_6000_tokens_in_4096(path):
    text = (ROOT / path).read_text()
    least = least_tokens({"messages": [{"role": "user", "content": text}]})
    real = len(encoding.encode(text))
    assert 4096 / 6000 < least / real < 1


def test_what_a_template_may_drop_is_not_counted():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "a/" * 500}}
    messages = [
        {"role": "user", "content": [picture, {"type": "text", "text": "Look"}]},
        {"role": "assistant", "content": "<think>" + " so" * 500 + "</think>Yes", "reasoning_content": " so" * 500},
    ]
    assert least_tokens({"messages": messages, "tools": [7]}) == 2
