"""Narrows a group to the deployments that have room for a request, and then to the one that has its prompt cached."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress

from litellm_guards.core import Json
from litellm_guards.deployments.watcher import GRACE_SECONDS
from litellm_guards.planning.conversation import Conversation
from litellm_guards.planning.planner import has_room
from litellm_guards.prepare.candidates import Candidate, deciding_tags, mixed_subgroups, split_by_width
from litellm_guards.proxy.alternatives import Health
from litellm_guards.proxy.caller import own_metadata
from litellm_guards.proxy.context import RequestContext
from litellm_guards.proxy.dry_run import DryRuns
from litellm_guards.proxy.internals.router import order_of
from litellm_guards.proxy.registry import Registered, Registry

_FITS_ANY_WINDOW = 2000  # bytes of a request


class WindowFilter:
    """For one attempt of one request. `entries` are the healthy deployments of its group."""

    def __init__(self, registry: Registry, context: RequestContext, request: Json, entries: list[Json]) -> None:
        self._router = registry.router
        self._context = context
        self._request = request
        self._entries = {entry["model_info"]["id"]: entry for entry in entries}
        self._targets = {
            key: target for key, entry in self._entries.items() if (target := registry.of_candidate(entry))
        }
        self._dry_runs = DryRuns(context.api, request)

    async def with_room(self) -> list[Json]:
        is_sent_elsewhere = any(self._request.get(name) for name in ("api_base", "base_url", "mock_response"))
        if not is_sent_elsewhere:
            self._leave_out_those_down()
        if is_sent_elsewhere or not any(map(_may_be_passed_over, self._targets.values())):
            return list(self._entries.values())
        await self._read_windows()
        refusing = set().union(*await asyncio.gather(*map(self._refusing, mixed_subgroups(self._offer()))))
        home = await self._home()
        if home and home not in refusing:
            peers = self._peers_of(home)
            refusing |= {key for key in peers if key not in self._targets or _may_be_passed_over(self._targets[key])}
        return [entry for key, entry in self._entries.items() if key not in refusing]

    async def _home(self) -> str | None:
        """The replica that served the conversation's last turn, if it is to serve this one."""
        targets = {key: target for key, target in self._targets.items() if _may_be_passed_over(target)}
        first = next(iter(targets.values()))
        owner, group = self._context.caller.owner, first.deployment.name
        routed = Conversation(self._request, owner, f"{group} on {self._context.api}")
        for target in self._targets.values():
            self._context.prepare(target).routed = routed
        home = routed.home(targets)  # which takes its digests, before LiteLLM can change the request
        # We are not asked while only one replica is healthy, so only the transport may have seen the last turn.
        if routed.has_unknown_turns and (translated := await self._translated(first)):
            home = Conversation(translated[0], owner, group).home(targets)
        is_retry = any(metadata.get("attempted_retries") for metadata in own_metadata(self._request))
        return None if home is None or is_retry or targets[home].deployment.watcher.is_down else home

    def _leave_out_those_down(self) -> None:
        health = dict.fromkeys(self._entries, Health.UP)
        for key, target in self._targets.items():
            health[key] = self._context.alternatives.health(target.deployment, self._context.caller.owner)
        ailing = [key for key in self._targets if health[key] < Health.UP]
        for key in [key for key in ailing if any(health[peer] > health[key] for peer in self._peers_of(key))]:
            del self._entries[key], self._targets[key]

    def _peers_of(self, one: str) -> set[str]:
        """Those that LiteLLM's later filters can't tell from it, so that they are never left with nothing."""
        tags = self._deciding_tags()
        kinds = {key: (self._subgroup(key, entry, tags), order_of(entry)) for key, entry in self._entries.items()}
        return {key for key, kind in kinds.items() if kind == kinds[one] and key != one}

    async def _read_windows(self) -> None:
        """Windows that were equal are read again only for a long request, and a slow server is not waited for."""
        windows = {self._window_of(target) for target in self._targets.values()}
        were_equal = len(windows) == 1 and None not in windows and len(self._targets) == len(self._entries)
        if were_equal and self._context.size is not None and self._context.size <= _FITS_ANY_WINDOW:
            return
        readings = (self._context.prepare(target).read_window() for target in self._targets.values())
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*readings), GRACE_SECONDS if were_equal else None)

    def _window_of(self, target: Registered) -> int | None:
        return target.deployment.window_for(self._context.caller.owner).tokens

    def _offer(self) -> list[Candidate]:
        tags, offer = self._deciding_tags(), []
        for key, entry in self._entries.items():
            watcher = self._targets[key].deployment.watcher if key in self._targets else None
            window = self._window_of(self._targets[key]) if watcher and watcher.guarded else None
            if not (watcher and watcher.guarded) and self._is_standby(entry):
                continue  # a hosted model that is there for an outage must not get each prompt that grows too long
            if window or not (watcher and watcher.failure):  # a server that we never reached is no place to send more
                offer.append(Candidate(key, window, self._subgroup(key, entry, tags)))
        return offer

    def _is_standby(self, entry: Json) -> bool:
        orders = (order_of(other) for other in self._entries.values())
        own = order_of(entry)
        return any(isinstance(order, int) and not (isinstance(own, int) and own <= order) for order in orders)

    def _deciding_tags(self) -> set[str] | None:
        sections = [self._request, *(entry["model_info"] for entry in self._entries.values())]
        if not self._router.routes_by_tag and not any(section.get("enable_tag_filtering") for section in sections):
            return None
        asked = [str(tag) for metadata in own_metadata(self._request) for tag in metadata.get("tags") or ()]
        offered = {tag for entry in self._entries.values() for tag in entry["litellm_params"].get("tags") or ()}
        return deciding_tags(asked, offered)

    def _subgroup(self, key: str, entry: Json, tags: set[str] | None) -> Hashable:
        """What LiteLLM's later filters go by: tags, and on a failover, the order wanted and the deployments tried."""
        params, request = entry["litellm_params"], self._request
        by_tag = None if tags is None else (frozenset(params.get("tags") or ()) & tags, str(params.get("tag_regex")))
        order = request.get("_target_order") is not None and order_of(entry)
        return by_tag, order, key in (request.get("_excluded_deployment_ids") or ())

    async def _refusing(self, subgroup: list[Candidate]) -> set[str]:
        narrower, widest = split_by_width(subgroup)
        refusing = await self._without_room(narrower)
        if len(refusing) < len(narrower):  # or else the widest are all that is left, with room or without
            refusing |= await self._without_room(widest)
        return refusing

    async def _without_room(self, candidates: list[Candidate]) -> set[str]:
        targets = [self._targets[one.id] for one in candidates if one.window]
        targets = [target for target in targets if _may_be_passed_over(target)]
        answers = await asyncio.gather(*map(self._has_room, targets))
        return {target.deployment.id for target, has_room in zip(targets, answers, strict=True) if not has_room}

    async def _has_room(self, target: Registered) -> bool:
        translated = await self._translated(target)
        return translated is None or await has_room(self._context.prepare(target), *translated)

    async def _translated(self, target: Registered) -> tuple[Json, int] | None:
        params = self._entries[target.deployment.id]["litellm_params"]
        return await self._dry_runs.chat_request(params, target.config.endpoint)


def _may_be_passed_over(target: Registered) -> bool:
    settings = target.deployment.settings
    return settings.route_by_window and settings.mode == "enforce"
