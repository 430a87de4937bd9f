"""The hooks. LiteLLM skips some that a class only inherits, so all are defined here."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from litellm_guards.config import SettingError, read_headers
from litellm_guards.proxy import attach, bypass, call_changes, half_surrogates
from litellm_guards.proxy.caller import Caller, is_health_check, key_of, remember_key
from litellm_guards.proxy.context import RequestContext, earlier_refusal
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.client_error import ClientError
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.proxy.routing.window_filter import WindowFilter
from litellm_guards.rules import Json
from litellm_guards.rules.request.limit import Overflow
from litellm_guards.runtime.planning import set_limits
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire.merge import Load
from litellm_guards.runtime.wire.responses_output import summary_of
from litellm_guards.telemetry import log
from litellm_guards.telemetry.log import is_first, logger
from litellm_guards.telemetry.record import Api
from litellm_guards.text import printable


class Guards(CustomLogger):
    """The callback that the proxy's config names. LiteLLM calls its hooks in the order in which they stand here.

    They pick a deployment with room, put the guard's transport under the call, and tell the client what it did. They
    share a `RequestContext`. A fault in a hook leaves the request unguarded, unless a limit is set.
    """

    def __init__(self, registry: Registry, starting: asyncio.Task[None] | None = None) -> None:
        super().__init__()
        self._registry = registry
        self._starting = starting  # the event loop keeps only a weak reference to a task
        self._load = Load()

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> None:
        """Once for each request, before routing."""
        log.call_id.set(call_data.id_of(data))
        await half_surrogates.refuse_unless_guarded(self._registry, str(data.get("model")), user_api_key_dict)
        api = call_data.APIS.get(call_type)
        try:
            if api or call_type == call_data.WEBSOCKET:
                read_headers(call_data.headers_of(data))  # only to refuse a bad one
            if api:
                context = RequestContext.begin(data, api, user_api_key_dict)
                context.cache.copy_from_request(data)
            else:
                remember_key(user_api_key_dict)
            if call_type == call_data.PASS_THROUGH:
                await bypass.watch_pass_through(self._registry, data, Caller.of(user_api_key_dict))
        except SettingError as problem:
            raise ClientError(str(problem), "invalid_guards_header") from None
        except Exception:
            logger.exception("guards: could not read a request's own settings")

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Json],
        messages: Any,
        request_kwargs: Json | None = None,
        parent_otel_span: Any = None,
    ) -> list[Json]:
        """For each attempt, before LiteLLM's own checks and its strategy pick one of these."""
        request = request_kwargs or {}
        context = RequestContext.of(request)
        if context is None:
            return healthy_deployments
        if context.api is Api.CHAT:
            request = request | {"messages": messages}

        context.prepared.clear()
        try:
            context.alternatives.offer(model, healthy_deployments)
            context.set_in_charge(model, is_ours=self._are_all_enforced(healthy_deployments, request))
            await self._read_windows_for_router(context, healthy_deployments)
            if len(healthy_deployments) > 1:
                return await WindowFilter(self._registry, context, request, healthy_deployments).with_room()
        except Exception:
            logger.exception("guards: could not route a request by window")
        return healthy_deployments

    def _are_all_enforced(self, candidates: list[Json], request: Json) -> bool:
        """Whether the guard will be in charge of the request, whichever candidate is picked."""
        if not candidates or request.get("api_base") or request.get("base_url"):
            return False
        for candidate in candidates:
            target = self._registry.of_candidate(candidate)
            if target is None or not target.deployment.watcher.guarded or target.deployment.settings.mode != "enforce":
                return False
        return True

    async def _read_windows_for_router(self, context: RequestContext, candidates: list[Json]) -> None:
        """Under `enable_pre_call_checks` the router refuses by the published window, which may be stale."""
        if not self._registry.router.checks_windows:
            return
        targets = self._registry.of_candidates(candidates)
        checked = [target for target in targets if self._registry.is_checked_by_router(target)]
        await asyncio.gather(*(context.prepare(target).read_window() for target in checked))

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        """For each attempt, after routing. Returns the call's new arguments, or None to leave them.

        LiteLLM serves Messages and Responses by translating them to chat, so such a call comes here once for each
        layer of that, the chat one last.
        """
        call_type = getattr(call_type, "value", "")
        self._refuse_further_attempt(kwargs)
        try:
            if call_type in call_data.APIS:
                return kwargs | await self._guard(kwargs, call_type)
            if call_type in call_data.TRANSLATED:
                return kwargs | await self._lead_translated_call(kwargs, call_type)
            if bypass.may_generate(call_type) and not is_health_check(key_of(kwargs)):
                why_refuse = partial(bypass.why_refuse, call=kwargs, call_type=call_type)
                await bypass.refuse_if_limited(self._registry, kwargs, why_refuse)
        except ClientError:
            raise
        except Exception:
            logger.exception("guards: a fault in the guard; this request goes unguarded unless a limit is set")
            await self._stand_down(kwargs)
        return None

    def _refuse_further_attempt(self, kwargs: Json) -> None:
        """Raises `ClientError` where LiteLLM is about to retry or fall back, and should not."""
        # What we refused for a limit is refused on a fallback too, as that may be a hosted model.
        if call_data.is_fallback(kwargs):
            why = earlier_refusal(kwargs)
            if why:
                raise ClientError(why, set_limits.CODE)

        context = RequestContext.of(kwargs)
        if context is None:
            return
        # A client that has gone needs no fallback.
        if context.waiting.has_left:
            raise ClientError("the client has left", "client_closed_request")
        # After an overflow, newer LiteLLM would try a hosted standby of the same group.
        overflow = context.overflow_in_group_of(kwargs)
        if overflow and not self._registry.of_call(kwargs):
            raise ClientError(overflow.message, "context_length_exceeded")

    async def _guard(self, kwargs: Json, call_type: str) -> Json:
        """The arguments that put this call under the guard. Empty where its deployment is not guarded."""
        layer = call_data.APIS[call_type]
        context = RequestContext.of(kwargs)
        if context:
            context.forget_last_attempt(kwargs)
        target = self._registry.of_call(kwargs)
        if target is None or kwargs.get("mock_response"):
            return {}
        if context is None:  # LiteLLM makes this call itself, so no earlier hook has seen it
            context = RequestContext.begin(kwargs, layer)

        attempt = context.prepare(target)
        if layer is Api.CHAT:  # the last layer, so a retry is a new attempt
            context.prepared.clear()
        watcher = target.deployment.watcher
        if not watcher.window.live:  # a window that is known is read again beside the request
            await attempt.read_window()
        if not watcher.guarded:
            return {}

        context.attempt = attempt
        attempt.has_fallback_for = partial(context.alternatives.have_room, self._registry, dict(kwargs))
        if layer is Api.CHAT and kwargs.get("tools"):
            attempt.keep_tools(call_changes.with_freeform_marked(kwargs["tools"]))

        changes = bypass.way_to_guard(self._registry, target, kwargs, call_type)
        if not attempt.observes:
            self._keep_client_waiting(context, target, kwargs)
            changes |= call_changes.long_timeouts(kwargs, self._registry.params_of(target))
        endpoint = target.config.endpoint
        changes |= attach.lead_to_guard(attempt, endpoint, kwargs | changes, layer, self._load, context.waiting)
        return context.cache.attach(kwargs) | changes

    def _keep_client_waiting(self, context: RequestContext, target: Registered, kwargs: Json) -> None:
        """Start the heartbeats, and let the transport ask whether a server that is down is worth a wait."""
        deployment = target.deployment
        context.set_in_charge(deployment.name, is_ours=True)
        alternatives = context.alternatives
        context.waiting.found_down = partial(alternatives.found_down, deployment.id, context.caller.owner)
        call = dict(kwargs)  # LiteLLM goes on to change its own
        context.waiting.has_alternative = partial(alternatives.exist, self._registry, call, deployment.id)
        context.may_move = partial(alternatives.may_answer, self._registry, call)

    async def _lead_translated_call(self, kwargs: Json, call_type: str) -> Json:
        """For an API that LiteLLM turns into chat: the arguments that make it pass the guard on the way."""
        target = self._registry.of_call(kwargs)
        if target is None or not await target.is_guarded():
            return {}
        return bypass.way_to_guard(self._registry, target, kwargs, call_type)

    async def _stand_down(self, kwargs: Json) -> None:
        """After a fault in the guard. Raises `ClientError` if the request has a limit, which would now be lost."""
        context = RequestContext.of(kwargs)
        if context:
            context.attempt = None
        with suppress(KeyError, AttributeError, TypeError):  # finding the deployment may be what failed
            await bypass.refuse_if_limited(self._registry, kwargs, lambda limits: limits.why_refuse(set_limits.FAULT))

    async def async_post_call_success_hook(self, data: Json, user_api_key_dict: Any, response: Any) -> None:
        """For a reply that is not streamed. SDKs refuse a reasoning item with no `summary`."""
        context = RequestContext.of(data)
        if context is None or not context.is_ours or context.api is not Api.RESPONSES:
            return
        for item in getattr(response, "output", ()):
            if getattr(item, "type", None) == "reasoning" and getattr(item, "summary", None) is None:
                item.summary = summary_of(item.model_dump().get("content") or [])

    async def async_post_call_response_headers_hook(
        self,
        data: Json,
        user_api_key_dict: Any,
        response: object,
        request_headers: Any = None,
        litellm_call_info: Any = None,
    ) -> dict[str, str] | None:
        context = RequestContext.of(data)
        attempt = context.attempt if context else None
        if attempt is None or attempt.stood_down or attempt.refusal:
            return None
        headers = attempt.headers
        if headers is None and response is not None and not call_data.was_answered_from_cache(data):
            _log_bypassed(attempt)
        return headers

    async def async_post_call_failure_hook(
        self, request_data: Json, original_exception: Exception, user_api_key_dict: Any, traceback_str: Any = None
    ) -> HTTPException | None:
        """Take LiteLLM's wrapping off a refusal of ours, and give it the code that clients look for."""
        if getattr(original_exception, "status_code", None) != 400:
            return None
        error = _our_refusal_in(str(original_exception))
        if error:
            vars(original_exception)["message"] = error.message  # /v1/messages ignores what is returned
        return error


def _log_bypassed(attempt: Attempt) -> None:
    if is_first(attempt.deployment.id, "bypassed"):
        name = printable(attempt.deployment.name)
        logger.error("guards: %s is NOT guarded: LiteLLM sent its request past the guard's transport", name)


def _our_refusal_in(text: str) -> ClientError | None:
    overflow = Overflow.quoted_in(text)
    if overflow:
        headers = {"x-guards-context-window": str(overflow.window)}
        return ClientError(overflow.message, "context_length_exceeded", headers)
    why = set_limits.refusal_quoted_in(text)
    if why:
        return ClientError(why, set_limits.CODE)
    return None
