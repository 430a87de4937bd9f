"""The guard's own state for each of the router's entries. Models come, change and go while the proxy runs."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from litellm_guards.config import entry_settings
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.router import PUBLISHED_WINDOW, Router
from litellm_guards.rules import Json
from litellm_guards.rules.request import client_limit, whole_number
from litellm_guards.rules.request.effort import asked_effort
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.deployments.liveness import Liveness
from litellm_guards.servers import scope
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry, log
from litellm_guards.telemetry.log import is_first
from litellm_guards.text import printable

MOST_WILDCARD_MODELS = 256  # callers choose these names


@dataclass(frozen=True)
class EntryConfig:
    """All that the guard reads from an entry. Its deployment is built anew when this changes."""

    name: str
    endpoint: Endpoint
    guards: object
    own_limit: int | None
    own_effort: str | None
    window: int | None
    is_wildcard: bool


@dataclass(frozen=True)
class Registered:
    """A deployment that its config lets us guard, and that config."""

    deployment: Deployment
    config: EntryConfig

    async def is_guarded(self) -> bool:
        """That may depend on what kind of server it has, so the server is asked if need be."""
        watcher = self.deployment.watcher
        if not watcher.guarded:
            await watcher.read_if_due()
        return watcher.guarded


class _Built(NamedTuple):
    config: EntryConfig
    target: Registered | None
    """None where that config leaves the deployment out."""


class Registry:
    """Finds the guard's `Deployment` for an entry of LiteLLM's router, and builds one where it is new or has changed.

    A worker has one, for the hooks and the routes. It writes each live window back to the router's entry.
    """

    def __init__(self, router: Router, settings: Settings, telemetry: Telemetry) -> None:
        self.router = router
        self._settings = settings
        self._telemetry = telemetry
        self._by_id: OrderedDict[str, _Built] = OrderedDict()
        self._wildcard_matches: dict[str, LRUCache[str, _Built]] = {}
        self._liveness = Liveness(telemetry.metrics, self._deployments)

    def all(self) -> list[Registered]:
        """Without wildcards, which have no single window."""
        return [target for target in self._with_wildcards() if not target.config.is_wildcard]

    def _with_wildcards(self) -> list[Registered]:
        targets = [self._of_entry(entry) for entry in self.router.entries()]
        return [target for target in targets if target]

    def _deployments(self) -> list[Deployment]:
        return [target.deployment for target in self._with_wildcards()]

    def of_call(self, kwargs: Json) -> Registered | None:
        """The deployment that the router chose, unless the caller has sent the request elsewhere."""
        target = self._find(call_data.chosen_deployment_id(kwargs), kwargs["model"])
        if target and target.config.endpoint.is_target_of(kwargs):
            return target
        return None

    def of_candidate(self, candidate: Json) -> Registered | None:
        """The router offers copies of its entries, under an alias's name or with a wildcard's match filled in."""
        return self._find(candidate["model_info"]["id"], candidate["litellm_params"]["model"])

    def of_candidates(self, candidates: Iterable[Json]) -> list[Registered]:
        """Without those that their config leaves out."""
        targets = [self.of_candidate(candidate) for candidate in candidates]
        return [target for target in targets if target]

    def params_of(self, target: Registered) -> Json:
        """Its `litellm_params`. Empty where it has just been removed."""
        entry = self.router.entry(target.deployment.id)
        return entry["litellm_params"] if entry else {}

    def is_checked_by_router(self, target: Registered) -> bool:
        """Whether the router would itself refuse a prompt that it takes to be too long for this deployment."""
        if not self.router.checks_windows:
            return False
        entry = self.router.entry(target.deployment.id)
        if entry is not None and entry["model_info"].get("max_input_tokens"):
            return True
        return self.router.has_window_for(target.config.name, target.deployment.id)

    def _forget_removed(self) -> None:
        """LiteLLM has no hook for a removal. Each look-up adds one entry at most and checks two, so none piles up."""
        for key in list(islice(self._by_id, 2)):
            self._by_id.move_to_end(key)
            if self.router.entry(key) is None:
                del self._by_id[key]
                self._wildcard_matches.pop(key, None)
                self.router.forget(key)

    def _find(self, id: str, model: str) -> Registered | None:
        self._forget_removed()
        entry = self.router.entry(id)
        if not entry:
            return None
        target = self._of_entry(entry)
        if target and target.config.is_wildcard:
            return self._of_wildcard_match(entry, target.config, model)
        return target

    def _of_wildcard_match(self, entry: Json, wildcard: EntryConfig, model: str) -> Registered | None:
        """Each model that a wildcard matches has a window, and so a deployment, of its own."""
        model = model.removeprefix(f"{wildcard.endpoint.prefix}/")
        config = replace(wildcard, endpoint=replace(wildcard.endpoint, model=model))
        matches = self._wildcard_matches.setdefault(entry["model_info"]["id"], LRUCache(MOST_WILDCARD_MODELS))
        built = self._kept(matches.get(model), entry, config)
        matches[model] = built
        return built.target

    def _of_entry(self, entry: Json) -> Registered | None:
        entry_id = entry["model_info"]["id"]
        built = self._kept(self._by_id.get(entry_id), entry, self._config_of(entry))
        self._by_id[entry_id] = built
        if built.target:
            self._publish(built.target.deployment)  # an edit of the model makes LiteLLM write its entry anew
        return built.target

    def _config_of(self, entry: Json) -> EntryConfig:
        params = entry["litellm_params"]
        return EntryConfig(
            name=entry["model_name"],
            endpoint=Endpoint.of(params),
            guards=entry["model_info"].get("guards"),
            own_limit=client_limit(params),
            own_effort=asked_effort(params),
            window=whole_number(self.router.configured(entry, PUBLISHED_WINDOW)) or None,
            is_wildcard="*" in params["model"],
        )

    def _kept(self, built: _Built | None, entry: Json, config: EntryConfig) -> _Built:
        """What was built before, unless its config has changed."""
        if built and built.config == config:
            return built
        return _Built(config, self._build(entry, config))

    def _build(self, entry: Json, config: EntryConfig) -> Registered | None:
        info = entry["model_info"]
        endpoint = config.endpoint
        settings, problems = entry_settings(self._settings, entry)
        for problem in problems:
            if is_first(info["id"], str(problem)):
                log.logger.error("guards: %s; its default applies", printable(str(problem)))
        reason = scope.why_left_out(endpoint.prefix, endpoint.api_base, info, settings.mode)
        if reason:
            log.left_out(config.name, reason)
            return None
        deployment = Deployment(
            info["id"],
            config.name,
            endpoint.server(),
            settings,
            self._telemetry,
            opted_in=scope.opted_in(endpoint.prefix, info),
            configured_window=config.window,
            own_limit=config.own_limit,
            on_probe=self._probed,
        )
        return Registered(deployment, config)

    def _probed(self, deployment: Deployment) -> None:
        self._publish(deployment)
        self._liveness.window_probed(deployment)
        watcher = deployment.watcher
        if not watcher.guarded:
            if is_first(deployment.id, "left out", watcher.why_left_out):
                log.left_out(deployment.name, watcher.why_left_out or f"{watcher.failure}; it will be asked again")
            return
        if is_first(deployment.id, "guarded"):
            log.guarding(deployment.name, watcher.backend.name, watcher.window, deployment.settings, watcher.failure)

    def _publish(self, deployment: Deployment) -> None:
        """Show the live window in `/v1/model/info`."""
        built = self._by_id.get(deployment.id)
        target = built.target if built else None
        if target is None or target.deployment is not deployment:  # a wildcard's match, or one since built anew
            return
        tokens = deployment.watcher.window.tokens
        entry = self.router.entry(deployment.id)
        if tokens and entry and deployment.watcher.guarded and self._may_publish(target):
            self.router.write(entry, PUBLISHED_WINDOW, tokens)

    def _may_publish(self, target: Registered) -> bool:
        """Under `enable_pre_call_checks`, the router refuses prompts by the published window."""
        if not self.router.checks_windows:
            return True
        if target.deployment.settings.mode == "observe":  # which must change no refusal
            return False
        return self.is_checked_by_router(target)  # we correct the router's check, but never turn it on
