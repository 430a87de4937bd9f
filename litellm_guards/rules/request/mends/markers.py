"""Puts spaces into a special token that the history quotes, where a template refuses to show it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import history

_THOUGHT = ("reasoning_content", "reasoning", "thinking")
_CHANNELS = ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>")
_CHANNEL_IN = re.compile(r"<\|channel\|> tags in the (content|thinking) field")  # gpt-oss
_NAMED = re.compile(r"contains image (?:special token|placeholder) (<[^<>\s]{1,60}>)")  # DeepSeek


@dataclass(frozen=True)
class Spaced:
    """Spells `<marker>` as `< marker >`, which the model can still read, and a tokenizer takes for plain text."""

    markers: tuple[str, ...]
    fields: tuple[str, ...]
    """Those of a message in which to look for the markers."""
    role: str | None = None
    """The one role whose messages can't have them, where the others can."""
    name = "special_token"

    def apply(self, body: Json) -> Json:
        return history.with_messages(body, [self._mended(message) for message in body["messages"]])

    def _mended(self, message: Json) -> Json:
        if self.role not in (None, message.get("role")):
            return message
        return message | {field: self._spaced(message[field]) for field in self.fields if field in message}

    def _spaced(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._spaced(part) for part in value]
        if isinstance(value, dict) and "text" in value:
            return value | {"text": self._spaced(value["text"])}
        if isinstance(value, str):
            for marker in self.markers:
                spaced = marker.replace("<", "< ").replace(">", " >")
                value = value.replace(marker, spaced)
        return value


def mends(_body: Json, refusal: str) -> Iterator[Spaced]:
    channel_in = _CHANNEL_IN.search(refusal)
    if channel_in:
        fields = ("content",) if channel_in[1] == "content" else _THOUGHT
        yield Spaced(_CHANNELS, fields, "assistant")

    named = _NAMED.search(refusal)
    if named:
        yield Spaced((named[1],), ("content", *_THOUGHT))
