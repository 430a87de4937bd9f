"""Narrows a group to the deployments that have room for a request, and then to the one that has its prompt cached."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress

from litellm_guards.proxy.context import RequestContext
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.router import order_of
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.proxy.routing.alternatives import Health
from litellm_guards.proxy.routing.dry_run import ChatRequest, DryRuns
from litellm_guards.rules import Json
from litellm_guards.rules.request.candidates import Candidate, deciding_tags, mixed_subgroups, split_by_width
from litellm_guards.runtime.deployments.watcher import GRACE_SECONDS
from litellm_guards.runtime.planning.conversation import Conversation
from litellm_guards.runtime.planning.planner import has_room

_FITS_ANY_WINDOW = 2000  # bytes of a request


class WindowFilter:
    """Chooses which of a group's healthy deployments LiteLLM may pick for one attempt. The routing hook makes it.

    LiteLLM goes on to filter by tags and by `order`. So a deployment is only ever left out in favour of a peer, which
    is one that those filters treat alike, and they are never left with nothing.
    """

    def __init__(self, registry: Registry, context: RequestContext, request: Json, entries: list[Json]) -> None:
        self._router = registry.router
        self._context = context
        self._request = request
        self._dry_runs = DryRuns(context.api, request)
        self._entries = {entry["model_info"]["id"]: entry for entry in entries}
        self._targets = {target.deployment.id: target for target in registry.of_candidates(entries)}
        """For those of the entries that the guard may be in charge of."""

    async def with_room(self) -> list[Json]:
        is_sent_elsewhere = any(self._request.get(name) for name in ("api_base", "base_url", "mock_response"))
        if is_sent_elsewhere:
            return list(self._entries.values())
        self._leave_out_those_down()
        if not any(_may_be_passed_over(target) for target in self._targets.values()):
            return list(self._entries.values())

        await self._read_windows()
        left_out = await self._too_narrow()
        home = await self._home()
        if home and home not in left_out:
            left_out |= self._rivals_of(home)
        return [entry for entry_id, entry in self._entries.items() if entry_id not in left_out]

    # By health

    def _leave_out_those_down(self) -> None:
        """Leave out each deployment that is down or loading, if a peer is doing better."""
        health = dict.fromkeys(self._entries, Health.UP)
        for entry_id, target in self._targets.items():
            health[entry_id] = self._context.alternatives.health(target.deployment, self._context.caller.owner)

        left_out = []
        for entry_id, own in health.items():
            if own < Health.UP and any(health[peer] > own for peer in self._peers_of(entry_id)):
                left_out.append(entry_id)
        for entry_id in left_out:
            del self._entries[entry_id]
            del self._targets[entry_id]

    # By window

    async def _read_windows(self) -> None:
        """Windows that were equal are read again only for a long request, and a slow server is not waited for."""
        windows = {self._window_of(target) for target in self._targets.values()}
        are_all_known = None not in windows and len(self._targets) == len(self._entries)
        patience = None
        if are_all_known and len(windows) == 1:
            if self._context.size is not None and self._context.size <= _FITS_ANY_WINDOW:
                return
            patience = GRACE_SECONDS
        readings = [self._context.prepare(target).read_window() for target in self._targets.values()]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*readings), patience)

    def _window_of(self, target: Registered) -> int | None:
        return target.deployment.window_for(self._context.caller.owner).tokens

    async def _too_narrow(self) -> set[str]:
        subgroups = mixed_subgroups(self._candidates())
        found = await asyncio.gather(*(self._too_narrow_in(subgroup) for subgroup in subgroups))
        return set().union(*found)

    def _candidates(self) -> list[Candidate]:
        """The deployments that a prompt may go to for lack of room on another."""
        tags = self._deciding_tags()
        candidates = []
        for entry_id, entry in self._entries.items():
            target = self._targets.get(entry_id)
            window = None
            if target and target.deployment.watcher.guarded:
                window = self._window_of(target)
            elif self._is_standby(entry):
                continue  # a hosted model that is there for an outage must not get each prompt that grows too long
            if not window and target and target.deployment.watcher.failure:
                continue  # a server that we never reached is no place to send more
            candidates.append(Candidate(entry_id, window, self._subgroup(entry_id, tags)))
        return candidates

    def _is_standby(self, entry: Json) -> bool:
        """Whether the router tries another deployment first. One with no `order` comes last."""
        orders = [order_of(other) for other in self._entries.values()]
        numbers = [order for order in orders if isinstance(order, int)]
        return bool(numbers) and order_of(entry) != min(numbers)

    async def _too_narrow_in(self, subgroup: list[Candidate]) -> set[str]:
        narrower, widest = split_by_width(subgroup)
        too_narrow = await self._without_room(narrower)
        if len(too_narrow) < len(narrower):  # or else the widest are all that is left, with room or without
            too_narrow |= await self._without_room(widest)
        return too_narrow

    async def _without_room(self, candidates: list[Candidate]) -> set[str]:
        targets = [self._targets[candidate.id] for candidate in candidates if candidate.window]
        targets = [target for target in targets if _may_be_passed_over(target)]
        answers = await asyncio.gather(*(self._has_room(target) for target in targets))
        return {target.deployment.id for target, fits in zip(targets, answers, strict=True) if not fits}

    async def _has_room(self, target: Registered) -> bool:
        translated = await self._translated(target)
        if translated is None:
            return True
        return await has_room(self._context.prepare(target), translated.body, translated.size)

    async def _translated(self, target: Registered) -> ChatRequest | None:
        params = self._entries[target.deployment.id]["litellm_params"]
        return await self._dry_runs.chat_request(params, target.config.endpoint)

    # By prompt cache

    async def _home(self) -> str | None:
        """The replica that served the conversation's last turn, if it is to serve this one."""
        replicas = {entry_id: target for entry_id, target in self._targets.items() if _may_be_passed_over(target)}
        first = next(iter(replicas.values()))
        owner = self._context.caller.owner
        group = first.deployment.name

        routed = Conversation(self._request, owner, f"{group} on {self._context.api}")
        for target in self._targets.values():
            self._context.prepare(target).routed = routed
        home = routed.home(replicas)  # which takes its digests, before LiteLLM can change the request

        # We are not asked while only one replica is healthy, so only the transport may have seen the last turn.
        if routed.has_unknown_turns:
            translated = await self._translated(first)
            if translated:
                home = Conversation(translated.body, owner, group).home(replicas)

        if home is None or call_data.is_retry(self._request) or replicas[home].deployment.watcher.is_down:
            return None
        return home

    def _rivals_of(self, home: str) -> set[str]:
        """The peers to leave out, so that LiteLLM picks `home`."""
        rivals = set()
        for peer in self._peers_of(home):
            target = self._targets.get(peer)
            if target is None or _may_be_passed_over(target):
                rivals.add(peer)
        return rivals

    # What LiteLLM's later filters go by

    def _peers_of(self, own_id: str) -> set[str]:
        tags = self._deciding_tags()
        kinds = {}
        for entry_id, entry in self._entries.items():
            kinds[entry_id] = (self._subgroup(entry_id, tags), order_of(entry))
        return {entry_id for entry_id, kind in kinds.items() if kind == kinds[own_id] and entry_id != own_id}

    def _deciding_tags(self) -> set[str] | None:
        """None where LiteLLM doesn't filter by tag."""
        sections = [self._request, *(entry["model_info"] for entry in self._entries.values())]
        if not self._router.routes_by_tag and not any(section.get("enable_tag_filtering") for section in sections):
            return None
        offered: set[str] = set()
        for entry in self._entries.values():
            offered |= _tags_of(entry)
        return deciding_tags(call_data.tags_of(self._request), offered)

    def _subgroup(self, entry_id: str, tags: set[str] | None) -> Hashable:
        """Equal for entries that are alike in their tags, and on a failover in their order and in having been tried."""
        entry = self._entries[entry_id]
        by_tag = None
        if tags is not None:
            by_tag = (_tags_of(entry) & tags, str(entry["litellm_params"].get("tag_regex")))
        by_order = None
        if call_data.is_failing_over_by_order(self._request):
            by_order = order_of(entry)
        return by_tag, by_order, call_data.has_excluded(self._request, entry_id)


def _tags_of(entry: Json) -> frozenset[str]:
    return frozenset(entry["litellm_params"].get("tags") or ())


def _may_be_passed_over(target: Registered) -> bool:
    settings = target.deployment.settings
    return settings.route_by_window and settings.mode == "enforce"
