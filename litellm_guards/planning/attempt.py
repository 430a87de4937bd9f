"""One try of one request at one deployment: its settings, its readings of the window and its record."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

import orjson

from litellm_guards.core import Json
from litellm_guards.core.report import Outcome, Phase
from litellm_guards.core.request import whole_number
from litellm_guards.core.traits import Traits
from litellm_guards.core.window import Window
from litellm_guards.deployments.deployment import Deployment
from litellm_guards.deployments.lessons import Lessons
from litellm_guards.generate.reader import Reader
from litellm_guards.planning.conversation import Conversation, Miss
from litellm_guards.planning.plan import Plan
from litellm_guards.planning.progress import Progress
from litellm_guards.planning.set_limits import SetLimits, limits_in_force
from litellm_guards.settings import Settings
from litellm_guards.telemetry.cache_log import cache_missed
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Api, CacheMiss, Failure, Origin, Record, ServerError, cut_fields
from litellm_guards.turn import Turn

_HEAD_START_SECONDS = 0.002  # for the request, so that the reading's work is done while the server does its own
_NOT_SERVED = (Failure.ERROR, Failure.TIMEOUT, Failure.REFUSED)


async def _no_fallback(tokens: int) -> bool:
    return False


class Attempt:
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
        self.budget = min(filter(None, (settings.max_thinking_tokens, client_budget)), default=0)
        self.wants_no_thought = False
        """Whether the client has turned thinking off."""
        self.set_limits = SetLimits()
        """Those that must hold, or the request is refused."""
        self.refusal: str | None = None
        """Why it was refused, where one of those could not be enforced."""
        self.started = time.monotonic()
        self.plan: Plan | None = None
        """The latest. None until the request reaches the transport."""
        self.turn: Turn | None = None
        self.reader: Reader | None = None
        """Of the turn's first generation, whose prompt is the client's."""
        self.progress: Progress | None = None
        """How much of the prompt the server has read, where it tells."""
        self.error: ServerError | None = None
        """The server's latest. The turn may outlive it, if a rescue works."""
        self.is_server_down = False
        self.stood_down = False
        """Whether the guard failed before sending, and has said so. No limit is in force, so none is claimed."""
        self.timeouts: dict[str, str] = {}
        """The message of each deployment's time-out, shared by all attempts of one request."""
        self.origin = origin or Origin()
        self.routed: Conversation | None = None
        """As the router saw it, before LiteLLM translated the request. None where there was no replica to choose."""
        self.has_fallback_for: Callable[[int], Awaitable[bool]] = _no_fallback
        """Whether LiteLLM would send an overflow of this many tokens to a model that has room for it."""
        self._on_end = on_end
        self._held_endings: list[tuple[str, int | None]] | None = None
        self._miss: Miss | None = None
        self._tools: bytes | None = None
        self._id = ""
        self.has_ended = False
        self._reading: asyncio.Task[bool] | None = None  # whether the window needs no second look
        self._has_read_again = False
        self._seconds_to_ask = settings.probe_timeout_seconds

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
        chosen = self.settings.on_thinking_cut
        return chosen == "answer" or (chosen == "auto" and self.settings.rescue)

    @property
    def headers(self) -> dict[str, str] | None:
        """For the client's response. None where the request has no plan."""
        if (plan := self.plan) is None:
            return None
        window = plan.overflow.window if plan.overflow and not self.observes else plan.window
        values: dict[str, object] = {"context-window": window, "prompt-tokens": plan.bounds.counted_prompt}
        if not self.observes:
            limit, budget = limits_in_force(plan, self.budget)
            values |= {"max-output-tokens": limit, "max-thinking-tokens": budget}
            values["mends"] = ", ".join(plan.mends) or None
        return {f"x-guards-{name}": str(value) for name, value in values.items() if value is not None}

    def keep_tools(self, tools: object) -> None:
        """Under `hosted_vllm/`, LiteLLM is about to take `additionalProperties` out of them, in place."""
        with suppress(TypeError):
            self._tools = orjson.dumps(tools)

    def as_declared(self, body: Json) -> Json:
        """The request with the schemas that the client will hold a call to."""
        return body | {"tools": orjson.loads(self._tools)} if self._tools and body.get("tools") else body

    @contextmanager
    def asking(self) -> Iterator[float]:
        """The seconds left for questions to the server. All that come before the send share one allowance."""
        began = time.monotonic()
        yield self._seconds_to_ask
        self._seconds_to_ask -= time.monotonic() - began

    async def read_window(self, patience: float | None = None) -> None:
        """Read it if that is due. After `patience` seconds the reading goes on beside the request."""
        watcher = self.deployment.watcher
        if self._reading is None and watcher.window.is_due(time.monotonic(), self.settings.window_max_age_seconds):
            self._reading = asyncio.create_task(self._read_window(delay=_HEAD_START_SECONDS if patience == 0 else 0))
        if patience != 0 and self._reading and not self._reading.done():
            with self.asking():
                await asyncio.wait([self._reading], timeout=patience)

    async def _read_window(self, delay: float) -> bool:
        await asyncio.sleep(delay)
        return await self.deployment.watcher.read_if_due()

    def read_window_again(self) -> None:
        if not self._has_read_again and not self.deployment.watcher.resting:
            self._has_read_again = True
            self.deployment.watcher.start_reading()

    def begin(self) -> None:
        """OpenAI's SDK may send the request again by itself, and each send has a record of its own."""
        self.plan, self.turn, self.reader, self._miss, self._id = None, None, None, None, ""
        self.progress = self.error = None
        self.stood_down = self.is_server_down = self.has_ended = False

    def adopt(self, plan: Plan) -> None:
        """The first plan of a send makes it a running turn, which `end` must follow."""
        is_first, self.plan = self.plan is None, plan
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
        """Build the record, once. A fault in what reads it never fails a turn."""
        if self._held_endings is not None:
            self._held_endings.append((finish_reason, estimated_prompt))
            return
        if self.has_ended or self.stood_down:
            return
        self.has_ended = True
        counted = self.reader and self.reader.usage and self.reader.usage.prompt
        if counted and self.plan and self.plan.prompt_digest:
            self.lessons.prompts.remember(self.plan.prompt_digest, counted)
        try:
            self._follow_conversation(has_failed=finish_reason in _NOT_SERVED)
        except Exception:
            logger.exception("guards: could not follow a conversation")
        record = self._record(str(finish_reason), estimated_prompt)
        is_fresh = not (self._reading and self._reading.done()) or self._reading.result()
        try:
            self.deployment.telemetry.attempt_ended(self._id, self.origin.owner, record)
            self._on_end(record)
            if self._miss:
                cache_missed(record, self.deployment.watcher.backend.cache_cure, has_moved=self._miss.has_moved)
            if not is_fresh or record.is_near_empty:
                self.read_window_again()
        except Exception:
            logger.exception("guards: could not record a turn")

    def _follow_conversation(self, *, has_failed: bool) -> None:
        plan, usage = self.plan, self.reader.usage if self.reader else None
        if plan is None or (plan.overflow and not self.observes):
            return
        replica, tokens = None if has_failed else self.deployment.id, (usage and usage.prompt) or 0
        if usage and not plan.bounds.is_stuck:  # its note is a user's message, which the client's history lacks
            self._miss = plan.conversation.miss(self.deployment.id, plan.tools, usage)
        # The client's history has only grown, but the one that the server got may have changed.
        if plan.is_shortened and self._miss and self._miss.cause is CacheMiss.SERVER:
            self._miss = None
        plan.conversation.remember(replica, plan.tools, tokens)
        if self.settings.mend_requests:
            plan.conversation.keep_tools(plan.tools)
        if self.routed:
            self.routed.remember(replica, [])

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
        usage = self.reader.usage if self.reader else None
        tokens = estimated_prompt or (self.plan and self.plan.bounds.counted_prompt)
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
