"""The two routes that stand in front of LiteLLM's own: `/v1/messages/count_tokens` and `/queue/chat/completions`."""

import inspect
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response

from litellm_guards.proxy import half_surrogates
from litellm_guards.proxy.access import targets_behind
from litellm_guards.proxy.caller import Caller, Key, remember_key
from litellm_guards.proxy.internals.features import CountRoute, QueueRoute
from litellm_guards.proxy.internals.required import ProxyException, UserAPIKeyAuth
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.proxy.routing.dry_run import DryRuns
from litellm_guards.rules import Json
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.measure import servers_count
from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Api, Origin

_COUNTED = ("model", "messages", "system", "tools")
_MOST_ASKED = 2  # of a group's servers, one after the other


def add_queue_route(app: FastAPI) -> None:
    """LiteLLM's route runs no pre-call hook, and tells the later hooks of no team. This one tells them."""
    if not QueueRoute.is_on():
        return

    @app.post("/queue/chat/completions", include_in_schema=False)
    async def queue_request(request: Request, response: Response, key: Key, model: str | None = None) -> Any:
        remember_key(key)
        return await QueueRoute.endpoint(request=request, fastapi_response=response, model=model, user_api_key_dict=key)

    _put_last_route_first(app)


def add_count_route(app: FastAPI, registry: Registry) -> None:
    """A guarded model's own server counts the tokens. Any other request is handed on to LiteLLM."""
    if not CountRoute.is_on():
        return

    @app.post("/v1/messages/count_tokens", include_in_schema=False)
    async def count_tokens(request: Request, response: Response, key: Key) -> Any:
        body: Json = {}
        targets: list[Registered] = []
        try:
            body = await _body_of(request)
            targets = _enforced(registry, body, key)
            for target in targets[:_MOST_ASKED]:
                tokens = await _count_by_server(registry, target, body, key)
                if tokens:
                    return {"input_tokens": tokens}
        except Exception:
            logger.exception("guards: could not ask a server for its count, so LiteLLM gives its own")

        await half_surrogates.refuse_unless_guarded(registry, body.get("model", ""), key)
        reply = await _count_by_litellm(request, response, key)
        is_error = isinstance(reply, Response)
        # Under openai/, LiteLLM asks the server on a route that few have.
        if is_error and any(target.deployment.watcher.guarded for target in targets):
            return await _count_locally(body) or reply
        return reply

    _put_last_route_first(app)


def _put_last_route_first(app: FastAPI) -> None:
    app.router.routes.insert(0, app.router.routes.pop())


async def _body_of(request: Request) -> Json:
    """Empty for one that LiteLLM is to refuse."""
    with suppress(ValueError):
        body = await request.json()
        if isinstance(body, dict) and isinstance(body.get("model"), str) and body.get("messages"):
            return body
    return {}


def _enforced(registry: Registry, body: Json, key: UserAPIKeyAuth) -> list[Registered]:
    """The model's deployments in enforce mode. Those that answered their last probe come first."""
    if not body:
        return []
    targets = targets_behind(registry, body["model"], key, wildcards=True)
    enforced = [target for target in targets if target.deployment.settings.mode == "enforce"]
    return sorted(enforced, key=lambda target: target.deployment.watcher.failure is not None)


async def _count_by_server(registry: Registry, target: Registered, body: Json, key: UserAPIKeyAuth) -> int | None:
    deployment = target.deployment
    attempt = Attempt(deployment, deployment.settings, Api.MESSAGES, origin=Origin(owner=Caller.of(key).owner))
    await attempt.read_window()
    entry = registry.router.entry(deployment.id)
    if entry is None or not deployment.watcher.guarded:
        return None
    # The translation needs a limit, and one that is above any thinking budget. It has no part in the count.
    dry_runs = DryRuns(Api.MESSAGES, {"max_tokens": 1_000_000} | body)
    translated = await dry_runs.chat_request(entry["litellm_params"], target.config.endpoint)
    if translated is None:
        return None
    return await servers_count(attempt, translated.body, translated.size)


async def _count_by_litellm(request: Request, response: Response, key: UserAPIKeyAuth) -> Any:
    arguments: Json = {"request": request, "fastapi_response": response, "user_api_key_dict": key}
    parameters = inspect.signature(CountRoute.endpoint).parameters  # older LiteLLM takes one fewer
    return await CountRoute.endpoint(**{name: arguments[name] for name in parameters if name in arguments})


async def _count_locally(body: Json) -> Json | None:
    try:
        asked = CountRoute.request_type.model_validate({name: body.get(name) for name in _COUNTED})
        counted = await CountRoute.count_locally(asked, call_endpoint=False, messages_format="anthropic")
    except (ValueError, HTTPException, ProxyException):  # the request is at fault, and LiteLLM's first error says how
        return None
    return {"input_tokens": counted.total_tokens}
