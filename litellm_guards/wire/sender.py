"""The one way to the server. Each generation is planned, sent and read here, and sent again if a refusal shows how."""

import asyncio
from dataclasses import replace
from weakref import WeakKeyDictionary

import httpx

from litellm_guards import servers
from litellm_guards.deployments.deployment import Deployment
from litellm_guards.generate.events import Broken, Event, Finish, Prepared
from litellm_guards.generate.reader import Reader
from litellm_guards.moves import Generate
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.plan import Plan
from litellm_guards.planning.planner import Planner
from litellm_guards.planning.progress import Progress
from litellm_guards.planning.shortener import Shortener
from litellm_guards.planning.truncated import truncated
from litellm_guards.servers.server import NoAnswer
from litellm_guards.servers.upstream import Upstream
from litellm_guards.telemetry import log
from litellm_guards.wire.errors import ErrorReply, OverflowReply, Unavailable, is_unreachable
from litellm_guards.wire.reply import Reply
from litellm_guards.wire.server_error import server_error
from litellm_guards.wire.waiting import Waiting

REFUSALS = (400, 422, 500)  # llama.cpp gives a template's refusal a 500
_LOAD_POLL_SECONDS = 0.5
_one_at_a_time: WeakKeyDictionary[Deployment, asyncio.Lock] = WeakKeyDictionary()


class Sender:
    def __init__(
        self,
        attempt: Attempt,
        upstream: Upstream,
        planner: Planner,
        waiting: Waiting,
        plan: Plan | None = None,
        shortener: Shortener | None = None,
    ) -> None:
        """With no `shortener`, an overflow is final."""
        self.reply: Reply | None = None
        """None until the server has responded to the latest plan."""
        self._attempt, self._upstream, self._planner, self._plan = attempt, upstream, planner, plan
        self._waiting = waiting
        self._shortener = shortener
        self._first = self
        self._first_refusal: tuple[ErrorReply, tuple[str, ...]] | None = None
        self._is_announced = False
        self._is_taken = False
        self._is_window_in_doubt = bool(plan) and attempt.deployment.watcher.is_down
        self._lock: asyncio.Lock | None = None

    @property
    def plan(self) -> Plan:
        assert self._plan is not None
        return self._plan

    def next(self, request: Generate) -> "Sender":
        sender = Sender(self._attempt, self._upstream, self._planner.for_later(request), self._waiting)
        sender._first = self._first
        return sender

    async def read(self) -> list[Event]:
        """Take one step: plan, send, or wait for events. A generation's last is a `Finish` or a `Broken`."""
        try:
            if not self._is_announced:
                return self._adopt(self._plan or await self._planner.plan())
            return await (self._receive(self.reply) if self.reply else self._send())
        except (NoAnswer, httpx.TransportError) as error:
            return self._broken(Broken(error))

    async def aclose(self) -> None:
        """Close the connection, so that the server stops."""
        if lock := self._lock:
            self._lock = None
            lock.release()
        if self.reply:
            await self.reply.response.aclose()

    def remember_mends(self) -> None:
        self._is_taken = True
        self._planner.remember_mends()

    def _adopt(self, plan: Plan) -> list[Event]:
        self._plan, self._is_announced = plan, True
        if self._first is self:
            self._attempt.plan = plan
        return [Prepared(plan.bounds)]

    async def _send(self) -> list[Event]:
        plan, later, deployment = self.plan, self._planner.later, self._attempt.deployment
        # A server that is restarting may come back with a wider window, so only it can refuse.
        if plan.overflow and not self._is_window_in_doubt:
            return await self._shorten_or_refuse(plan)
        if later and later.delay and not self._first_refusal:
            await asyncio.sleep(later.delay)
        if later and later.waits_its_turn and not self._lock:
            await (lock := _one_at_a_time.setdefault(deployment, asyncio.Lock())).acquire()
            self._lock = lock
        try:
            outgoing = await self._planner.outgoing(plan)
            response = await plan.backend.send(self._upstream, outgoing, self._attempt.lessons.quirks)
        except httpx.TransportError as error:
            if not is_unreachable(error):
                raise
            self._waiting.found_down(False)
            return self._unavailable(f"can't be reached ({type(error).__name__}). Is it running?")
        first = self._first.reply if self._first is not self else None
        self.reply = Reply(response, Reader(plan.backend, plan.body, follows=first.reader if first else None))
        if self._first is self:
            self._attempt.reader = self.reply.reader
            self.reply.on_progress = self._note_progress
        if self._is_window_in_doubt and response.is_success:
            self._is_window_in_doubt = self._attempt.is_server_down = False
            await deployment.watcher.read_now()
        if (fresh := await self._planner.if_window_changed(plan)) is None:
            return await self._send_again(plan) if plan.overflow and response.is_success else []
        is_same_request = fresh.outgoing == plan.outgoing and not fresh.overflow
        return self._adopt(fresh) if is_same_request else await self._send_again(fresh)

    def _note_progress(self, progress: Progress | None) -> None:
        self._attempt.progress = progress

    async def _shorten_or_refuse(self, plan: Plan) -> list[Event]:
        if self._shortener:
            self._planner, plan = await self._shortener.after_overflow(plan)
        events = self._adopt(plan)
        if plan.overflow:
            return self._broken(Broken(OverflowReply(plan.overflow)))
        return events

    async def _send_again(self, plan: Plan) -> list[Event]:
        await self.aclose()
        self.reply = None
        return self._adopt(plan)

    async def _receive(self, reply: Reply) -> list[Event]:
        events = await reply.read()
        last, has_output = events[-1], reply.reader.tokens > 0
        # Some servers answer a prompt that is too long with a 200 and nothing in it.
        is_silent = reply.is_silent or (isinstance(last, Finish) and not (last.usage and last.usage.output))
        if is_silent and self.plan.bounds.may_overflow and not has_output:
            return await self._after_overflow(servers.Refusal(None), has_output=False)
        if isinstance(last, Finish) and (dropped := await truncated(self._attempt, self.plan, last.usage)):
            return await self._after_overflow(dropped, has_output=True)
        if isinstance(last, Broken):
            return events[:-1] + await self._after_error(last, has_output=has_output)
        if not self._is_taken and (has_output or reply.is_over):
            self.remember_mends()
        return events

    async def _after_error(self, broken: Broken, *, has_output: bool) -> list[Event]:
        error = broken.error
        if isinstance(error, ErrorReply) and (refusal := servers.read_refusal(error.body)):
            return await self._after_overflow(refusal, has_output=has_output)
        if isinstance(error, ErrorReply) and error.is_loading and not has_output:
            return await self._after_loading()
        if not isinstance(error, ErrorReply) or error.status not in REFUSALS or has_output:
            return self._broken(broken)
        if better := await self._planner.after_refusal(self.plan, error.status, error.text):
            self._first_refusal = self._first_refusal or (error, self.plan.mends)
            return await self._send_again(better)
        if self._first_refusal:  # the new mends did no good
            error, mends = self._first_refusal
            self._adopt(replace(self.plan, mends=mends))
        return self._broken(Broken(error, error.message, error.status))

    async def _after_loading(self) -> list[Event]:
        watcher = self._attempt.deployment.watcher
        self._is_window_in_doubt = self._attempt.is_server_down = True
        self._waiting.found_down(True)
        if not await self._waiting.may_wait_for_load(self._attempt.settings.max_silence_seconds):
            return self._unavailable("is still loading it")
        await asyncio.sleep(_LOAD_POLL_SECONDS)
        await watcher.read_now()
        return await self._send_again(self.plan if watcher.is_down else await self._planner.plan())

    def _unavailable(self, why: str) -> list[Event]:
        self._attempt.is_server_down = True
        self._attempt.read_window_again()  # which puts the last reading in doubt
        return self._broken(Broken(Unavailable(self._attempt.deployment.name, why)))

    async def _after_overflow(self, refusal: servers.Refusal, *, has_output: bool) -> list[Event]:
        self._is_window_in_doubt = self._attempt.is_server_down = False
        if not has_output:
            return await self._send_again(await self._planner.after_overflow(self.plan, refusal))
        self._shortener = None  # the client may have had some of the output, so nothing can be sent again
        self._adopt(self._planner.refuse(self.plan, refusal))
        return await self._send()

    def _broken(self, broken: Broken) -> list[Event]:
        self._attempt.error = server_error(broken.error, self._plan.body if self._plan else {})
        if self._first is not self:
            error = broken.error
            has_safe_words = isinstance(error, NoAnswer | ErrorReply)
            reason = str(error) if has_safe_words else f"its connection broke ({type(error).__name__})"
            log.later_generation_failed(self._attempt.deployment.name, reason)
        return [broken]
