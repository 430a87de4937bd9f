"""The model behind both front ends. It thinks for ever, and replies once its prompt has closed the thought.

Words in the prompt steer it: BRIEF ends the thought, CALL replies with a call, and ENDLESS never ends the reply. With
HEEDS, the engine closes the thought at the request's budget, as vLLM's sampler does. With DAWDLE, it only announces
its call, says yes when asked, and then writes the JSON that a grammar would force.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_QWEN_CALL = "<tool_call>\n<function=remove>\n<parameter=path>\nsrc/old", "\n</parameter>\n</function>\n</tool_call>"
_DAWDLING = "Let me remove it:", "yes", '{"name": "remove", "arguments": {"path": "src/old"}}'


def generate(tokenizer: Any, prompt_ids: list[int], budget: int | None = None) -> Iterator[int]:
    prompt = tokenizer.decode(prompt_ids)
    with Path("prompts").open("a") as seen:
        print(json.dumps(prompt), file=seen)

    def tokens(texts: Iterable[str]) -> Iterator[int]:
        return (token for text in texts for token in tokenizer.encode(text, add_special_tokens=False))

    if budget and "HEEDS" in prompt:
        yield from itertools.islice(tokens(_write(prompt)), budget - 1)  # the prompt's last line break counts too
        yield from tokens(["</think>"])
        prompt += "</think>"
    yield from tokens(_write(prompt))
    yield tokenizer.eos_token_id


def _write(prompt: str) -> Iterator[str]:
    is_gemma = "<|turn>" in prompt
    opens, closes = ("<|channel>thought", "<channel|>") if is_gemma else ("<think>", "</think>")
    if not prompt.rstrip().endswith(closes):
        if not prompt.rstrip().endswith(opens):
            yield f"{opens}\n"
        for number in range(1) if "BRIEF" in prompt else itertools.count():
            yield f"Now, let me think again, {number}. "
        yield f"\n{closes}\n\n"
    if "DAWDLE" in prompt:
        yield _DAWDLING[prompt.count("<|im_start|>assistant") - 1]
        return
    head, tail = _QWEN_CALL if "CALL" in prompt.split() else ("The answer is ready!", "")
    yield head
    if "ENDLESS" in prompt:
        yield from (f" and {number}" for number in itertools.count())
    yield tail
