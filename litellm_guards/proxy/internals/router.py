"""The one file that touches LiteLLM's router.

Newer LiteLLM reads it through `registry()` and `settings()`, and deprecates the members that older LiteLLM has.
An entry is one deployment of its model list, as the router's own live dict.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from litellm_guards.proxy.internals.features import HAS_REGISTRY, Proxy, PublishedWindow, RouterSettings
from litellm_guards.rules import Json

Field = tuple[Literal["model_info", "litellm_params"], str]
PUBLISHED_WINDOW: Field = ("model_info", "max_input_tokens")


class _Write(NamedTuple):
    """One field of an entry that the guard has written over."""

    operators: object
    ours: object


def order_of(entry: Json) -> object:
    """The router tries a group's deployments with the lowest first."""
    return entry["litellm_params"].get("order", entry["model_info"].get("order"))


class Router:
    """Whichever router the proxy has now. It has none at first, and none while it has no models."""

    def __init__(self) -> None:
        self._writes: dict[str, dict[Field, _Write]] = {}
        """By the id of the entry."""
        self._intercepted: object = None

    @property
    def _live(self) -> Any:
        return Proxy.router

    @property
    def exists(self) -> bool:
        return self._live is not None

    @property
    def checks_windows(self) -> bool:
        """Whether it refuses a prompt by `max_input_tokens`, before any deployment is picked."""
        return bool(self._setting("enable_pre_call_checks"))

    @property
    def routes_by_tag(self) -> bool:
        return bool(self._setting("enable_tag_filtering"))

    @property
    def fallbacks(self) -> list[Any]:
        return list(self._setting("fallbacks") or ())

    @property
    def context_window_fallbacks(self) -> list[Any] | None:
        """None where they are not set, which is not the same to LiteLLM as an empty list."""
        chains: list[Any] | None = self._setting("context_window_fallbacks")
        return chains

    def entries(self) -> list[Json]:
        if not self.exists:
            return []
        if HAS_REGISTRY:
            return list(self._live.registry().all())
        return list(self._live.model_list)

    def entry(self, id: str) -> Json | None:
        if not self.exists:
            return None
        found: Json | None = self._method(older="get_model_info", newer="deployment_dict")(id)
        return found

    def serving(self, model: str, team_id: str | None) -> list[Json]:
        """The entries behind a name, which may be an alias, a team's name for its own model, or a wildcard's match."""
        if not self.exists:
            return []
        aliases = self._live.registry().aliases() if HAS_REGISTRY else self._live.model_group_alias
        group = aliases.get(model, model)  # the router's own search would miss a hidden alias
        if not isinstance(group, str):
            group = group["model"]
        find = self._method(older="get_model_list", newer="deployments")
        return list(find(group, team_id=team_id) or ())

    def has_window_for(self, model: str, id: str) -> bool:
        """Whether it has one from any source: the entry, its price list, or another entry of the same model."""
        if not RouterSettings.is_on():
            return False
        find = self._method(older="get_router_model_info", newer="router_model_info")
        try:
            return bool(find(None, model, id).get("max_input_tokens"))
        except Exception:  # LiteLLM raises a bare one for a model that it doesn't know
            return False

    def configured(self, entry: Json, field: Field) -> object:
        """A field as the operator set it, whatever `write` has put there since."""
        section, key = field
        value = entry[section].get(key)
        write = self._writes.get(entry["model_info"]["id"], {}).get(field)
        if write and value == write.ours:
            return write.operators
        return value

    def write(self, entry: Json, field: Field, value: object) -> None:
        """Change this entry alone. An upsert would leak to every one with the same model."""
        if not (PublishedWindow.is_on() and RouterSettings.is_on()):  # a value might arm the router's own refusals
            return
        section, key = field
        if entry[section].get(key) == value:  # newer LiteLLM goes through its whole model list at each write
            return
        self._intercept_upserts()
        writes = self._writes.setdefault(entry["model_info"]["id"], {})
        writes[field] = _Write(self.configured(entry, field), value)
        entry[section][key] = value

    def forget(self, id: str) -> None:
        self._writes.pop(id, None)

    def _method(self, *, older: str, newer: str) -> Any:
        if HAS_REGISTRY:
            return getattr(self._live.registry(), newer)
        return getattr(self._live, older)

    def _setting(self, name: str) -> Any:
        if not (self.exists and RouterSettings.is_on()):
            return None
        settings = self._live.settings() if HAS_REGISTRY else self._live
        return getattr(settings, name, None)

    def _intercept_upserts(self) -> None:
        """The proxy upserts each model of its database at every sync, and sets up anew any that differs from its entry.

        It would take our writes for a difference, and has no hook there.
        """
        live = self._live
        if self._intercepted is live:
            return
        self._intercepted = live

        if HAS_REGISTRY:
            apply = live.apply

            def apply_with_our_writes(changes: Any) -> Any:
                deployments = [self._with_our_writes(deployment) for deployment in changes.upsert]
                return apply(replace(changes, upsert=deployments))

            live.apply = apply_with_our_writes
        else:
            upsert = live.upsert_deployment
            live.upsert_deployment = lambda deployment: upsert(self._with_our_writes(deployment))

    def _with_our_writes(self, incoming: Any) -> Any:
        """The deployment as the router has it, if only our writes set the two apart. Otherwise, as it came."""
        entry_id = incoming.model_info.id
        if entry_id not in self._writes:
            return incoming

        rewritten = incoming.model_copy()
        for (section, key), write in self._writes[entry_id].items():
            part = getattr(rewritten, section)
            value = getattr(part, key, None)
            are_both_unset = not value and not write.operators
            if are_both_unset or value == write.operators:
                setattr(rewritten, section, part.model_copy(update={key: write.ours}))

        current = self._method(older="get_deployment", newer="deployment")(entry_id)
        if rewritten == current:
            return rewritten
        del self._writes[entry_id]
        return incoming
