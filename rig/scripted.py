"""Tiny models whose weights are a script: each token depends on the one before it and on nothing else.

They run in a real llama-server at over a thousand tokens a second, with any window up to 262,144.
"""

import hashlib
from itertools import pairwise
from pathlib import Path

import numpy as np

from rig import CACHE
from rig.gguf_files import END, TEMPLATE, add_tokenizer, writing

ANSWER_TEXT = "The answer is ready!"

# Byte-level BPE spelling: "Ġ" is a space and "Ċ" a newline. The template ends its prompt with "<think>Ċ".
_ENDLESS = ["Ċ", "Now", ",", "Ġlet", "Ġme", "Ġthink", "Ġagain", ".", "ĠBut", ","]
_BRIEF = ["Ċ", "Now", ",", "Ġlet", "Ġme", "Ġthink", ".", "</think>"]
_ANSWER = ["</think>", "ĊĊ", "The", "Ġanswer", "Ġis", "Ġready", "!", END]
_CALL = [
    *["</think>", "ĊĊ", "<tool_call>", '\n{"name": "remove", "arguments": '],
    *['{"path": "src', "/old", '/cache"}', "}\n</tool_call>", END],
]
SCRIPTS = {
    "ruminator": (_ENDLESS, _ANSWER),  # thinks for ever, and answers once its thought is closed for it
    "thinker": (_BRIEF, _ANSWER),
    "caller": (_BRIEF, _CALL),
}
_WIDTH = 32
_SHAPE = {
    "max_position_embeddings": 262144,
    "hidden_size": _WIDTH,
    "intermediate_size": _WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
}
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model(name: str) -> Path:
    recipe = hashlib.sha256(Path(__file__).read_bytes() + TEMPLATE.read_bytes()).hexdigest()[:8]
    path = CACHE / "models" / recipe / f"{name}.gguf"
    if not path.exists():
        _build(path, *SCRIPTS[name])
    return path


def _build(path: Path, thought: list[str], reply: list[str]) -> None:
    with writing(path, "llama", _SHAPE) as out:
        # Sampling time follows the size of the vocabulary.
        tokens = add_tokenizer(out, _TOKENIZER, "smollm", keep=8192, extra=["<think>", *thought, *reply])
        embedding = np.zeros((len(tokens), _WIDTH), np.float32)
        logits = np.zeros((len(tokens), _WIDTH), np.float32)
        embedding[:, 0] = 1  # every unscripted token leads into the thought
        logits[tokens.index("Now"), 0] = 20
        for state, (token, follower) in enumerate([*pairwise(thought), *pairwise(reply)], start=1):
            embedding[tokens.index(token)] = np.eye(_WIDTH)[state]
            logits[tokens.index(follower), state] = 20
        out.add_tensor("token_embd.weight", embedding)
        out.add_tensor("output.weight", logits)
        for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
            out.add_tensor(f"{norm}.weight", np.ones(_WIDTH, np.float32))
        for matrix in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            out.add_tensor(f"blk.0.{matrix}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
