"""Chunks back to server-sent events."""

import json

from litellm_guards.core import Json

DONE = b"data: [DONE]\n\n"

# ASCII only: LiteLLM splits lines at U+2028 and its like.
_dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode


def encode(chunks: list[Json]) -> bytes:
    # On hosted_vllm/, LiteLLM ends the turn at any line that holds "[DONE]", inside the model's text too.
    return "".join(f"data: {_dumps(chunk)}\n\n" for chunk in chunks).replace("[DONE]", "\\u005bDONE]").encode()
