"""The hooks. LiteLLM skips some that a class only inherits, so all are defined here."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from litellm_guards.config import SettingError, read_headers
from litellm_guards.core import Json
from litellm_guards.planning import set_limits
from litellm_guards.planning.set_limits import SetLimits
from litellm_guards.prepare.limit import Overflow
from litellm_guards.proxy import attach, relayed, routes, surrogates, timeouts
from litellm_guards.proxy.caller import Caller, is_health_check, key_of, remember_key
from litellm_guards.proxy.context import APIS, RequestContext, earlier_refusal, headers_of, note_refusal
from litellm_guards.proxy.errors import ClientError, refused
from litellm_guards.proxy.freeform import with_freeform_marked
from litellm_guards.proxy.once import is_first
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.proxy.routing import WindowFilter
from litellm_guards.telemetry import log
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Api
from litellm_guards.text import printable
from litellm_guards.wire.merge import Load
from litellm_guards.wire.responses_output import summary_of


class Guards(CustomLogger):
    def __init__(self, registry: Registry, starting: asyncio.Task[None] | None = None) -> None:
        super().__init__()
        self._registry = registry
        self._starting = starting  # the event loop keeps only a weak reference to a task
        self._load = Load()

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> None:
        """Once for each request, before routing."""
        log.call_id.set(data.get("litellm_call_id"))
        await surrogates.refuse_unless_guarded(self._registry, str(data.get("model")), user_api_key_dict)
        try:
            if call_type in APIS or call_type == routes.WEBSOCKET:
                read_headers(headers_of(data))
            if call_type in APIS:
                RequestContext.begin(data, APIS[call_type], user_api_key_dict).cache.take(data)
            else:
                remember_key(user_api_key_dict)
            if call_type == relayed.PASS_THROUGH:
                await relayed.check_pass_through(self._registry, data, Caller.of(user_api_key_dict))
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
        if request_kwargs and (context := RequestContext.of(request_kwargs)):
            request = request_kwargs | {"messages": messages} if context.api is Api.CHAT else request_kwargs
            context.prepared.clear()
            try:
                context.alternatives.offer(model, healthy_deployments)
                context.take_up(model, is_ours=self._are_all_enforced(healthy_deployments, request_kwargs))
                await self._heal_before_checks(context, healthy_deployments)
                if len(healthy_deployments) > 1:
                    return await WindowFilter(self._registry, context, request, healthy_deployments).with_room()
            except Exception:
                logger.exception("guards: could not route a request by window")
        return healthy_deployments

    def _are_all_enforced(self, candidates: list[Json], request: Json) -> bool:
        if not candidates or request.get("api_base") or request.get("base_url"):
            return False
        deployments = (target and target.deployment for target in map(self._registry.of_candidate, candidates))
        return all(one and one.watcher.guarded and one.settings.mode == "enforce" for one in deployments)

    async def _heal_before_checks(self, context: RequestContext, candidates: list[Json]) -> None:
        """Under `enable_pre_call_checks` the router refuses by the published window, which may be stale."""
        if self._registry.router.checks_windows:
            targets = filter(None, map(self._registry.of_candidate, candidates))
            checked = filter(self._registry.is_checked_by_router, targets)
            await asyncio.gather(*(context.prepare(target).read_window() for target in checked))

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        """For each attempt, after routing.

        LiteLLM serves Messages and Responses by translating them to chat, so such a call comes here once for each
        layer of that, the chat one last.
        """
        call_type = getattr(call_type, "value", "")
        if kwargs.get("fallback_depth") and (why := earlier_refusal(kwargs)):
            raise ClientError(why, set_limits.CODE)  # or a limit would be what sends a prompt to a hosted model
        if (context := RequestContext.of(kwargs)) and context.waiting.has_left:
            raise ClientError("the client has left", "client_closed_request")  # so that no fallback works for nobody
        if context and (overflow := context.overflow_in_group_of(kwargs)) and not self._registry.of_call(kwargs):
            raise ClientError(overflow.message, "context_length_exceeded")  # newer LiteLLM would try a hosted standby
        try:
            if call_type in APIS:
                return kwargs | await self._guard(kwargs, call_type)
            if call_type in routes.TRANSLATED:
                return kwargs | await self._have_translated(kwargs, call_type)
            if routes.may_generate(call_type) and not is_health_check(key_of(kwargs)):
                await self._refuse_if_limited(kwargs, lambda limits: routes.why_refuse(limits, kwargs, call_type))
        except ClientError:
            raise
        except Exception:
            logger.exception("guards: a fault in the guard; this request goes unguarded unless a limit is set")
            if context := RequestContext.of(kwargs):
                context.attempt = None
            with suppress(KeyError, AttributeError, TypeError):  # finding the deployment may be what failed
                await self._refuse_if_limited(kwargs, lambda limits: limits.why_refuse(set_limits.FAULT))
        return None

    async def _guard(self, kwargs: Json, call_type: str) -> Json:
        layer = APIS[call_type]
        if context := RequestContext.of(kwargs):
            context.attempt, context.is_ours = None, False
            context.payload.clear(kwargs)
        target = self._registry.of_call(kwargs)
        if target is None or kwargs.get("mock_response"):
            return {}
        context = context or RequestContext.begin(kwargs, layer)
        attempt = context.prepare(target)
        if layer is Api.CHAT:  # the last layer, so a retry is a new attempt
            context.prepared.clear()
        if not attempt.deployment.watcher.window.live:  # or else it is read beside the request
            await attempt.read_window()
        if not target.deployment.watcher.guarded:
            return {}
        context.attempt = attempt
        attempt.has_fallback_for = partial(context.alternatives.have_room, self._registry, dict(kwargs))
        if layer is Api.CHAT and kwargs.get("tools"):
            attempt.keep_tools(with_freeform_marked(kwargs["tools"]))
        way = self._way_to_guard(target, kwargs, call_type)
        if not attempt.observes:
            way |= self._wait_with(context, target, kwargs)
        endpoint = target.config.endpoint
        leading = attach.lead_to_guard(attempt, endpoint, kwargs | way, layer, self._load, context.waiting)
        return context.cache.attach(kwargs) | way | leading

    def _wait_with(self, context: RequestContext, target: Registered, kwargs: Json) -> Json:
        """Have the client, and LiteLLM too, wait for as long as this deployment takes."""
        router, key, alternatives = self._registry.router, target.deployment.id, context.alternatives
        context.take_up(target.deployment.name, is_ours=True)
        context.waiting.found_down = partial(alternatives.found_down, key, context.caller.owner)
        context.waiting.has_alternative = partial(alternatives.exist, self._registry, dict(kwargs), key)
        return timeouts.as_on_chat(kwargs, (router.entry(key) or {}).get("litellm_params", {}))

    def _way_to_guard(self, target: Registered, kwargs: Json, call_type: str) -> Json:
        if target.deployment.settings.mode == "observe":
            return {}
        params = (self._registry.router.entry(target.deployment.id) or {}).get("litellm_params", {})
        prefix = target.config.endpoint.prefix
        return routes.as_configured(kwargs, params, prefix) | routes.through_chat(kwargs, call_type)

    async def _have_translated(self, kwargs: Json, call_type: str) -> Json:
        target = self._registry.of_call(kwargs)
        return self._way_to_guard(target, kwargs, call_type) if target and await _is_guarded(target) else {}

    async def _refuse_if_limited(self, kwargs: Json, why_refuse: Callable[[SetLimits], str | None]) -> None:
        """For a batch, LiteLLM may take a deployment's address without saying whose it is."""
        if kwargs.get("model") and (kwargs.get("model_info") or {}).get("id"):
            targets = list(filter(None, [self._registry.of_call(kwargs)]))
        else:
            targets = [target for target in self._registry.all() if relayed.is_at(kwargs.get("api_base"), target)]
        for target in targets:
            limits = Caller.of(key_of(kwargs)).limits_on(target.deployment.settings)
            if (why := why_refuse(limits)) and await _is_guarded(target):
                note_refusal(kwargs, why)
                raise refused(why, target.deployment.name)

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
        if attempt.headers is not None:
            return attempt.headers
        was_cached = (getattr(data["litellm_logging_obj"], "caching_details", None) or {}).get("cache_hit")
        if response is not None and not was_cached and is_first(attempt.deployment.id, "bypassed"):
            name = printable(attempt.deployment.name)
            logger.error("guards: %s is NOT guarded: LiteLLM sent its request past the guard's transport", name)
        return None

    async def async_post_call_failure_hook(
        self, request_data: Json, original_exception: Exception, user_api_key_dict: Any, traceback_str: Any = None
    ) -> HTTPException | None:
        """Take LiteLLM's wrapping off a refusal of ours, and give it the code that clients look for."""
        if getattr(original_exception, "status_code", None) != 400:
            return None
        if overflow := Overflow.quoted_in(str(original_exception)):
            headers = {"x-guards-context-window": str(overflow.window)}
            error = ClientError(overflow.message, "context_length_exceeded", headers)
        elif why := set_limits.refusal_quoted_in(str(original_exception)):
            error = ClientError(why, set_limits.CODE)
        else:
            return None
        vars(original_exception)["message"] = error.message  # /v1/messages ignores what is returned
        return error


async def _is_guarded(target: Registered) -> bool:
    watcher = target.deployment.watcher
    if not watcher.guarded:
        await watcher.read_if_due()
    return watcher.guarded
