"""Refuses the requests whose limits this LiteLLM would lose. On a LiteLLM that loses none, it does nothing."""

from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request

from litellm_guards.proxy.access import is_admin, targets_behind
from litellm_guards.proxy.caller import Caller
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.client_error import refused
from litellm_guards.proxy.internals.features import KeyLimits, TeamLimits
from litellm_guards.proxy.internals.required import UserAPIKeyAuth, user_api_key_auth
from litellm_guards.proxy.registry import Registry
from litellm_guards.runtime.planning import set_limits
from litellm_guards.runtime.planning.set_limits import SetLimits
from litellm_guards.settings import Settings

_WHERE = "this route under this version of LiteLLM"


class Route(StrEnum):
    """The routes that the self-test tries."""

    QUEUE = "/queue/chat/completions"
    CHAT = "/v1/chat/completions"
    MESSAGES = "/v1/messages"
    RESPONSES = "/v1/responses"
    PASS_THROUGH = "a pass-through route"


class Source(StrEnum):
    """Who sets a limit."""

    OPERATOR = "config"
    TEAM = "team"
    KEY = "key"
    HEADER = "header"


_authenticated: ContextVar[tuple[Route | None, UserAPIKeyAuth] | None] = ContextVar("guards_gate", default=None)


class LostLimits:
    """Which limits are lost on which route. The self-test fills it in at start.

    Where a limit is lost, LiteLLM's hooks may not show it either. So each key is taken as it comes out of
    authentication, and its request is refused there. `attach` asks again for each attempt, which covers a fallback.
    """

    def __init__(self) -> None:
        self._lost: defaultdict[tuple[Route, bool], set[Source]] = defaultdict(set)
        """By the route, and by whether the deployment is served with OpenAI's SDK."""

    def add(self, route: Route, sources: set[Source], *, uses_openai_sdk: bool = False) -> None:
        """A header's limit is the client's own wish, and never a reason to refuse."""
        if sources - {Source.HEADER}:
            self._lost[route, uses_openai_sdk] |= sources

    def clear(self) -> None:
        self._lost.clear()

    @property
    def exist(self) -> bool:
        return bool(self._lost) or not _are_limits_readable()

    def refuse_after_authentication(self, app: FastAPI, registry: Registry) -> None:
        authenticate = app.dependency_overrides.get(user_api_key_auth, user_api_key_auth)

        @wraps(authenticate)
        async def as_before(**arguments: Any) -> Any:  # under its own name, FastAPI would put the override here too
            return await authenticate(**arguments)

        async def then_check(request: Request, key: Annotated[UserAPIKeyAuth, Depends(as_before)]) -> UserAPIKeyAuth:
            route = _route_of(request)
            _authenticated.set((route, key))
            if route and request.method == "POST":
                await self._check(registry, request, route, key)
            return key

        app.dependency_overrides[user_api_key_auth] = then_check

    def why_refuse(self, settings: Settings, endpoint: Endpoint, hooks_key: UserAPIKeyAuth | None) -> str | None:
        """For the current request and a deployment. A route that is not tested is taken to go the way of a chat."""
        if not self.exist or settings.mode != "enforce":
            return None
        route, key = _authenticated.get() or (None, hooks_key)
        if key is not None and _may_have_unreadable_limits(key):
            return f"This request is refused, because its limits can't be read on {_WHERE} ({set_limits.CODE})."

        uses_openai_sdk = route is not Route.PASS_THROUGH and endpoint.uses_openai_sdk
        lost = self._lost.get((route or Route.CHAT, uses_openai_sdk), set())
        return _limits_set_by(lost, key, settings).why_refuse(_WHERE)

    async def _check(self, registry: Registry, request: Request, route: Route, key: UserAPIKeyAuth) -> None:
        if route is not Route.PASS_THROUGH:
            targets = targets_behind(registry, await _model_in(request), key, wildcards=True)
        elif (route, False) in self._lost:
            targets = registry.all()  # nothing here tells which server it is for
        else:
            return
        for target in targets:
            deployment = target.deployment
            why = self.why_refuse(deployment.settings, target.config.endpoint, key)
            if why and await target.is_guarded():
                raise refused(why, deployment.name)


lost_limits = LostLimits()
"""Those of the LiteLLM that this process has loaded."""


def _limits_set_by(sources: set[Source], key: UserAPIKeyAuth | None, settings: Settings) -> SetLimits:
    sections = zip((Source.TEAM, Source.KEY), Caller.of(key).settings, strict=False)
    metadata = [section for source, section in sections if source in sources]
    operators = settings if Source.OPERATOR in sources else Settings()
    return SetLimits.among(settings.with_headers({}, metadata), operators, metadata)


def _are_limits_readable() -> bool:
    return TeamLimits.is_on() and KeyLimits.is_on()


def _may_have_unreadable_limits(key: UserAPIKeyAuth) -> bool:
    """Where LiteLLM has moved the field that holds a limit, whoever might have one is refused."""
    if _are_limits_readable():
        return False
    if not TeamLimits.is_on() and key.team_id:
        return True
    if not KeyLimits.is_on() and not is_admin(key):
        return True
    # Any other key is refused only if a field that we don't know has a `guards` section.
    readable = (TeamLimits.metadata_of(key), KeyLimits.metadata_of(key))
    others = [value for value in vars(key).values() if isinstance(value, dict) and value not in readable]
    return any("guards" in section for section in others)


def _route_of(request: Request) -> Route | None:
    if call_data.is_pass_through_route(request.scope.get("endpoint")):
        return Route.PASS_THROUGH
    path = request.url.path.rstrip("/")
    for route in Route:
        if path.endswith(route.removeprefix("/v1")):
            return route
    if path.endswith(("/completions", "/batches")):  # these generate text, and never come to `attach`
        return Route.CHAT
    return None


async def _model_in(request: Request) -> str:
    with suppress(ValueError, LookupError, TypeError):  # LiteLLM has its own error for such a body
        return str((await request.json())["model"])
    return ""
