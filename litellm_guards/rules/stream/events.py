"""What a `TurnLoop` is fed. A `Delta` is an event too."""

from dataclasses import dataclass

from litellm_guards.rules.request import whole_number
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.stream.delta import Delta


@dataclass(frozen=True)
class Prepared:
    """A generation is about to be sent under these bounds. It comes again if a refused request is mended."""

    bounds: Bounds


@dataclass(frozen=True)
class PromptCounted:
    """The stream has told the prompt's length."""

    tokens: int


@dataclass(slots=True)
class Usage:
    """A server's count of a request's tokens."""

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


@dataclass(frozen=True)
class Finish:
    """The server ended the generation in good order."""

    reason: str = "stop"
    usage: Usage | None = None


@dataclass(frozen=True)
class Broken:
    """The generation ended in an error, or could not be started."""

    error: Exception
    message: str = ""
    """The server's own words, if it had any."""
    status: int | None = None
    """The HTTP status that came with them."""


@dataclass(frozen=True)
class Refused:
    """The server would not end the thought in place."""


@dataclass(frozen=True)
class PromptEnd:
    """The end of the rendered prompt. Empty where the server gave none in time."""

    text: str = ""


@dataclass(frozen=True)
class Tick:
    """The turn's alarm has come, and nothing else has."""


Event = Delta | Prepared | PromptCounted | Finish | Broken | Refused | PromptEnd | Tick
