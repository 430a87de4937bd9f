"""A server's count of a request's tokens."""

from dataclasses import dataclass

from litellm_guards.core.request import whole_number


@dataclass(slots=True)
class Usage:
    prompt: int | None
    output: int
    cached: int | None = None

    @classmethod
    def read(cls, usage: object) -> "Usage | None":
        """From OpenAI's `usage`."""
        if not isinstance(usage, dict):
            return None
        output = whole_number(usage.get("completion_tokens"))
        if output is None:
            return None

        cached = None
        details = usage.get("prompt_tokens_details")
        if isinstance(details, dict):
            cached = whole_number(details.get("cached_tokens"))
        return cls(whole_number(usage.get("prompt_tokens")), output, cached)
