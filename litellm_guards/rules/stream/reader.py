"""One generation's chunks to events, wherever its server puts the reasoning and the counts."""

import json
from collections.abc import Hashable
from typing import Any, Protocol

from litellm_guards.rules import Json
from litellm_guards.rules.request.estimate import delta_tokens
from litellm_guards.rules.stream.delta import Call, Delta, Frame
from litellm_guards.rules.stream.events import Event, Finish, PromptCounted, Usage

_THOUGHT_FIELDS = ("reasoning_content", "reasoning")
_OTHER_OUTPUT = ("content", "refusal", "audio", "images", "function_call")  # `content`, where it is not plain text


class ChunkStyle(Protocol):
    """What differs between the chunks of one server and another. Each `Backend` is one."""

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None: ...

    def is_notice(self, chunk: Json) -> bool: ...


class Reader:
    """Reads the chunks of one generation, for the wire's `Reply`.

    It takes the text, the calls and the counts out of each chunk. What is left becomes the delta's `Frame`.
    """

    def __init__(self, style: ChunkStyle, request: Json, follows: "Reader | None" = None) -> None:
        """A later generation `follows` the first, and its deltas are framed as the first's were."""
        self.tokens = 0
        """The output so far, by the server's count or else by our estimate."""
        self.usage: Usage | None = None
        """The server's latest count."""
        self.final_usage: Json | None = None
        """The closing `usage`, as the server wrote it."""
        self.completion_id = ""
        self.finish_reason: str | None = None
        self.closing = Frame({})
        """What came with the finish reason and the closing usage."""
        self.has_call = False
        self._style = style
        self._request = request
        self._is_later = follows is not None
        self._cached: int | None = None
        self._envelope: Json = {}
        self._thought_fields: tuple[str, ...] = ("reasoning_content",)
        if follows:
            self._envelope = follows._envelope
            self._thought_fields = follows._thought_fields

    @property
    def plain_frame(self) -> Frame:
        """For a delta of our own making."""
        return Frame(self._envelope, thought_fields=self._thought_fields)

    def read(self, chunk: Json) -> list[Event]:
        """Take a chunk apart, or a whole reply. Its finish reason is kept for `finish`, as the usage comes after it."""
        choices = chunk.pop("choices", None) or []
        choice = self._followed_choice(choices)
        reason = choice.pop("finish_reason", None)

        events: list[Event] = []
        is_first_count = self.usage is None
        count = self._take_count(chunk, is_closing=bool(reason or not choices or self.finish_reason))
        if is_first_count and count and count.prompt:
            events.append(PromptCounted(count.prompt))
        if not choices:
            return events

        delta = self._take_delta(choice, chunk, count)
        if reason and not self.finish_reason:
            self.finish_reason = str(reason)
            rest = {key: value for key, value in choice.items() if key != "logprobs"}
            self.closing = Frame(chunk | self.closing.envelope, rest)
        delta.is_last = self.finish_reason is not None
        # Most servers send the finish reason in a chunk of its own, which is no delta.
        if not delta.is_last or _has_output(delta) or choice.get("logprobs"):
            events.append(delta)
        return events

    def finish(self) -> Finish | None:
        """The last event, or None where the server has given no finish reason."""
        if self.finish_reason is None:
            return None
        if self.usage and not self.final_usage and self.usage.output < self.tokens:
            return Finish(self.finish_reason)  # more output came after the last count
        return Finish(self.finish_reason, self.usage)

    def _followed_choice(self, choices: list[Json]) -> Json:
        """Of several replies to one request we follow the first, and any that was cut makes the turn a cut one."""
        if len(choices) == 1 and not choices[0].get("index"):
            return choices[0]
        if any(choice.get("finish_reason") == "length" for choice in choices):
            self.finish_reason = "length"
        return next((choice for choice in choices if not choice.get("index")), {})

    def _take_count(self, chunk: Json, *, is_closing: bool) -> Usage | None:
        """None where the chunk counts no output."""
        count = Usage.read(chunk.get("usage")) if is_closing else None
        if count:
            self.final_usage = chunk.pop("usage")
            self.closing.envelope |= chunk
        else:
            count = self._style.take_running_count(chunk, self._request)
        if count is None:
            return None

        # vLLM gives the cached tokens only in its first chunk and its last, and a turn that is cut has no last one.
        if count.cached is None:
            count.cached = self._cached
        else:
            self._cached = count.cached

        if not count.output:
            return None
        self.usage = count
        return count

    def _take_delta(self, choice: Json, envelope: Json, count: Usage | None) -> Delta:
        message = choice.pop("message", None)  # a whole reply has this in place of `delta`
        if message:
            envelope["object"] = "chat.completion.chunk"
        fields = choice.pop("delta", None) or message or {}
        choice.pop("index", None)

        delta = Delta(content=_take_text(fields, "content"))
        if fields:
            delta.thought = self._take_thought(fields)
        if fields:  # most chunks have nothing but their text
            delta.calls = self._take_calls(fields, is_whole=bool(message))
            delta.has_other_output = any(fields.get(name) for name in _OTHER_OUTPUT)
            if self._is_later:
                fields.pop("role", None)  # the client has had it from the first generation

        if self._style.is_notice(envelope):
            delta.tokens = 0
            delta.frame = Frame(envelope, choice, fields, is_notice=True)
            return delta

        if not self.completion_id:
            self.completion_id = str(envelope.get("id") or "")
        if not self._is_later:
            self._envelope = envelope
        delta.frame = Frame(self._envelope, choice, fields, self._thought_fields)

        if count:
            delta.tokens = max(count.output - self.tokens, 0)
        else:
            delta.tokens = _estimated_tokens(delta)
            delta.is_counted = False
        self.tokens += delta.tokens
        return delta

    def _take_thought(self, fields: Json) -> str:
        """A server may send the thought under either name, or under both. The client gets it under the same."""
        thought = ""
        names: tuple[str, ...] = ()
        for name in _THOUGHT_FIELDS:
            text = _take_text(fields, name)
            if text:
                thought = thought or text
                names += (name,)
        if names:
            self._thought_fields = names
        return thought

    def _take_calls(self, fields: Json, *, is_whole: bool) -> tuple[Call, ...]:
        calls = fields.pop("tool_calls", None)
        if not calls:
            return ()
        self.has_call = True
        if is_whole:
            return tuple(_read_call(call, position) for position, call in enumerate(calls))
        return tuple(_read_call(call, call.get("index")) for call in calls)


def _has_output(delta: Delta) -> bool:
    return bool(delta.thought or delta.content or delta.calls or delta.has_other_output)


def _estimated_tokens(delta: Delta) -> int:
    if not _has_output(delta):
        return 0
    arguments = "".join(call.arguments for call in delta.calls)
    return delta_tokens(delta.thought + delta.content + arguments)


def _take_text(fields: Json, name: str) -> str:
    text = fields.get(name)
    if not (text and isinstance(text, str)):
        return ""
    del fields[name]
    return text


def _read_call(call: Json, index: int | None) -> Call:
    function = call.get("function") or {}
    name = function.get("name") or ""
    call_id = call.get("id")
    if not (isinstance(name, str) and isinstance(index, int | None) and isinstance(call_id, Hashable)):
        raise TypeError("a tool call's name, index or id has the wrong type")
    extras = {key: value for key, value in call.items() if key not in ("index", "id", "function") and value}
    return Call(name, _as_text(function.get("arguments")), index, call.get("id"), extras)


def _as_text(arguments: Any) -> str:
    """Some servers send a call's arguments as an object."""
    if arguments is None:
        return ""
    if isinstance(arguments, str):
        return arguments
    return json.dumps(arguments, ensure_ascii=False)
