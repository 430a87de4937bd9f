"""Records of attempts, for tests of what reads them."""

from datetime import UTC, datetime
from typing import Any

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Action, Cut, Part, Report
from litellm_guards.telemetry.record import Record, cut_fields


def record(**fields: Any) -> Record:
    """A healthy turn, but for these fields."""
    healthy = {"model": "qwen", "mode": "enforce", "budget": 8000, "finish_reason": "stop", "time": datetime.now(UTC)}
    return Record(**healthy | {"thinking_tokens": 0, "output_tokens": 0} | fields)


def cut(cause: str, action: str, part: str = "thought", limit: int | None = None) -> dict[str, Any]:
    """The fields of a turn with one cut or rescue."""
    return cut_fields([Report(Cut(Cause(cause), limit, limit, Part(part)), Action(action))])
