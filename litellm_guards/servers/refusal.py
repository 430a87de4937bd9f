"""Reads a server's own overflow error."""

import json
import re
from dataclasses import dataclass

from litellm_guards.rules import Json

# What LiteLLM, OpenAI's SDK and LM Studio put before the message of the server behind them.
_PREAMBLES = (
    r"[\w.]{0,60}(?:Error|Exception)(?::| -)\s+",
    r"""Error code: \d+ - (?:\{'error': (?:\{'message': )?['"])?""",
    r"Engine protocol [\w ]{1,40} returned [\w ]{1,20}: ",
)
_PREAMBLE = re.compile(rf"^(?:{'|'.join(_PREAMBLES)}){{1,8}}")
_MOST_RELAYS = 4


@dataclass(frozen=True)
class Refusal:
    """What a server's own overflow error can be trusted for."""

    window: int | None
    """None where it names none."""
    prompt: int | None = None


class Wordings:
    """Patterns for how a server's overflow begins, with `{window}` and `{prompt}` for its figures.

    Only the beginning counts: other errors quote the request, which may hold any of these sentences.
    """

    def __init__(self, *patterns: str) -> None:
        figures = {name: rf"(?P<{name}>\d{{1,12}})" for name in ("window", "prompt")}
        self._patterns = [re.compile(pattern.format_map(figures)) for pattern in patterns]

    def read(self, error: Json) -> Refusal | None:
        for pattern in self._patterns:
            found = pattern.match(str(error.get("message")))
            if found:
                return Refusal(_figure(found, "window"), _figure(found, "prompt"))
        return None


def innermost_error(reply: object) -> Json:
    """The error object in a body, less the wrapping of each relay that it came through."""
    error: Json = {}
    for _ in range(_MOST_RELAYS):
        if not isinstance(reply, dict):
            break
        inner = reply.get("error") or reply
        if not isinstance(inner, dict):
            inner = {"message": inner}
        message = _PREAMBLE.sub("", str(inner.get("message")).lstrip())
        error = inner | {"message": message}
        reply = _json_at_start(message)  # a relay may quote the whole body that it got
    return error


def _json_at_start(text: str) -> object:
    try:
        value, _ = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value


def _figure(found: re.Match[str], name: str) -> int | None:
    """None where the wording has no such figure, or gives it as 0."""
    digits = found.groupdict().get(name)
    if not digits or int(digits) == 0:
        return None
    return int(digits)
