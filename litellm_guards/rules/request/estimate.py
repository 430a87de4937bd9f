"""Token figures that need no tokenizer: a close estimate, and an upper bound."""

import json
import re
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request.history import parts_of

# Roughly where byte-pair tokenizers split: a word, two digits, a run of marks or blanks, any other character.
_TOKEN = re.compile(r" ?[A-Za-z]{1,10}| ?[\u0100-\u052f]{1,3}|[0-9]{1,2}| ?[!-/:-@\[-`{-~]{1,3}\n*|\s{1,16}|.")
_MEDIA_KEYS = ("image_url", "input_audio", "audio_url", "video_url", "image_embeds", "file")
_MEDIA_TOKENS = 1000
_MESSAGE_TOKENS = 5

# A template may add a system prompt of its own, wrap each message, and indent the tools' JSON.
_TEMPLATE_ALLOWANCE = 4096
_WRAPPER_ALLOWANCE = 32
_TOOLS_EXPANSION = 2

# A long text is estimated from samples, so that it never holds up the proxy's other requests.
_SAMPLES = 64
_SAMPLE_CHARACTERS = 1024
_ONE_TOKEN_CHARACTERS = 4

# Where each message of a long history needs a figure of its own, an eighth of its text is read.
_SHORT_SAMPLE_CHARACTERS = 64
_SHORT_SAMPLE_EVERY = 512


def text_tokens(text: str) -> int:
    if len(text) <= _SAMPLES * _SAMPLE_CHARACTERS:
        _, matches = _TOKEN.subn("", text)  # the quickest way to count them
        return matches
    starts = (len(text) * number // _SAMPLES for number in range(_SAMPLES))
    sample = "".join(text[start : start + _SAMPLE_CHARACTERS] for start in starts)
    return text_tokens(sample) * len(text) // len(sample)


def sampled_tokens(text: str) -> int:
    """Rougher than `text_tokens`, and quick enough to call for each of thousands of texts."""
    if len(text) <= _SHORT_SAMPLE_CHARACTERS:
        return text_tokens(text)
    starts = range(0, len(text), _SHORT_SAMPLE_EVERY)
    sample = "".join([text[start : start + _SHORT_SAMPLE_CHARACTERS] for start in starts])
    return text_tokens(sample) * len(text) // len(sample)


def message_tokens(message: Json) -> int:
    """As rough and as quick as `sampled_tokens`."""
    tokens = _MESSAGE_TOKENS
    for part in _prompt_parts(message):
        if _is_media(part):
            tokens += _MEDIA_TOKENS
        elif part:
            tokens += sampled_tokens(str(part))
    return tokens


def delta_tokens(text: str) -> int:
    """Servers mostly send a token at a time, so a short delta is one token in any script."""
    return 1 if len(text) <= _ONE_TOKEN_CHARACTERS else text_tokens(text)


def has_media(messages: list[Json]) -> bool:
    return any(_is_media(part) for message in messages for part in parts_of(message))


def prompt_tokens(body: Json) -> int:
    """Estimate a prompt. An image counts as a flat figure: its base64 is not text."""
    parts = [body.get("tools") or ""]
    for message in body["messages"]:
        parts += _prompt_parts(message)
    texts = [_spelt(part) for part in parts if not _is_media(part)]
    media = len(parts) - len(texts)
    return text_tokens("".join(texts)) + _MEDIA_TOKENS * media + _MESSAGE_TOKENS * len(body["messages"])


def prompt_bound(body: Json, size: int) -> int:
    """The most tokens that a text-only request of `size` bytes can come to: no token is shorter than a byte."""
    bound = size + _TEMPLATE_ALLOWANCE + _WRAPPER_ALLOWANCE * len(body["messages"])
    if body.get("tools"):
        bound += _TOOLS_EXPANSION * len(json.dumps(body["tools"]))
    return bound


def _prompt_parts(message: Json) -> list[Any]:
    """All of a message that a template may write."""
    return [*parts_of(message), message.get("reasoning_content") or "", message.get("tool_calls") or ""]


def _is_media(part: Any) -> bool:
    return isinstance(part, dict) and not part.keys().isdisjoint(_MEDIA_KEYS)


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
