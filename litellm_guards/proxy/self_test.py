"""Sends a request down each of the proxy's routes at start, to see that it reaches the guard with its limits.

The guard finds a request's deployment and limits under keys that LiteLLM may rename, and would then miss them silently.
No request reaches a server, a callback or a log.
"""

import asyncio
import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import Mock, patch

import httpx
from fastapi import FastAPI, Request

from litellm_guards.proxy import attach
from litellm_guards.proxy.callback import Guards
from litellm_guards.proxy.compatibility import IncompatibleLiteLLM
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals.features import PassThroughTest, Proxy, SelfTest
from litellm_guards.proxy.internals.patches import proxy_with_only
from litellm_guards.proxy.internals.required import CustomLogger, UserAPIKeyAuth, user_api_key_auth
from litellm_guards.proxy.internals.router import Router
from litellm_guards.proxy.lost_limits import Route, Source, lost_limits
from litellm_guards.proxy.registry import Registry
from litellm_guards.proxy.routing.dry_run import NOWHERE
from litellm_guards.rules import Json
from litellm_guards.rules.request import client_limit
from litellm_guards.runtime.planning import set_limits
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.servers import scope
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry
from litellm_guards.telemetry.metrics import Metrics

_SECONDS = 60
_PREFIXES = ("openai", "hosted_vllm")  # LiteLLM takes a different kind of client under each
_HELLO_LIMIT = 2000
_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": _HELLO_LIMIT}
_BODIES: dict[Route, Json] = {
    Route.CHAT: _HELLO,
    Route.MESSAGES: _HELLO,
    Route.RESPONSES: {"input": "Hello"},
    Route.QUEUE: _HELLO | {"priority": 0},
}

# Each source sets another limit, all to this value.
_LIMIT = 77
_SETTINGS = {Source.KEY: "max_output_tokens", Source.TEAM: "max_turn_seconds", Source.HEADER: "max_thinking_tokens"}
_KEY_FIELDS: Json = {"metadata": {"guards": {"max_output_tokens": _LIMIT}}}
_TEAM_FIELDS: Json = {"team_metadata": {"guards": {"max_turn_seconds": _LIMIT}}}
_HEADERS = {"x-guards-max-thinking-tokens": str(_LIMIT)}


@dataclass(frozen=True)
class _Finding:
    """What went wrong with one test request, and whose limits would be lost by that."""

    route: Route
    prefix: str | None
    what: str
    lost: set[Source] = field(default_factory=set)
    """Empty where the request was stopped before it could show anything, as by a setting of the proxy's."""

    def __str__(self) -> str:
        where = f"{self.route} under {self.prefix}/" if self.prefix else self.route
        sentence = f"the self-test failed: on {where}, {self.what}"
        if self.lost - {Source.HEADER}:
            sentence += "; requests under such a limit are refused there"
        return sentence


class _Witness(CustomLogger):
    """Tells a request that LiteLLM sent past the guard from one that it never sent."""

    has_seen_send = False

    def log_pre_api_call(self, *_: Any, **__: Any) -> None:
        self.has_seen_send = True


def run() -> list[str]:
    """Add what is lost to `lost_limits`, and return a sentence for each fault. Raises `IncompatibleLiteLLM`.

    It blocks the proxy's loop, so that no real request can meet what is swapped here.
    """
    lost_limits.clear()
    if not PassThroughTest.is_on():
        lost_limits.add(Route.PASS_THROUGH, {Source.TEAM, Source.KEY})
    if not SelfTest.is_on():
        return []
    try:
        with _no_logs(), ThreadPoolExecutor(1) as thread:
            faults = thread.submit(asyncio.run, asyncio.wait_for(_faults(), _SECONDS)).result()
    except Exception as error:
        return [f"the self-test failed: it could not run ({error!r})"]

    if _is_nothing_guarded(faults):
        raise IncompatibleLiteLLM("sends every request past the guard")
    for fault in faults:
        uses_openai_sdk = fault.prefix is not None and Endpoint(fault.prefix, "").uses_openai_sdk
        lost_limits.add(fault.route, fault.lost, uses_openai_sdk=uses_openai_sdk)
    return [str(fault) for fault in faults]


def _is_nothing_guarded(faults: list[_Finding]) -> bool:
    unguarded = {(fault.route, fault.prefix) for fault in faults if Source.OPERATOR in fault.lost}
    apis = (Route.CHAT, Route.MESSAGES, Route.RESPONSES)
    return unguarded.issuperset(product(apis, _PREFIXES))


@contextmanager
def _no_logs() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


async def _faults() -> list[_Finding]:
    registry = Registry(Router(), Settings(), Telemetry(Mock(spec=Metrics)))
    witness = _Witness()
    key = UserAPIKeyAuth(**_KEY_FIELDS, **_TEAM_FIELDS)
    server = httpx.AsyncClient(transport=httpx.MockTransport(_long_answer), trust_env=False)
    faults = []
    with (
        proxy_with_only([_model(prefix) for prefix in _PREFIXES], [Guards(registry), witness]),
        patch.dict(Proxy.app.dependency_overrides, {user_api_key_auth: lambda: key}),
        patch.object(scope, "why_left_out", return_value=None),  # NOWHERE is no HTTP address
        patch.object(Endpoint, "pool", lambda _: server),
    ):
        for route in _BODIES:
            for prefix in _PREFIXES:
                faults.append(await _try_route(route, prefix, witness))
        if not any(fault and fault.route is Route.CHAT for fault in faults):
            faults.append(await _try_stream())
        if PassThroughTest.is_on():
            faults.append(await _try_pass_through())
    return [fault for fault in faults if fault]


def _model(prefix: str) -> Json:
    params = {"model": f"{prefix}/guards-self-test", "api_base": NOWHERE, "api_key": "none"}
    return {"model_name": params["model"], "litellm_params": params, "model_info": {"guards": {}}}


async def _post(app: FastAPI, path: str, body: Json) -> httpx.Response:
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", trust_env=False) as client:
        return await client.post(path, json=body, headers=_HEADERS)


async def _try_route(route: Route, prefix: str, witness: _Witness) -> _Finding | None:
    """Follow a request as far as the guard's transport."""
    arrived: list[Attempt] = []

    async def stop(attempt: Attempt, request: httpx.Request) -> httpx.Response:
        if request.url.path.endswith("/chat/completions"):
            arrived.append(attempt)
        asking.cancel()  # an error would be logged as a call, and a reply would take time
        raise asyncio.CancelledError

    def stopping_transport(attempt: Attempt, *_: Any, **__: Any) -> httpx.MockTransport:
        return httpx.MockTransport(partial(stop, attempt))

    witness.has_seen_send = False
    body = _BODIES[route] | {"model": _model(prefix)["model_name"]}
    with patch.object(attach, "GuardTransport", stopping_transport):
        asking = asyncio.create_task(_post(Proxy.app, route, body))
        [reply] = await asyncio.gather(asking, return_exceptions=True)

    if arrived:
        lost = [source for source, name in _SETTINGS.items() if getattr(arrived[0].settings, name) != _LIMIT]
        if not lost:
            return None
        return _Finding(route, prefix, f"the limit of a request's {' and '.join(lost)} was lost", set(lost))
    if witness.has_seen_send:
        return _Finding(route, prefix, "a request did not reach the guard, so no limit holds", set(Source))
    if route is Route.QUEUE and isinstance(reply, httpx.Response) and reply.status_code == 404:
        return None  # this LiteLLM has no such route
    answer = reply.text if isinstance(reply, httpx.Response) else repr(reply)
    return _Finding(route, prefix, f"a request was stopped before it could be sent: {answer[:300]!r}")


def _long_answer(request: httpx.Request) -> httpx.Response:
    """The self-test's server, whose model writes until it meets the limit in the request."""
    if not request.url.path.endswith("/chat/completions"):
        return httpx.Response(404)
    limit = client_limit(json.loads(request.content)) or _HELLO_LIMIT
    deltas: list[Json] = [{"delta": {"content": f"{number} "}} for number in range(limit)]
    deltas.append({"delta": {}, "finish_reason": "length"})
    envelope = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 1, "model": "guards-self-test"}
    events = []
    for delta in deltas:
        chunk = envelope | {"choices": [{"index": 0, **delta}]}
        events.append(f"data: {json.dumps(chunk)}\n\n")
    return httpx.Response(200, headers={"content-type": "text/event-stream"}, text="".join(events))


async def _try_stream() -> _Finding | None:
    """Follow a streamed reply all the way back. The client must get it cut at the key's limit."""
    prefix = "hosted_vllm"
    reply = await _post(Proxy.app, Route.CHAT, _HELLO | {"model": _model(prefix)["model_name"], "stream": True})
    choices: list[Json] = []
    for line in reply.text.split("\n"):
        if line.startswith("data: {"):
            chunk = json.loads(line.removeprefix("data: "))
            choices += chunk.get("choices") or ()
    words = "".join(choice["delta"].get("content") or "" for choice in choices).split()
    if len(words) > _LIMIT:
        return _Finding(Route.CHAT, prefix, "a streamed reply ran past its limit", set(Source))
    if len(words) < _LIMIT or not any(choice.get("finish_reason") == "length" for choice in choices):
        return _Finding(Route.CHAT, prefix, "a streamed reply did not come back as the guard sent it")
    return None


async def _try_pass_through() -> _Finding | None:
    """The guard can't cut such a request, so it must refuse one under a limit."""
    refusals = []
    app = FastAPI()

    @app.post("/")
    async def pass_through(request: Request) -> None:
        for fields in (_KEY_FIELDS, _TEAM_FIELDS):
            try:
                await PassThroughTest.send(request, f"{NOWHERE}/chat/completions", {}, UserAPIKeyAuth(**fields))
            except Exception as error:
                refusals.append(set_limits.CODE in f"{error} {getattr(error, 'message', '')}")

    await _post(app, "/", _HELLO)
    if refusals == [True, True]:
        return None
    return _Finding(
        Route.PASS_THROUGH, None, "the limit of a request's key or team was lost", {Source.KEY, Source.TEAM}
    )
