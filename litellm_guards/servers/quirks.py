"""What a backend learns of its server while it sends one key's requests."""

from dataclasses import dataclass


@dataclass
class Quirks:
    """Handed to a backend with each request. The backend itself serves all keys, so it keeps only what probes tell."""

    continuation_form: int | None = None
    """Which of the backend's `continuations` last rendered as it should."""
    last_prompt_end: str = ""
    """The prompt that this form followed, which shows the template's thought markers."""
    refuses_logprobs: bool = False
    truncates: bool = False
    """Whether requests go by a route that may drop part of a long prompt in silence."""
