"""Writes the chunks of a chat completion: one for each delta, and those that end the turn."""

from dataclasses import dataclass

from litellm_guards.rules import Json
from litellm_guards.rules.stream.delta import Call, Delta, Frame


@dataclass(frozen=True)
class Ending:
    """How a turn ends for its client. The `Driver` makes it, and the stream or the collector writes it."""

    frame: Frame
    finish_reason: str
    usage: Json
    usage_is_known: bool
    """False for a healthy turn whose server gave none. On a stream, LiteLLM then makes its own estimate."""
    report: Json | None
    """For a turn that was cut or rescued."""
    opening: str
    """The thought marker that a whole reply has to start with. The template wrote it, so the stream lacked it."""

    def chunks(self) -> list[Json]:
        chunks = []
        if self.report:
            chunks.append(report_chunk(self.report, self.frame))
        chunks.append(chunk_of(Delta(frame=self.frame), self.finish_reason))
        if self.usage_is_known:
            chunks.append(self.frame.envelope | {"choices": [], "usage": self.usage})
        return chunks


def chunk_of(delta: Delta, finish_reason: str | None = None) -> Json:
    frame = delta.frame or Frame({})
    choice = {"index": 0, **frame.choice, "delta": fields_of(delta), "finish_reason": finish_reason}
    return frame.envelope | {"choices": [choice]}


def fields_of(delta: Delta) -> Json:
    """What stands under `delta` in a chunk, or under `message` in a whole reply."""
    frame = delta.frame or Frame({})
    fields = dict(frame.fields)
    if delta.thought:
        for name in frame.thought_fields:
            fields[name] = delta.thought
    if delta.content:
        fields["content"] = delta.content
    if delta.calls:
        fields["tool_calls"] = [_tool_call(call) for call in delta.calls]
    return fields


def report_chunk(report: Json, frame: Frame) -> Json:
    fields = {"provider_specific_fields": {"guards": report}}
    return chunk_of(Delta(frame=Frame(frame.envelope, fields=fields)))


def usage_of(prompt: int, output: int, thinking: int, cached: int | None) -> Json:
    usage: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "completion_tokens_details": {"reasoning_tokens": min(thinking, output)},
    }
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage


def _tool_call(call: Call) -> Json:
    function = {}
    if call.name:
        function["name"] = call.name
    function["arguments"] = call.arguments

    written: Json = {"index": call.index}
    if call.id:
        written["id"] = call.id
    return written | call.extras | {"function": function}
