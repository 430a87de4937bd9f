"""Token figures that need no tokenizer: a close estimate, and an upper bound."""

import json
import re
from collections.abc import Iterator
from typing import Any

from litellm_guards.core import Json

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
        return _TOKEN.subn("", text)[1]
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
    for part in _parts(message):
        if _is_media(part):
            tokens += _MEDIA_TOKENS
        elif part:
            tokens += sampled_tokens(str(part))
    return tokens


def delta_tokens(text: str) -> int:
    """Servers mostly send a token at a time, so a short delta is one token in any script."""
    return 1 if len(text) <= _ONE_TOKEN_CHARACTERS else text_tokens(text)


def has_media(messages: list[Json]) -> bool:
    return any(_is_media(part) for message in messages for part in _parts(message))


def prompt_tokens(body: Json) -> int:
    """Estimate a prompt. An image counts as a flat figure: its base64 is not text."""
    parts = [body.get("tools") or "", *(part for message in body["messages"] for part in _parts(message))]
    text = "".join(_spelt(part) for part in parts if not _is_media(part))
    return text_tokens(text) + _MEDIA_TOKENS * sum(map(_is_media, parts)) + _MESSAGE_TOKENS * len(body["messages"])


def prompt_bound(body: Json, size: int) -> int:
    """The most tokens that a text-only request of `size` bytes can come to: no token is shorter than a byte."""
    tools = len(json.dumps(body["tools"])) if body.get("tools") else 0
    return size + _TOOLS_EXPANSION * tools + _WRAPPER_ALLOWANCE * len(body["messages"]) + _TEMPLATE_ALLOWANCE


def _parts(message: Json) -> Iterator[Any]:
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        yield part.get("text", part) if isinstance(part, dict) else part or ""
    yield message.get("reasoning_content") or ""
    yield message.get("tool_calls") or ""


def _is_media(part: Any) -> bool:
    return isinstance(part, dict) and not part.keys().isdisjoint(_MEDIA_KEYS)


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
