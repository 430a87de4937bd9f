"""How a turn ends for its client: one finish reason, its usage, and the report if it was cut or rescued."""

from dataclasses import dataclass
from typing import Self

from litellm_guards.core import Json
from litellm_guards.generate.delta import Delta, Frame
from litellm_guards.moves import End
from litellm_guards.prepare import estimate
from litellm_guards.turn import Turn
from litellm_guards.wire.encode import chunk_of
from litellm_guards.wire.sender import Sender


@dataclass(frozen=True)
class Ending:
    frame: Frame
    finish_reason: str
    usage: Json
    report: Json | None
    usage_is_known: bool
    """False for a healthy turn whose server gave none. On a stream, LiteLLM then makes its own estimate."""
    opening: str
    """What a whole reply starts with, and its stream lacked."""

    @classmethod
    def of(cls, end: End, turn: Turn, first: Sender, report: Json | None, *, is_first: bool) -> Self:
        """A turn that the server ended in its first generation keeps the server's own closing fields and usage."""
        assert first.reply is not None
        outcome, reader, usage = turn.outcome, first.reply.reader, first.reply.reader.usage
        is_the_servers = is_first and turn.generation.has_finish
        prompt = (usage and usage.prompt) or first.plan.bounds.counted_prompt or estimate.prompt_tokens(first.plan.body)
        ours = _usage(prompt, outcome.output_tokens, outcome.thinking_tokens, usage.cached if usage else None)
        has_same_count = usage is None or usage.output == outcome.output_tokens
        closing = reader.closing if is_the_servers else Frame({})
        return cls(
            frame=Frame(reader.plain_frame.envelope | closing.envelope, closing.choice),
            finish_reason=end.finish_reason,
            usage=reader.final_usage if is_the_servers and reader.final_usage and has_same_count else ours,
            report=report,
            usage_is_known=bool(turn.report or usage or reader.final_usage),
            opening=end.opening,
        )

    def chunks(self) -> list[Json]:
        report = [report_chunk(self.report, self.frame)] if self.report else []
        usage = [self.frame.envelope | {"choices": [], "usage": self.usage}] if self.usage_is_known else []
        return [*report, chunk_of(Delta(frame=self.frame), self.finish_reason), *usage]


def report_chunk(report: Json, frame: Frame) -> Json:
    fields = {"provider_specific_fields": {"guards": report}}
    return chunk_of(Delta(frame=Frame(frame.envelope, fields=fields)))


def _usage(prompt: int, output: int, thinking: int, cached: int | None) -> Json:
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    usage["completion_tokens_details"] = {"reasoning_tokens": min(thinking, output)}
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage
