"""The one way to the server. Each generation is planned, sent and read here, and sent again if a refusal shows how."""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import httpx

from litellm_guards import servers
from litellm_guards.rules.moves import Generate
from litellm_guards.rules.stream.events import Broken, Event, Finish, Prepared
from litellm_guards.rules.stream.reader import Reader
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.planning.attempt import Attempt, Progress
from litellm_guards.runtime.planning.measure import truncated
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.planner import Planner
from litellm_guards.runtime.planning.shortener import Shortener
from litellm_guards.runtime.wire.errors import ErrorReply, OverflowReply, Unavailable, is_unreachable, server_error
from litellm_guards.runtime.wire.reply import Reply
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.servers.server import NoAnswer
from litellm_guards.servers.upstream import Upstream
from litellm_guards.telemetry import log

_LOAD_POLL_SECONDS = 0.5
_one_at_a_time: WeakKeyDictionary[Deployment, asyncio.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class _FirstRefusal:
    """The client gets this error if no mend helps, since the later ones are about requests that it never made."""

    error: ErrorReply
    mends: tuple[str, ...]


class Sender:
    """Gets one generation from the server. The `Driver` calls `read` until the generation ends, and `next` for another.

    A request that the server refuses is planned and sent again, so one generation may take several requests.
    """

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
        self._attempt = attempt
        self._upstream = upstream
        self._planner = planner
        self._plan = plan
        self._waiting = waiting
        self._shortener = shortener
        self._first = self  # the sender of the turn's first generation
        self._first_refusal: _FirstRefusal | None = None
        self._is_announced = False  # whether the turn has been told the bounds
        self._has_remembered_mends = False
        # A server that is restarting may come back with a wider window, so only that server can refuse the prompt.
        self._is_window_in_doubt = plan is not None and attempt.deployment.watcher.is_down
        self._lock: asyncio.Lock | None = None  # held by a retry that must be the only one on its server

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
            if self.reply is None:
                return await self._send()
            return await self._receive(self.reply)
        except (NoAnswer, httpx.TransportError) as error:
            return self._broken(Broken(error))

    async def aclose(self) -> None:
        """Close the connection, so that the server stops."""
        if self._lock:
            self._lock.release()
            self._lock = None
        if self.reply:
            await self.reply.response.aclose()

    def remember_mends(self) -> None:
        """The server has taken the request, which shows that its mends work."""
        self._has_remembered_mends = True
        self._planner.remember_mends()

    def _adopt(self, plan: Plan) -> list[Event]:
        self._plan = plan
        self._is_announced = True
        if self._first is self:
            self._attempt.plan = plan
        return [Prepared(plan.bounds)]

    async def _send(self) -> list[Event]:
        plan = self.plan
        if plan.overflow and not self._is_window_in_doubt:
            return await self._shorten_or_refuse(plan)

        await self._wait_to_retry()
        try:
            outgoing = await self._planner.outgoing(plan)
            response = await plan.backend.send(self._upstream, outgoing, self._attempt.lessons.quirks)
        except httpx.TransportError as error:
            if not is_unreachable(error):
                raise
            self._waiting.found_down(False)
            return self._unavailable(f"can't be reached ({type(error).__name__}). Is it running?")
        self.reply = self._reply_from(response)

        if self._is_window_in_doubt and response.is_success:
            self._note_server_is_up()
            await self._attempt.deployment.watcher.read_now()
        return await self._check_window(plan, response)

    async def _wait_to_retry(self) -> None:
        later = self._planner.later
        if later is None:
            return
        if later.delay and not self._first_refusal:
            await asyncio.sleep(later.delay)
        if later.waits_its_turn and not self._lock:
            lock = _one_at_a_time.setdefault(self._attempt.deployment, asyncio.Lock())
            await lock.acquire()
            self._lock = lock

    def _reply_from(self, response: httpx.Response) -> Reply:
        plan = self.plan
        if self._first is not self:
            follows = self._first.reply.reader if self._first.reply else None
            return Reply(response, Reader(plan.backend, plan.body, follows))
        reply = Reply(response, Reader(plan.backend, plan.body))
        reply.on_progress = self._note_progress
        self._attempt.reader = reply.reader
        return reply

    async def _check_window(self, plan: Plan, response: httpx.Response) -> list[Event]:
        """The window may have been read again while the request was on its way."""
        fresh = await self._planner.if_window_changed(plan)
        if fresh is None:
            if plan.overflow and response.is_success:  # the server is back, and its window is no wider
                return await self._send_again(plan)
            return []
        if fresh.outgoing == plan.outgoing and not fresh.overflow:
            return self._adopt(fresh)
        return await self._send_again(fresh)

    def _note_server_is_up(self) -> None:
        self._is_window_in_doubt = False
        self._attempt.is_server_down = False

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
        last = events[-1]
        has_output = reply.reader.tokens > 0
        # Some servers answer a prompt that is too long with a 200 and nothing in it.
        if not has_output and self.plan.bounds.may_overflow and _ended_empty(reply, last):
            return await self._after_overflow(servers.Refusal(None), has_output=False)
        if isinstance(last, Finish):
            dropped = await truncated(self._attempt, self.plan, last.usage)
            if dropped:
                return await self._after_overflow(dropped, has_output=True)
        if isinstance(last, Broken):
            return events[:-1] + await self._after_error(last, has_output=has_output)
        if not self._has_remembered_mends and (has_output or reply.is_over):
            self.remember_mends()
        return events

    async def _after_error(self, broken: Broken, *, has_output: bool) -> list[Event]:
        error = broken.error
        if not isinstance(error, ErrorReply):
            return self._broken(broken)
        overflow = servers.read_refusal(error.body)
        if overflow:
            return await self._after_overflow(overflow, has_output=has_output)
        if has_output:
            return self._broken(broken)
        if error.is_loading:
            return await self._after_loading()
        if error.may_be_about_request:
            return await self._after_refusal(error)
        return self._broken(broken)

    async def _after_refusal(self, error: ErrorReply) -> list[Event]:
        mended = await self._planner.after_refusal(self.plan, error.status, error.text)
        if mended:
            if self._first_refusal is None:
                self._first_refusal = _FirstRefusal(error, self.plan.mends)
            return await self._send_again(mended)
        if self._first_refusal:  # the new mends did no good
            error = self._first_refusal.error
            self._adopt(replace(self.plan, mends=self._first_refusal.mends))
        return self._broken(Broken(error, error.message, error.status))

    async def _after_loading(self) -> list[Event]:
        self._is_window_in_doubt = True
        self._attempt.is_server_down = True
        self._waiting.found_down(True)
        if not await self._waiting.may_wait_for_load(self._attempt.settings.max_silence_seconds):
            return self._unavailable("is still loading it")
        await asyncio.sleep(_LOAD_POLL_SECONDS)
        watcher = self._attempt.deployment.watcher
        await watcher.read_now()
        if watcher.is_down:
            return await self._send_again(self.plan)
        return await self._send_again(await self._planner.plan())

    def _unavailable(self, why: str) -> list[Event]:
        self._attempt.is_server_down = True
        self._attempt.read_window_again()  # which puts the last reading in doubt
        return self._broken(Broken(Unavailable(self._attempt.deployment.name, why)))

    async def _after_overflow(self, refusal: servers.Refusal, *, has_output: bool) -> list[Event]:
        self._note_server_is_up()
        if not has_output:
            return await self._send_again(await self._planner.after_overflow(self.plan, refusal))
        self._shortener = None  # the client may have had some of the output, so nothing can be sent again
        self._adopt(self._planner.refuse(self.plan, refusal))
        return await self._send()

    def _broken(self, broken: Broken) -> list[Event]:
        request = self._plan.body if self._plan else {}
        self._attempt.error = server_error(broken.error, request)
        if self._first is not self:
            log.later_generation_failed(self._attempt.deployment.name, _safe_to_log(broken.error))
        return [broken]


def _ended_empty(reply: Reply, last: Event) -> bool:
    """Whether the response ended with no error, and with no count of any output."""
    if isinstance(last, Finish):
        return not (last.usage and last.usage.output)
    return reply.is_silent


def _safe_to_log(error: Exception) -> str:
    """httpx's own messages may hold a URL."""
    if isinstance(error, NoAnswer | ErrorReply):
        return str(error)
    return f"its connection broke ({type(error).__name__})"
