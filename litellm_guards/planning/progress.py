"""How far a server has got with reading a prompt."""

from dataclasses import dataclass
from typing import Self

from litellm_guards.core.request import whole_number


@dataclass(frozen=True)
class Progress:
    """In tokens. The sender reads it from the stream, and the attempt's record shows it in `top`."""

    total: int
    read: int
    """Includes those that the server had in its cache."""
    cached: int | None

    @classmethod
    def of(cls, told: object) -> Self | None:
        """From llama.cpp's `prompt_progress`. None where that makes no sense."""
        if not isinstance(told, dict):
            return None
        total = whole_number(told.get("total"))
        read = whole_number(told.get("processed"))
        if not total or read is None:
            return None
        return cls(total, min(read, total), whole_number(told.get("cache")))
