"""Where else LiteLLM can send a request whose server is down or loading, or has no room for it."""

import asyncio
from enum import IntEnum
from typing import Any

from cachetools import TTLCache

from litellm_guards.proxy.caller import key_of
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.features import Fallbacks, KeyDetails
from litellm_guards.proxy.internals.router import order_of
from litellm_guards.proxy.registry import Registry
from litellm_guards.rules import Json
from litellm_guards.runtime.deployments.deployment import Deployment


class Health(IntEnum):
    """What a request has found at a deployment. Routing prefers the greater value."""

    DOWN = 0
    LOADING = 1
    UP = 2


_lately: TTLCache[str, Health] = TTLCache(1024, ttl=10)
"""What the last request that failed to reach a deployment found."""
_found_by: TTLCache[tuple[str, str | None], bool] = TTLCache(10_000, ttl=10)
"""The deployments and the keys of those requests."""


class Alternatives:
    """The retries and fallbacks that one request has left. Its `RequestContext` has one.

    The transport asks `exist` before it waits for a server, and `have_room` before it shortens a prompt.
    """

    def __init__(self, router_settings: Json) -> None:
        """`router_settings` are those of the request's key or team, which override the router's."""
        self._router_settings = router_settings
        self._found: dict[str, Health] = {}  # of each deployment that this request has failed to reach
        self._tried_models: set[object] = set()
        self._offered: dict[str, Json] = {}  # the healthy deployments of the group

    def offer(self, model: str, entries: list[Json]) -> None:
        """Before LiteLLM picks one of these for an attempt."""
        self._tried_models.add(model)
        self._offered = {entry["model_info"]["id"]: entry for entry in entries}

    def health(self, deployment: Deployment, owner: str | None) -> Health:
        """A request can fail by its own fault, as by a tiny time-out. So other keys wait for a probe to agree."""
        own_finding = self._found.get(deployment.id, Health.UP)
        if deployment.watcher.failure or (deployment.id, owner) in _found_by:
            return _lately.get(deployment.id, own_finding)
        return own_finding

    def found_down(self, deployment_id: str, owner: str | None, is_loading: bool) -> None:
        health = Health.LOADING if is_loading else Health.DOWN
        self._found[deployment_id] = health
        _lately[deployment_id] = health
        _found_by[deployment_id, owner] = True

    async def exist(self, registry: Registry, call: Json, deployment_id: str) -> bool:
        """Whether one that LiteLLM would try next is up. We ask those that we guard, and trust the others."""
        entries = self._next_in_group(call, deployment_id)
        entries += self._untried(registry, call, self._chains_for_any_error(registry, call))
        watchers = [target.deployment.watcher for target in registry.of_candidates(entries)]
        await asyncio.gather(*(watcher.read_if_due() for watcher in watchers))
        has_unguarded = len(watchers) < len(entries)
        return has_unguarded or any(not watcher.is_down for watcher in watchers)

    async def have_room(self, registry: Registry, call: Json, tokens: int) -> bool:
        """Whether a fallback can take a prompt that overflows here. We trust one whose window we don't know."""
        for entry in self._untried(registry, call, self._overflow_chains(registry, call)):
            target = registry.of_candidate(entry)
            if target is None:
                return True
            watcher = target.deployment.watcher
            await watcher.read_if_due()
            window = watcher.window.tokens
            if not watcher.is_down and (window is None or window >= tokens):
                return True
        return False

    def may_answer(self, registry: Registry, call: Json) -> bool:
        """Whether a deployment other than that of this call could be the one to answer, after an error of any kind."""
        if len(self._offered) > 1:
            return True
        if self._untried(registry, call, self._chains_for_any_error(registry, call)):
            return True
        return bool(self._untried(registry, call, self._overflow_chains(registry, call)))

    def _chains_for_any_error(self, registry: Registry, call: Json) -> list[Any]:
        return self._setting("fallbacks", call) or registry.router.fallbacks

    def _overflow_chains(self, registry: Registry, call: Json) -> list[Any]:
        """LiteLLM takes an overflow for any other error where `context_window_fallbacks` is not set."""
        for_any_error = self._chains_for_any_error(registry, call)
        for_overflow = self._setting("context_window_fallbacks", call)
        if for_overflow is None:
            for_overflow = registry.router.context_window_fallbacks
        # A plain list of models, as a request may have, is used for every error.
        if for_overflow is None or (Fallbacks.is_on() and Fallbacks.are_plain_list(for_any_error)):
            return for_any_error
        return for_overflow

    def _setting(self, name: str, call: Json) -> list[Any] | None:
        """The request's own, or else its key's or its team's. The router has taken it out of the call by now."""
        of_key = KeyDetails.router_settings_of(key_of(call)) or {}
        for settings in (call_data.body_of(call), self._router_settings, of_key):
            chains: list[Any] | None = settings.get(name)
            if chains is not None:
                return chains
        return None

    def _untried(self, registry: Registry, call: Json, chains: list[Any]) -> list[Json]:
        """The entries of the fallback models in `chains` that this request has not been to."""
        key = key_of(call)
        team_id = key.team_id if key else None
        entries = []
        for model in _models_in(chains, call):
            if model not in self._tried_models:
                entries += registry.router.serving(str(model), team_id)
        return entries

    def _next_in_group(self, call: Json, deployment_id: str) -> list[Json]:
        """The group's other deployments that LiteLLM may yet try."""
        untried = [entry for entry_id, entry in self._offered.items() if entry_id not in self._found]
        if call_data.has_retry_left(call):
            return untried
        # With no retry left, it still fails over to a standby with a later `order`.
        own = self._offered.get(deployment_id)
        return [entry for entry in untried if own and _comes_after(entry, own)]


def _comes_after(entry: Json, other: Json) -> bool:
    order = order_of(entry)
    others_order = order_of(other)
    return isinstance(order, int) and isinstance(others_order, int) and order > others_order


def _models_in(chains: list[Any], call: Json) -> list[object]:
    """Those that LiteLLM takes from a setting such as `fallbacks` for this call."""
    if not Fallbacks.is_on() or Fallbacks.are_disabled(call):
        return []
    targets: list[Any] | None = chains
    if not Fallbacks.are_plain_list(chains):
        targets, _ = Fallbacks.for_groups(chains, call_data.groups_for_fallbacks(call))

    models = []
    for target in targets or ():
        if isinstance(target, dict):  # a model with parameters of its own
            models.append(target.get("model"))
        else:
            models.append(target)
    return models
