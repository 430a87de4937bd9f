"""The httpx transport that LiteLLM sends a guarded attempt through.

It sits below LiteLLM, so a cut looks like the server's own `length` stop: all three APIs, billing and logging work.
A cut in LiteLLM's streaming hook would lose the turn's billing, and leave the server generating.
"""

import asyncio
import json
from dataclasses import replace
from functools import partial

import httpx

from litellm_guards import servers
from litellm_guards.rules.stream.events import Broken
from litellm_guards.runtime.planning import set_limits
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.dropped_tools import with_dropped_tools
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.planner import Planner
from litellm_guards.runtime.planning.shortener import Shortener
from litellm_guards.runtime.wire.collect import collected
from litellm_guards.runtime.wire.errors import (
    ErrorReply,
    InvalidRequest,
    TimedOut,
    failure_of,
    is_unreachable,
    server_error,
)
from litellm_guards.runtime.wire.listener import Listener
from litellm_guards.runtime.wire.merge import Load
from litellm_guards.runtime.wire.responses_as_chat import as_chat_request
from litellm_guards.runtime.wire.sender import Sender
from litellm_guards.runtime.wire.stream import GuardedStream, Outbox
from litellm_guards.runtime.wire.trial import on_trial
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.servers.upstream import Upstream, for_another_body
from litellm_guards.telemetry import log
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Failure
from litellm_guards.text import printable

_HUGE_BYTES = 2_000_000


class GuardTransport(httpx.AsyncBaseTransport):
    """Takes the request of one attempt from LiteLLM, plans it, and runs the turn. `proxy/attach.py` puts it there."""

    def __init__(self, attempt: Attempt, pool: httpx.AsyncClient, load: Load, waiting: Waiting | None = None) -> None:
        self._attempt = attempt
        self._pool = pool
        self._load = load
        self._waiting = waiting or Waiting()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        attempt = self._attempt
        attempt.begin()
        earlier_timeout = attempt.timeouts.get(attempt.deployment.id)
        if earlier_timeout:  # LiteLLM's retry would wait it out again
            attempt.stood_down = True
            return TimedOut(earlier_timeout).as_response()
        try:
            async with self._waiting.while_client_waits():
                return await self._respond(Upstream(self._pool, request))
        except BaseException as error:
            attempt.end(failure_of(error))
            if isinstance(error, TimedOut):
                attempt.timeouts[attempt.deployment.id] = error.message
            if isinstance(error, ErrorReply):
                return error.as_response()
            raise

    async def _respond(self, upstream: Upstream) -> httpx.Response:
        attempt = self._attempt
        planned = await self._plan(upstream.request)
        if planned is None:
            self._refuse_if(attempt.set_limits.why_refuse(set_limits.FAULT))
            return await upstream.send(upstream.request)
        planner, plan = planned
        if attempt.observes:
            return await self._observe(planner, plan, upstream)

        shortener = Shortener(attempt, planner)
        if plan.overflow and not attempt.deployment.watcher.is_down:  # it may come back with a wider window
            planner, plan = await shortener.after_overflow(plan)
            attempt.adopt(plan)
        self._refuse_if(attempt.set_limits.why_refuse_plan(plan))

        response = await self._try_with_dropped_tools(planner, plan, upstream)
        if response is not None:
            return response
        sender = Sender(attempt, upstream, planner, self._waiting, plan, shortener)
        return await self._run(sender, upstream, Outbox(attempt))

    async def _run(self, sender: Sender, upstream: Upstream, outbox: Outbox) -> httpx.Response:
        """`outbox` is used only for a client that streams."""
        if not sender.plan.is_driven:
            return await self._forward(sender)
        if sender.plan.body.get("stream"):
            return await GuardedStream(self._attempt, sender, outbox, self._load, self._waiting).response()
        return await collected(self._attempt, sender, upstream.read_timeout)

    async def _try_with_dropped_tools(self, planner: Planner, plan: Plan, upstream: Upstream) -> httpx.Response | None:
        """None where the request has dropped no tools, or got no answer with them."""
        attempt = self._attempt
        restored = await with_dropped_tools(attempt, planner, plan)
        if restored is None:
            return None

        restored_planner, restored_plan = restored
        attempt.adopt(restored_plan)
        sender = Sender(attempt, upstream, restored_planner, self._waiting, restored_plan)
        response = await on_trial(attempt, restored_plan, partial(self._run, sender, upstream))
        if response is None:
            log.no_answer_with_tools(attempt.deployment.name)
            attempt.adopt(plan)
        return response

    async def _plan(self, request: httpx.Request) -> tuple[Planner, Plan] | None:
        """None where the guard itself has failed."""
        attempt = self._attempt
        try:
            content = await request.aread()
            await _give_way(content)
            body = json.loads(content)
            if "messages" not in body:
                body = as_chat_request(body)
            planner = Planner(attempt, body, len(content))
            await _give_way(content)
            plan = await planner.plan()
            await _give_way(content)
        except Exception:
            name = printable(attempt.deployment.name)
            logger.exception(
                "guards: a fault in the guard; this request goes unguarded unless a limit is set (%s)", name
            )
            attempt.stood_down = True
            return None
        attempt.adopt(plan)
        return planner, plan

    def _refuse_if(self, why: str | None) -> None:
        if why:
            log.limit_not_enforceable(self._attempt.deployment.name, why)
            self._attempt.end(Failure.REFUSED)
            self._attempt.refusal = why
            raise InvalidRequest(why, set_limits.CODE)

    async def _forward(self, sender: Sender) -> httpx.Response:
        """For a reply that can't be made from a stream. The request is mended and fitted, and the reply passes."""
        try:
            while not (sender.reply and sender.reply.response.is_success):
                for event in await sender.read():
                    if isinstance(event, Broken):
                        raise event.error
        except BaseException:
            await sender.aclose()
            raise
        sender.remember_mends()
        return self._overheard(sender.plan, sender.reply.response)

    async def _observe(self, planner: Planner, plan: Plan, upstream: Upstream) -> httpx.Response:
        """The request and the reply pass as they are. The plan is only for the record."""
        try:
            response = await upstream.send(upstream.request)
        except httpx.TransportError as failure:
            self._attempt.is_server_down = is_unreachable(failure)
            self._attempt.error = server_error(failure, plan.body)
            raise
        if response.is_success:
            plan = await planner.if_window_changed(plan) or plan
            plan = await self._with_session_mends(planner, plan)
            self._attempt.plan = plan
            return self._overheard(plan, response)
        error = ErrorReply(response.status_code, await response.aread(), response.headers)
        await self._observe_error(planner, plan, error)
        raise error

    async def _observe_error(self, planner: Planner, plan: Plan, error: ErrorReply) -> None:
        """Record the error, and what enforce mode would have done about it."""
        self._attempt.is_server_down = error.is_loading
        self._attempt.error = server_error(error, plan.body)
        overflow = servers.read_refusal(error.body)
        if overflow:
            plan = await planner.after_overflow(plan, overflow)
            self._attempt.plan = await self._with_session_mends(planner, plan)
        elif error.may_be_about_request:
            self._attempt.plan = await planner.after_refusal(plan, error.status, error.text) or plan
            planner.remember_mends()

    async def _with_session_mends(self, planner: Planner, observed: Plan) -> Plan:
        """The observed plan, naming how enforce mode would have shortened the request or put its tools back."""
        plan = observed
        if plan.overflow:
            planner, plan = await Shortener(self._attempt, planner).after_overflow(plan)
        restored = await with_dropped_tools(self._attempt, planner, plan)
        if restored:
            _, plan = restored
        return replace(observed, mends=plan.mends, overflow=plan.overflow)

    def _overheard(self, plan: Plan, response: httpx.Response) -> httpx.Response:
        listener = Listener(self._attempt, plan, response)
        return httpx.Response(response.status_code, headers=for_another_body(response.headers), stream=listener)


async def _give_way(content: bytes) -> None:
    """Each step with a huge request takes a while, so the proxy's other requests get a turn between them."""
    if len(content) > _HUGE_BYTES:
        await asyncio.sleep(0.005)
