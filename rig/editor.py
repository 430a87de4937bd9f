"""Scripted models that make one call, and answer once they have its result.

Other scripted models see only their last token. These also have one attention head, which finds a tool's result
anywhere in the prompt.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gguf import GGUFReader

from rig import scripted
from rig.families import FAMILIES
from rig.gguf_files import END
from rig.scripted import ANSWER_TEXT, SURE, Step, chain
from rig.templates import template

_RESULT = "<tool_response>"
_CALL = "<tool_call>"
_HAS_RESULT = 63  # a dimension that no state of the script uses
_UNROTATED = 62  # of a query or a key: with a huge RoPE base, its position hardly turns it


def model(folder: Path, tool: str, arguments: Mapping[str, str], *, thinks: bool) -> Path:
    """It writes the markup of Qwen3.5, which is that of Qwen3-Coder too."""
    parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in arguments.items())
    call = [_CALL, f"\n<function={tool}>\n{parameters}</function>\n", "</tool_call>", END]
    steps: list[Step] = [*chain(call), *chain([ANSWER_TEXT, END])]
    starts: list[str | None] = [None]
    if thinks:
        steps += [(None, "Let me see.", SURE), *chain(["Let me see.", "</think>"])]
        starts = ["</think>", "</think>\n\n"]
    for start in starts:
        steps += [(start, _CALL, SURE + 20), (start, ANSWER_TEXT, SURE)]

    built = scripted.build("editor", steps, template(FAMILIES["qwen3.5"].template), ["<think>", _RESULT])
    path = Path(shutil.copy(built, folder))
    _attend_to_results(path, result=scripted.token_id(built, _RESULT), call=scripted.token_id(built, _CALL))
    return path


def _attend_to_results(path: Path, result: int, call: int) -> None:
    reader = GGUFReader(path, "r+")
    weights = {tensor.name.removesuffix(".weight"): tensor.data for tensor in reader.tensors}
    reader.fields["llama.rope.freq_base"].parts[-1][0] = 1e12
    weights["token_embd"][result] = 0
    weights["token_embd"][result, _HAS_RESULT] = 1
    weights["blk.0.attn_q"][_UNROTATED] = 4  # every token looks for a result
    weights["blk.0.attn_k"][_UNROTATED, _HAS_RESULT] = 1
    weights["blk.0.attn_v"][_HAS_RESULT, _HAS_RESULT] = 1 / 8  # the norm has multiplied it by 8
    weights["blk.0.attn_output"][_HAS_RESULT, _HAS_RESULT] = 1
    weights["output"][call, _HAS_RESULT] = -60 / 8  # enough to put the call below the answer
    reader.data.flush()
