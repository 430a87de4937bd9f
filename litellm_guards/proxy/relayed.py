"""Finds the guarded server behind a call that LiteLLM's router has no part in, as on a pass-through route."""

import asyncio
from collections.abc import Callable
from typing import Any

from litellm_guards.core import Json
from litellm_guards.planning import pass_through
from litellm_guards.proxy.caller import Caller
from litellm_guards.proxy.errors import refused
from litellm_guards.proxy.registry import Registered, Registry

PASS_THROUGH = "pass_through_endpoint"


def is_at(url: object, target: Registered) -> bool:
    """Whether the URL is any route of this deployment's server."""
    return pass_through.route_at(url, target.config.endpoint.api_base) is not None


async def check_pass_through(registry: Registry, data: Json, caller: Caller) -> None:
    """No hook is told where such a request goes. Its logging object is, just before it is sent, and may refuse it."""
    limited = [target for target in registry.all() if caller.limits_on(target.deployment.settings).values]
    logging = data.get("litellm_logging_obj")
    if not limited or logging is None:
        return
    watchers = [target.deployment.watcher for target in limited]
    await asyncio.gather(*(watcher.read_if_due() for watcher in watchers if not watcher.guarded))
    pre_call: Callable[..., object] = logging.pre_call

    def checked(*args: Any, **kwargs: Any) -> object:
        sent = kwargs.get("additional_args") or {}
        method = (logging.model_call_details.get("passthrough_logging_payload") or {}).get("request_method")
        for target in limited:
            route = pass_through.route_at(sent.get("api_base"), target.config.endpoint.api_base)
            if route is not None and target.deployment.watcher.guarded and pass_through.may_generate(method, route):
                why = caller.limits_on(target.deployment.settings).why_refuse("a pass-through route")
                raise refused(str(why), target.deployment.name)
        return pre_call(*args, **kwargs)

    logging.pre_call = checked
