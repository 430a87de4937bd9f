"""The guard's own state for each of the router's entries. Models come, change and go while the proxy runs."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from itertools import islice

from cachetools import LRUCache

from litellm_guards.config import entry_settings
from litellm_guards.core import Json
from litellm_guards.core.request import client_limit, whole_number
from litellm_guards.deployments.deployment import Deployment
from litellm_guards.deployments.liveness import Liveness
from litellm_guards.prepare.effort import asked_effort
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals.router import PUBLISHED_WINDOW, Router
from litellm_guards.proxy.once import is_first
from litellm_guards.servers import scope
from litellm_guards.settings import Settings
from litellm_guards.telemetry import Telemetry, log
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


_Built = tuple[EntryConfig, Registered | None]


class Registry:
    def __init__(self, router: Router, settings: Settings, telemetry: Telemetry) -> None:
        self.router = router
        self._settings = settings
        self._telemetry = telemetry
        self._by_id: OrderedDict[str, _Built] = OrderedDict()
        self._wildcard_matches: dict[str, LRUCache[str, _Built]] = {}
        self._liveness = Liveness(telemetry.metrics, lambda: [one.deployment for one in self._with_wildcards()])

    def all(self) -> list[Registered]:
        """Without wildcards, which have no single window."""
        return [one for one in self._with_wildcards() if not one.config.is_wildcard]

    def _with_wildcards(self) -> list[Registered]:
        return list(filter(None, map(self._of_entry, self.router.entries())))

    def of_candidate(self, candidate: Json) -> Registered | None:
        """The router offers copies of its entries, under an alias's name or with a wildcard's match filled in."""
        return self._find(candidate["model_info"]["id"], candidate["litellm_params"]["model"])

    def of_call(self, kwargs: Json) -> Registered | None:
        """The deployment that the router chose, unless the caller has sent the request elsewhere."""
        info = kwargs.get("model_info") or (kwargs.get("litellm_metadata") or {}).get("model_info") or {}
        target = self._find(info.get("original_model_id") or info.get("id") or "", kwargs["model"])
        return target if target and target.config.endpoint.is_target_of(kwargs) else None

    def is_checked_by_router(self, target: Registered) -> bool:
        """Whether the router would itself refuse a prompt that it takes to be too long for this deployment."""
        if not self.router.checks_windows:
            return False
        entry = self.router.entry(target.deployment.id)
        has_its_own = entry is not None and entry["model_info"].get("max_input_tokens")
        return bool(has_its_own) or self.router.has_window_for(target.config.name, target.deployment.id)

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
        target = self._of_entry(entry) if entry else None
        if entry is None or target is None or not target.config.is_wildcard:
            return target
        model = model.removeprefix(f"{target.config.endpoint.prefix}/")
        config = replace(target.config, endpoint=replace(target.config.endpoint, model=model))
        matches = self._wildcard_matches.setdefault(id, LRUCache(MOST_WILDCARD_MODELS))
        built = matches[model] = self._kept(matches.get(model), entry, config)
        return built[1]

    def _of_entry(self, entry: Json) -> Registered | None:
        info, params = entry["model_info"], entry["litellm_params"]
        config = EntryConfig(
            entry["model_name"],
            Endpoint.of(params),
            info.get("guards"),
            client_limit(params),
            asked_effort(params),
            whole_number(self.router.configured(entry, PUBLISHED_WINDOW)) or None,
            "*" in params["model"],
        )
        _, target = self._by_id[info["id"]] = self._kept(self._by_id.get(info["id"]), entry, config)
        if target:
            self._publish(target.deployment)  # an edit of the model makes LiteLLM write its entry anew
        return target

    def _kept(self, built: _Built | None, entry: Json, config: EntryConfig) -> _Built:
        """What was built before, unless its config has changed."""
        return built if built and built[0] == config else (config, self._build(entry, config))

    def _build(self, entry: Json, config: EntryConfig) -> Registered | None:
        info, endpoint = entry["model_info"], config.endpoint
        settings, problems = entry_settings(self._settings, entry)
        for problem in problems:
            if is_first(info["id"], str(problem)):
                log.logger.error("guards: %s; its default applies", printable(str(problem)))
        if reason := scope.why_left_out(endpoint.prefix, endpoint.api_base, info, settings.mode):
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
        _, target = self._by_id.get(deployment.id, (None, None))
        if target is None or target.deployment is not deployment:  # a wildcard's match, or one since built anew
            return
        tokens, entry = deployment.watcher.window.tokens, self.router.entry(deployment.id)
        if not (tokens and entry and deployment.watcher.guarded):
            return
        if self.router.checks_windows and (
            deployment.settings.mode == "observe" or not self.is_checked_by_router(target)
        ):
            return  # the value would arm the router's own refusals, or change them
        self.router.write(entry, PUBLISHED_WINDOW, tokens)
