"""One turn as the steering client reads it, streamed or not."""

from collections import defaultdict
from dataclasses import dataclass

from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

from litellm_guards.core import Json


@dataclass(frozen=True)
class Turn:
    thought: str
    text: str
    call_ids: tuple[str, ...]
    finish_reason: str | None
    report: Json | None
    usage: CompletionUsage | None


class TurnReader:
    def __init__(self) -> None:
        self.report: Json | None = None
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._finish_reason: str | None = None
        self._usage: CompletionUsage | None = None

    def read(self, reply: ChatCompletion | ChatCompletionChunk) -> None:
        self._usage = reply.usage or self._usage
        for choice in reply.choices:
            if not choice.index:
                self._finish_reason = choice.finish_reason or self._finish_reason
                self._read_part(choice.delta if hasattr(choice, "delta") else choice.message)

    def _read_part(self, part: ChatCompletionMessage | ChoiceDelta) -> None:
        extra = part.model_extra or {}
        self._pieces["thought"].append(extra.get("reasoning_content") or "")
        self._pieces["text"].append(part.content or "")
        self._pieces["call_ids"] += (call.id for call in part.tool_calls or () if call.id)
        self.report = (extra.get("provider_specific_fields") or {}).get("guards", self.report)

    def turn(self) -> Turn:
        thought, text = ("".join(self._pieces[name]) for name in ("thought", "text"))
        return Turn(thought, text, tuple(self._pieces["call_ids"]), self._finish_reason, self.report, self._usage)
