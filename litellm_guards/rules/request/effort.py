"""How hard a request asks its model to think."""

from collections.abc import Mapping
from typing import Any

_EFFORT_FIELDS = ("reasoning_effort", "reasoning", "output_config")


def asked_effort(body: Mapping[str, Any]) -> str | None:
    """Chat has `reasoning_effort`, Responses has `reasoning.effort`, and Messages has `output_config.effort`."""
    for section in (body, body.get("extra_body")):
        if not isinstance(section, Mapping):
            continue
        for field in _EFFORT_FIELDS:
            effort = section.get(field)
            if isinstance(effort, Mapping):
                effort = effort.get("effort")
            if isinstance(effort, str) and effort.strip():
                return effort.strip().lower()
    return None


def asks_for_no_thought(body: Mapping[str, Any]) -> bool:
    """Whether a client turns thinking off in its API's words, and doesn't set the chat template's switch itself."""
    template = body.get("chat_template_kwargs")
    if isinstance(template, Mapping) and ("enable_thinking" in template or "thinking" in template):
        return False
    thinking = body.get("thinking")
    if isinstance(thinking, Mapping) and thinking.get("type") == "disabled":
        return True
    return asked_effort(body) == "none"
