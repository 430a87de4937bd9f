"""One turn as the steering client reads it, streamed or not."""

from dataclasses import dataclass

from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

from litellm_guards.client.marked_thoughts import Parts, split
from litellm_guards.rules import Json


@dataclass(frozen=True)
class Turn:
    """What `on_turn` is given: one reply of the proxy, with its thought apart from its text."""

    thought: str
    text: str
    call_ids: tuple[str, ...]
    finish_reason: str | None
    report: Json | None
    usage: CompletionUsage | None


class TurnReader:
    """Gathers a reply or its chunks into a `Turn`. `SteeredRequest` has a new one for each turn."""

    def __init__(self) -> None:
        self.report: Json | None = None
        self._thought: list[str] = []
        self._text: list[str] = []
        self._call_ids: list[str] = []
        self._finish_reason: str | None = None
        self._usage: CompletionUsage | None = None

    def read(self, reply: ChatCompletion | ChatCompletionChunk) -> None:
        self._usage = reply.usage or self._usage
        for choice in reply.choices:
            if not choice.index:
                self._finish_reason = choice.finish_reason or self._finish_reason
                part = choice.delta if hasattr(choice, "delta") else choice.message
                self._read_part(part)

    def _read_part(self, part: ChatCompletionMessage | ChoiceDelta) -> None:
        extra = part.model_extra or {}
        self._thought.append(extra.get("reasoning_content") or "")
        self._text.append(part.content or "")
        self._call_ids += (call.id for call in part.tool_calls or () if call.id)
        self.report = (extra.get("provider_specific_fields") or {}).get("guards", self.report)

    @property
    def was_cut_in_thought(self) -> bool:
        return bool(self.report and self.report.get("unmarked_thought"))

    def inline_parts(self) -> Parts:
        """A server that has a field for the thought leaves none in the content."""
        content = "".join(self._text)
        if any(self._thought):
            return Parts("", content)
        return split(content, cut_in_thought=self.was_cut_in_thought)

    def turn(self) -> Turn:
        parts = self.inline_parts()
        thought = parts.thought or "".join(self._thought)
        return Turn(thought, parts.answer, tuple(self._call_ids), self._finish_reason, self.report, self._usage)
