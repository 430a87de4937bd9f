"""One generation's chunks to events, wherever its server puts the reasoning and the counts."""

import json
from collections.abc import Hashable
from typing import Any, Protocol

from litellm_guards.core import Json
from litellm_guards.generate.delta import Call, Delta, Frame
from litellm_guards.generate.events import Event, Finish, PromptCounted
from litellm_guards.generate.usage import Usage
from litellm_guards.prepare.estimate import delta_tokens

_THOUGHT_FIELDS = ("reasoning_content", "reasoning")
_OTHER_OUTPUT = ("content", "refusal", "audio", "images", "function_call")  # `content`, where it is not plain text


class ChunkStyle(Protocol):
    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None: ...

    def is_notice(self, chunk: Json) -> bool: ...


class Reader:
    def __init__(self, style: ChunkStyle, request: Json, follows: "Reader | None" = None) -> None:
        """A later generation `follows` the first, and its deltas are framed as the first's were."""
        self.usage: Usage | None = None
        """The latest count."""
        self.final_usage: Json | None = None
        """The closing `usage`, as the server wrote it."""
        self.finish_reason: str | None = None
        self.closing = Frame({})
        """What came with the finish reason and the closing usage."""
        self._envelope: Json = follows._envelope if follows else {}
        self._thought_fields: tuple[str, ...] = follows._thought_fields if follows else _THOUGHT_FIELDS[:1]
        self._cached: int | None = None
        self._style = style
        self._request = request
        self._is_later = follows is not None
        self.tokens = 0
        self.completion_id = ""

    @property
    def plain_frame(self) -> Frame:
        """For a delta of our own making."""
        return Frame(self._envelope, thought_fields=self._thought_fields)

    def read(self, chunk: Json) -> list[Event]:
        """Take a chunk apart, or a whole reply. Its finish reason is kept for `finish`, as the usage comes after it."""
        choices = chunk.pop("choices", None) or []
        choice = choices[0] if choices else {}
        if len(choices) > 1 or choice.get("index"):
            choice = self._first_of(choices)
        reason = choice.pop("finish_reason", None)
        is_closing = bool(reason or not choices or self.finish_reason)
        had_count = self.usage is not None
        count = self._take_count(chunk, is_closing=is_closing)
        events: list[Event] = [PromptCounted(count.prompt)] if count and count.prompt and not had_count else []
        if not choices:
            return events
        delta = self._delta(choice, chunk, count)
        if reason and not self.finish_reason:
            self.finish_reason = str(reason)
            rest = {key: value for key, value in choice.items() if key != "logprobs"}
            self.closing = Frame(chunk | self.closing.envelope, rest)
        delta.is_last = self.finish_reason is not None
        has_output = delta.thought or delta.content or delta.calls or delta.has_other_output
        if not delta.is_last or has_output or choice.get("logprobs"):
            events.append(delta)
        return events

    def finish(self) -> Finish | None:
        """The last event, or None where the server has given no finish reason."""
        if self.finish_reason is None:
            return None
        is_current = self.usage and (self.final_usage or self.usage.output >= self.tokens)
        return Finish(self.finish_reason, self.usage if is_current else None)

    def _first_of(self, choices: list[Json]) -> Json:
        """Of several replies to one request we follow the first, and any that was cut makes the turn a cut one."""
        first = next((choice for choice in choices if not choice.get("index")), {})
        if any(choice.get("finish_reason") == "length" for choice in choices):
            self.finish_reason = "length"
        return first

    def _take_count(self, chunk: Json, *, is_closing: bool) -> Usage | None:
        if is_closing and (count := Usage.read(chunk.get("usage"))):
            self.final_usage = chunk.pop("usage")
            self.closing.envelope |= chunk
        else:
            count = self._style.take_running_count(chunk, self._request)
        if count is None:
            return None
        # vLLM tells it in its first chunk and its last, and a turn that is cut has no last one.
        count.cached = self._cached = self._cached if count.cached is None else count.cached
        if not count.output:
            return None
        self.usage = count
        return count

    def _delta(self, choice: Json, envelope: Json, count: Usage | None) -> Delta:
        if whole := choice.pop("message", None):
            envelope["object"] = "chat.completion.chunk"
        fields = choice.pop("delta", None) or whole or {}
        choice.pop("index", None)
        delta = Delta(content=_take_text(fields, "content"))
        if fields:
            self._take_the_rest(fields, delta, is_whole=bool(whole))
        if self._style.is_notice(envelope):
            delta.tokens, delta.frame = 0, Frame(envelope, choice, fields, is_notice=True)
            return delta
        self.completion_id = self.completion_id or str(envelope.get("id") or "")
        if not self._is_later:
            self._envelope = envelope
        delta.frame = Frame(self._envelope, choice, fields, self._thought_fields)
        if count:
            delta.tokens = max(count.output - self.tokens, 0)
        else:
            written = delta.thought + delta.content + "".join(call.arguments for call in delta.calls)
            delta.tokens = delta_tokens(written) if written or delta.calls or delta.has_other_output else 0
            delta.is_counted = False
        self.tokens += delta.tokens
        return delta

    def _take_the_rest(self, fields: Json, delta: Delta, *, is_whole: bool) -> None:
        named: tuple[str, ...] = ()
        for name in _THOUGHT_FIELDS:
            if text := _take_text(fields, name):
                delta.thought, named = delta.thought or text, (*named, name)
        self._thought_fields = named or self._thought_fields
        if not fields:
            return
        if calls := fields.pop("tool_calls", None):
            delta.calls = tuple(_call(call, at if is_whole else call.get("index")) for at, call in enumerate(calls))
        delta.has_other_output = any(map(fields.get, _OTHER_OUTPUT))
        if self._is_later:
            fields.pop("role", None)


def _take_text(fields: Json, name: str) -> str:
    text = fields.get(name)
    return fields.pop(name) if text and isinstance(text, str) else ""


def _call(call: Json, index: int | None) -> Call:
    function = call.get("function") or {}
    extras = {key: value for key, value in call.items() if key not in ("index", "id", "function") and value}
    name, call_id = function.get("name") or "", call.get("id")
    if not (isinstance(name, str) and isinstance(index, int | None) and isinstance(call_id, Hashable)):
        raise TypeError
    return Call(name, _spelt(function.get("arguments")), index, call.get("id"), extras)


def _spelt(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)
