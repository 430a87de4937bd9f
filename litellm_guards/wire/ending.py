"""How a turn ends for its client: one finish reason, its usage, and the report if it was cut."""

from dataclasses import dataclass

from litellm_guards.core import Json
from litellm_guards.wire.delta import Delta


@dataclass(frozen=True)
class Ending:
    last: Delta
    finish_reason: str
    usage: Json
    report: Json | None = None
    usage_is_known: bool = True
    """False for a healthy turn whose server gave none. On a stream, LiteLLM then makes its own estimate as before."""
    opening: str = ""
    """The `<think>` that a non-streamed reply starts with, and a stream lacks."""

    def chunks(self) -> list[Json]:
        envelope = self.last.envelope
        chunks = [self.last.chunk(self.finish_reason)]
        if self.report:
            chunks.insert(
                0, Delta({"provider_specific_fields": {"guards": self.report}}, {"index": 0}, envelope).chunk()
            )
        if self.usage_is_known:
            chunks.append(envelope | {"choices": [], "usage": self.usage})
        return chunks


def usage_of(prompt: int, output: int, thinking: int, cached: int | None) -> Json:
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    usage["completion_tokens_details"] = {"reasoning_tokens": min(thinking, output)}
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage
