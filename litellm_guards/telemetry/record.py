"""The record of one attempt, which the logs, the metrics, `GET /guards/turns` and the commands all share."""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config

from litellm_guards.rules import Json
from litellm_guards.rules.outcome import Phase, Report
from litellm_guards.rules.request.limit import NEAR_EMPTY_TOKENS

REPEATED_RESULT = "repeated_result"
"""Among the mends, where the latest result got the sentence that says it keeps coming."""
TOOL_ORDER = "tool_order"
"""Among the mends, where the tools were put back in the order that the conversation first had."""
DROPPED_TOOLS = "dropped_tools"
"""Among the mends, where the tools that a request left out were put back."""

_SHORTEST_TIMED_SECONDS = 0.1  # a reply that came all at once shows no speed

# The bounds are checked when a record is read from JSON.
Count = Annotated[int, Field(ge=0, lt=10**12)]
Seconds = Annotated[float, Field(ge=0, lt=10**12)]


class Api(StrEnum):
    CHAT = "chat"
    MESSAGES = "messages"
    RESPONSES = "responses"


class Failure(StrEnum):
    """Stands in for the finish reason of a turn that had none."""

    REFUSED = "refused"
    ERROR = "error"
    TIMEOUT = "timeout"
    DISCONNECTED = "disconnected"


class ErrorKind(StrEnum):
    """How a server that could be reached failed an attempt."""

    STATUS = "status"
    """It answered with an error, as its response or as an event in its stream."""
    CONNECTION = "connection"
    """Its connection broke."""
    REPLY = "reply"
    """What it sent was no whole chat completion."""


class CacheMiss(StrEnum):
    """The first thing in a prompt that differed from the conversation's last, or `server` where nothing did."""

    TOOLS = "tools"
    SYSTEM = "system"
    HISTORY = "history"
    SERVER = "server"


@dataclass(frozen=True)
class Origin:
    """Who sent a request, in LiteLLM's terms, and when. It never holds a key."""

    call_id: str | None = None
    team: str | None = None
    key_alias: str | None = None
    owner: str | None = None
    """A digest that tells one key from another."""
    arrived: float = field(default_factory=time.monotonic)

    @cached_property
    def request_id(self) -> str:
        """The same for all attempts of one request. The call id won't do, as a client can use one twice."""
        return hashlib.sha256(f"{os.getpid()} {self.arrived}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ServerError:
    """What is kept of a server's error. Its message is not, as that may quote the prompt or the reply."""

    kind: str
    status: int | None = None
    fields: tuple[str, ...] = ()
    """The request's fields that the message names."""


@dataclass(frozen=True)
class Intervention:
    """One cut or rescue, and what came of it."""

    cause: str
    action: str
    cut_in: str | None = None
    limit: float | None = None
    used: float | None = None


@with_config(ConfigDict(extra="allow", cache_strings="keys"))
@dataclass(frozen=True, kw_only=True)
class Record:
    """What has happened in one attempt so far. `Attempt` builds it, and the commands read it back from JSON.

    docs/reference.md explains each field. Users keep turn logs, so a field is never renamed or given another meaning,
    and a new one needs a default. Names are plain strings, since a later release may have more of them.
    """

    version: Literal[1] = 1
    time: datetime | None = None
    model: str
    api: str = Api.CHAT
    mode: str

    # Who asked, and which server was to answer.
    call_id: str | None = None
    request_id: str | None = None
    team: str | None = None
    key_alias: str | None = None
    deployment: str | None = None
    server: str | None = None
    address: str | None = None

    # The limits, and how much of them was used.
    window: Count | None = None
    window_shrunk_from: int | None = None
    limit: int | None = None
    budget: int = 0
    prompt_tokens: Count | None = None
    thinking_tokens: Count
    output_tokens: Count
    cached_tokens: Count | None = None
    cache_miss: str | None = None
    reread_tokens: Count | None = None

    # How far it has got, and how it ended.
    phase: str = Phase.ENDED
    prompt_progress: float | None = None
    seconds: Seconds = 0
    request_seconds: float | None = None
    first_token_seconds: Seconds | None = None
    finish_reason: str | None
    server_down: bool = False
    error: ServerError | None = None

    # What the guard did to the request.
    mends: tuple[str, ...] = ()
    repaired_messages: int = 0
    lifted_from: int | None = None
    overflow_tokens: int | None = None

    # What it did to the reply. `cut_fields` fills these in.
    cuts: tuple[Intervention, ...] = ()
    cause: str | None = None
    action: str | None = None
    cut_in: str | None = None
    earlier_cause: str | None = None
    earlier_action: str | None = None

    def as_json(self) -> Json:
        return vars(self) | {
            "time": self.time and self.time.isoformat(timespec="milliseconds"),
            "error": self.error and vars(self.error),
            "mends": list(self.mends),
            "cuts": [vars(cut) for cut in self.cuts],
        }

    @property
    def is_running(self) -> bool:
        return self.phase != Phase.ENDED

    @property
    def observed(self) -> bool:
        """Whether a cut, lift, repair or overflow is only what would have happened."""
        return self.mode == "observe"

    @property
    def has_failed(self) -> bool:
        return self.finish_reason in (Failure.REFUSED, Failure.ERROR, Failure.TIMEOUT)

    @property
    def had_trouble(self) -> bool:
        return bool(self.has_failed or self.cuts or self.overflow_tokens)

    @property
    def was_touched(self) -> bool:
        return bool(self.had_trouble or self.mends or self.repaired_messages or self.lifted_from is not None)

    @property
    def is_near_empty(self) -> bool:
        return self.finish_reason == "length" and self.output_tokens <= NEAR_EMPTY_TOKENS

    @property
    def writing_seconds(self) -> float:
        """Since the first token, which is timed from the request's arrival and not from this attempt's start."""
        if self.first_token_seconds is None:
            return 0
        return max((self.request_seconds or self.seconds) - self.first_token_seconds, 0)

    @property
    def tokens_per_second(self) -> float | None:
        if self.output_tokens <= 1 or self.writing_seconds < _SHORTEST_TIMED_SECONDS:
            return None
        return (self.output_tokens - 1) / self.writing_seconds

    @property
    def cached_share(self) -> float | None:
        if self.cached_tokens is None or not self.prompt_tokens:
            return None
        return min(self.cached_tokens / self.prompt_tokens, 1)


def cut_fields(reports: Sequence[Report]) -> Json:
    """A record's fields for a turn's last report, and for the earlier one if there are two."""
    if not reports:
        return {}
    cuts = tuple(_intervention(report) for report in reports)
    last = cuts[-1]
    fields: Json = {"cuts": cuts, "cause": last.cause, "action": last.action, "cut_in": last.cut_in}
    if len(cuts) > 1:
        fields |= {"earlier_cause": cuts[0].cause, "earlier_action": cuts[0].action}
    return fields


def _intervention(report: Report) -> Intervention:
    cut = report.cut
    return Intervention(cut.cause.value, report.action.value, cut.part and cut.part.value, cut.limit, cut.used)
