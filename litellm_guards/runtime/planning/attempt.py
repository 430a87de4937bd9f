"""One try of one request at one deployment: its settings, its readings of the window and its record."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import orjson

from litellm_guards.rules import Json
from litellm_guards.rules.outcome import Outcome, Phase
from litellm_guards.rules.request import whole_number
from litellm_guards.rules.request.window import Window
from litellm_guards.rules.stream.events import Usage
from litellm_guards.rules.stream.reader import Reader
from litellm_guards.rules.traits import Traits
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.deployments.lessons import Lessons
from litellm_guards.runtime.planning.conversation import Conversation, Miss
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.set_limits import SetLimits, limits_in_force
from litellm_guards.settings import Settings
from litellm_guards.telemetry.cache_log import cache_missed
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Api, CacheMiss, Failure, Origin, Record, ServerError, cut_fields

_HEAD_START_SECONDS = 0.002  # a request goes out first, so that the window is read while the server works on it
_NOT_SERVED = (Failure.ERROR, Failure.TIMEOUT, Failure.REFUSED)


@dataclass(frozen=True)
class Progress:
    """How many tokens of a prompt the server has read. The sender takes it from the stream, and `top` shows it."""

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


async def _no_fallback(tokens: int) -> bool:
    return False


class Attempt:
    """All that is known of one try of a request at one deployment. A retry or a fallback by LiteLLM is a new attempt.

    The proxy's hooks make it and hand it to the transport. That calls `begin` for each send, `adopt` with each plan,
    and `end` once the turn is over, which writes the turn's record.
    """

    def __init__(
        self,
        deployment: Deployment,
        settings: Settings,
        api: Api,
        client_budget: int | None = None,
        origin: Origin | None = None,
        on_end: Callable[[Record], None] = lambda _: None,
    ) -> None:
        self.deployment = deployment
        self.settings = settings
        self.api = api
        self.origin = origin or Origin()
        self.started = time.monotonic()
        budgets = [budget for budget in (settings.max_thinking_tokens, client_budget) if budget]
        self.budget = min(budgets, default=0)
        """The thinking budget: the lower of the operator's and the client's. 0 is none."""
        self.refusal: str | None = None
        """Why the request was refused, where one of `set_limits` could not be enforced."""

        # The proxy's hooks set these.
        self.wants_no_thought = False
        """Whether the client has turned thinking off."""
        self.set_limits = SetLimits()
        """The limits that must hold, or else the request is refused."""
        self.timeouts: dict[str, str] = {}
        """The message of each deployment's time-out, shared by all attempts of one request."""
        self.routed: Conversation | None = None
        """As the router saw it, before LiteLLM translated the request. None where there was no replica to choose."""
        self.has_fallback_for: Callable[[int], Awaitable[bool]] = _no_fallback
        """Whether LiteLLM would send an overflow of this many tokens to a model that has room for it."""

        self._on_end = on_end
        self._held_endings: list[tuple[str, int | None]] | None = None
        self._declared_tools: bytes | None = None
        self._reading: asyncio.Task[bool] | None = None  # its result is whether the window needs no second look
        self._has_read_again = False
        self._seconds_to_ask = settings.probe_timeout_seconds
        self.begin()

    def begin(self) -> None:
        """Reset what the transport sets. OpenAI's SDK may send a request again, and each send has its own record."""
        self.plan: Plan | None = None
        """The latest. None until the request reaches the transport."""
        self.turn: TurnLoop | None = None
        self.reader: Reader | None = None
        """That of the turn's first generation, whose prompt is the client's."""
        self.progress: Progress | None = None
        """How much of the prompt the server has read, where it tells."""
        self.error: ServerError | None = None
        """The server's latest. The turn may outlive it, if a rescue works."""
        self.is_server_down = False
        self.stood_down = False
        """Whether the guard failed before sending, and has said so. No limit is in force, so none is claimed."""
        self.has_ended = False
        self._miss: Miss | None = None
        self._id = ""

    @property
    def observes(self) -> bool:
        return self.settings.mode == "observe"

    @property
    def lessons(self) -> Lessons:
        """What this key's earlier requests have shown about the deployment."""
        return self.deployment.lessons(self.origin.owner)

    @property
    def window(self) -> Window:
        return self.deployment.window_for(self.origin.owner)

    @property
    def traits(self) -> Traits:
        traits = self.deployment.watcher.backend.traits
        if self.lessons.quirks.truncates:
            return replace(traits, truncates=True)
        return traits

    @property
    def wants_answer(self) -> bool:
        """Whether a thought that is cut should be followed by an answer."""
        if self.settings.on_thinking_cut == "auto":
            return self.settings.rescue
        return self.settings.on_thinking_cut == "answer"

    @property
    def headers(self) -> dict[str, str] | None:
        """The `x-guards` headers of the client's response. None where the request has no plan."""
        plan = self.plan
        if plan is None:
            return None

        values: dict[str, object] = {"context-window": plan.window, "prompt-tokens": plan.bounds.counted_prompt}
        if not self.observes:
            if plan.overflow:
                values["context-window"] = plan.overflow.window
            limit, budget = limits_in_force(plan, self.budget)
            values["max-output-tokens"] = limit
            values["max-thinking-tokens"] = budget
            if plan.mends:
                values["mends"] = ", ".join(plan.mends)
        return {f"x-guards-{name}": str(value) for name, value in values.items() if value is not None}

    def keep_tools(self, tools: object) -> None:
        """Copy the client's tools. Under `hosted_vllm/`, LiteLLM goes on to take `additionalProperties` out of them."""
        with suppress(TypeError):
            self._declared_tools = orjson.dumps(tools)

    def as_declared(self, body: Json) -> Json:
        """The request with the schemas that the client will hold a call to."""
        if not self._declared_tools or not body.get("tools"):
            return body
        return body | {"tools": orjson.loads(self._declared_tools)}

    # Questions to the server

    @contextmanager
    def asking(self) -> Iterator[float]:
        """The seconds left for questions to the server. All that come before the send share one allowance."""
        began = time.monotonic()
        yield self._seconds_to_ask
        self._seconds_to_ask -= time.monotonic() - began

    async def read_window(self, patience: float | None = None) -> None:
        """Read the window if that is due. After `patience` seconds, the reading goes on beside the request."""
        waits = patience != 0
        window = self.deployment.watcher.window
        if self._reading is None and window.is_due(time.monotonic(), self.settings.window_max_age_seconds):
            delay = 0 if waits else _HEAD_START_SECONDS
            self._reading = asyncio.create_task(self._read_window(delay))
        if waits and self._reading and not self._reading.done():
            with self.asking():
                await asyncio.wait([self._reading], timeout=patience)

    async def _read_window(self, delay: float) -> bool:
        await asyncio.sleep(delay)
        return await self.deployment.watcher.read_if_due()

    def read_window_again(self) -> None:
        if not self._has_read_again and not self.deployment.watcher.resting:
            self._has_read_again = True
            self.deployment.watcher.start_reading()

    # The turn's start and end

    def adopt(self, plan: Plan) -> None:
        """The first plan of a send makes it a running turn, which `end` must follow."""
        is_first = self.plan is None
        self.plan = plan
        if is_first:
            self._id = secrets.token_hex(8)
            self.deployment.telemetry.attempt_began(self._id, self.origin.owner, self._record)

    @contextmanager
    def holding_its_end(self) -> Iterator[list[tuple[str, int | None]]]:
        """For a turn that may be run again. Meanwhile `end` does nothing but add its arguments to the list."""
        self._held_endings = []
        try:
            yield self._held_endings
        finally:
            self._held_endings = None

    def end(self, finish_reason: str, estimated_prompt: int | None = None) -> None:
        """Learn from the turn and write its record, once. A fault in either never fails the turn."""
        if self._held_endings is not None:
            self._held_endings.append((finish_reason, estimated_prompt))
            return
        if self.has_ended or self.stood_down:
            return
        self.has_ended = True

        self._remember_prompt_length()
        try:
            self._follow_conversation(has_failed=finish_reason in _NOT_SERVED)
        except Exception:
            logger.exception("guards: could not follow a conversation")

        record = self._record(str(finish_reason), estimated_prompt)
        is_window_in_doubt = self._has_reading_failed or record.is_near_empty
        try:
            self._publish(record)
            if is_window_in_doubt:
                self.read_window_again()
        except Exception:
            logger.exception("guards: could not record a turn")

    @property
    def _usage(self) -> Usage | None:
        return self.reader.usage if self.reader else None

    @property
    def _has_reading_failed(self) -> bool:
        return self._reading is not None and self._reading.done() and not self._reading.result()

    def _remember_prompt_length(self) -> None:
        usage = self._usage
        if usage and usage.prompt and self.plan and self.plan.prompt_digest:
            self.lessons.prompts.remember(self.plan.prompt_digest, usage.prompt)

    def _follow_conversation(self, *, has_failed: bool) -> None:
        """Look for a cache miss, and leave what the conversation's next turn needs to know of this one."""
        plan = self.plan
        if plan is None:
            return
        if plan.overflow and not self.observes:  # no server has read it
            return
        self._miss = self._find_cache_miss(plan)

        replica = None if has_failed else self.deployment.id
        prompt_tokens = self._usage.prompt if self._usage else None
        plan.conversation.remember(replica, plan.tools, prompt_tokens or 0)
        if self.settings.mend_requests:
            plan.conversation.keep_tools(plan.tools)
        if self.routed:
            self.routed.remember(replica, [])

    def _find_cache_miss(self, plan: Plan) -> Miss | None:
        # A stuck model was sent a user's message that the client's history lacks, which explains any miss.
        if self._usage is None or plan.bounds.is_stuck:
            return None
        miss = plan.conversation.miss(self.deployment.id, plan.tools, self._usage)
        # The server is not to blame where we shortened the history, and so may have changed what it had cached.
        if miss and miss.cause is CacheMiss.SERVER and plan.is_shortened:
            return None
        return miss

    def _publish(self, record: Record) -> None:
        self.deployment.telemetry.attempt_ended(self._id, self.origin.owner, record)
        self._on_end(record)
        if self._miss:
            cache_missed(record, self.deployment.watcher.backend.cache_cure, has_moved=self._miss.has_moved)

    # The record

    def _record(self, finish_reason: str | None = None, estimated_prompt: int | None = None) -> Record:
        """With no finish reason, it is the record so far."""
        outcome = self.turn.outcome if self.turn else Outcome()
        fields = self._origin_fields() | self._plan_fields() | self._prompt_fields(estimated_prompt)
        fields |= self._progress_fields(has_ended=finish_reason is not None)

        if not self._is_other_turn:
            fields |= cut_fields([report for report in (outcome.earlier, outcome.report) if report])

        return Record(
            time=datetime.now(UTC),
            api=self.api.value,
            mode=self.settings.mode,
            budget=self.budget,
            window_shrunk_from=self.deployment.watcher.window.shrunk_from(fields["window"]),
            thinking_tokens=outcome.thinking_tokens,
            output_tokens=outcome.output_tokens,
            finish_reason=finish_reason,
            server_down=self.is_server_down,
            error=self.error if finish_reason == Failure.ERROR else None,
            **fields,
        )

    @property
    def _is_other_turn(self) -> bool:
        """Whether enforce mode would have run another turn than the one observed, or none, and so had other cuts."""
        if not self.observes or self.plan is None:
            return False
        return bool(self.plan.overflow) or self.plan.is_shortened or self.plan.lifted_from is not None

    def _origin_fields(self) -> Json:
        return {
            "model": self.deployment.name,
            "deployment": self.deployment.id,
            "server": self.deployment.watcher.backend.name,
            "address": self.deployment.address,
            "call_id": self.origin.call_id,
            "request_id": self.origin.request_id,
            "team": self.origin.team,
            "key_alias": self.origin.key_alias,
        }

    def _plan_fields(self) -> Json:
        plan = self.plan
        if plan is None:
            return {"window": self.window.tokens}
        changes = {"mends": plan.mends, "repaired_messages": plan.repaired_messages}
        if plan.overflow:
            return changes | {"window": plan.overflow.window, "overflow_tokens": plan.overflow.needed}
        return changes | {"window": plan.window, "limit": plan.limit, "lifted_from": plan.lifted_from}

    def _prompt_fields(self, estimated_prompt: int | None) -> Json:
        """The prompt's length comes from the best source that has one."""
        usage = self._usage
        tokens = self.plan.bounds.counted_prompt if self.plan else None
        if estimated_prompt:
            tokens = estimated_prompt
        cached = None
        if usage:
            tokens = usage.prompt or tokens
            cached = usage.cached
        elif self.progress:
            tokens = self.progress.total
            cached = self.progress.cached
        fields: Json = {"prompt_tokens": tokens, "cached_tokens": whole_number(cached)}
        if self._miss:
            fields |= {"cache_miss": self._miss.cause, "reread_tokens": self._miss.reread_tokens}
        return fields

    def _progress_fields(self, *, has_ended: bool) -> Json:
        now = time.monotonic()
        fields: Json = {
            "seconds": round(now - self.started, 3),
            "request_seconds": round(now - self.origin.arrived, 3),
        }
        if not has_ended:
            fields["phase"] = self.turn.phase if self.turn else Phase.WAITING
        if self.turn and self.turn.first_token_at:
            fields["first_token_seconds"] = round(self.turn.first_token_at - self.origin.arrived, 3)
        elif self.progress:
            fields["prompt_progress"] = round(self.progress.read / self.progress.total, 3)
        return fields
