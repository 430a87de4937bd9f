"""The one file that touches LiteLLM's router.

Newer LiteLLM reads it through `registry()` and `settings()`, and deprecates the members that older LiteLLM has.
An entry is one deployment of its model list, as the router's own live dict.
"""

from dataclasses import replace
from typing import Any, Literal

from litellm_guards.core import Json
from litellm_guards.proxy.internals.features import HAS_REGISTRY, Proxy, PublishedWindow, RouterSettings

Field = tuple[Literal["model_info", "litellm_params"], str]
PUBLISHED_WINDOW: Field = ("model_info", "max_input_tokens")


def order_of(entry: Json) -> object:
    """The router tries a group's deployments with the lowest first."""
    return entry["litellm_params"].get("order", entry["model_info"].get("order"))


class Router:
    """Whichever router the proxy has now. It has none at first, and none while it has no models."""

    def __init__(self) -> None:
        self._overwritten: dict[str, dict[Field, tuple[object, object]]] = {}
        """For each entry, the operator's value and then ours, of each field that we wrote to."""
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
        return list(self._live.registry().all() if HAS_REGISTRY else self._live.model_list)

    def entry(self, id: str) -> Json | None:
        if not self.exists:
            return None
        found: Json | None = (self._live.registry().deployment_dict if HAS_REGISTRY else self._live.get_model_info)(id)
        return found

    def serving(self, model: str, team_id: str | None) -> list[Json]:
        """The entries behind a name, which may be an alias, a team's name for its own model, or a wildcard's match."""
        if not self.exists:
            return []
        aliases = self._live.registry().aliases() if HAS_REGISTRY else self._live.model_group_alias
        group = aliases.get(model, model)  # its own search would miss a hidden alias
        find = self._live.registry().deployments if HAS_REGISTRY else self._live.get_model_list
        return list(find(group if isinstance(group, str) else group["model"], team_id=team_id) or ())

    def has_window_for(self, model: str, id: str) -> bool:
        """Whether it has one from any source: the entry, its price list, or another entry of the same model."""
        if not RouterSettings.is_on():
            return False
        find = self._live.registry().router_model_info if HAS_REGISTRY else self._live.get_router_model_info
        try:
            return bool(find(None, model, id).get("max_input_tokens"))
        except Exception:  # LiteLLM raises a bare one for a model that it doesn't know
            return False

    def configured(self, entry: Json, field: Field) -> object:
        """A field as the operator set it, whatever `write` has put there since."""
        value = entry[field[0]].get(field[1])
        theirs, ours = self._overwritten.get(entry["model_info"]["id"], {}).get(field, (value, value))
        return theirs if value == ours else value

    def write(self, entry: Json, field: Field, value: object) -> None:
        """Change this entry alone. An upsert would leak to every one with the same model."""
        if not (PublishedWindow.is_on() and RouterSettings.is_on()):  # a value might arm the router's own refusals
            return
        section, key = field
        if entry[section].get(key) != value:  # newer LiteLLM goes through its whole model list at each write
            self._intercept_upserts()
            self._overwritten.setdefault(entry["model_info"]["id"], {})[field] = self.configured(entry, field), value
            entry[section][key] = value

    def forget(self, id: str) -> None:
        self._overwritten.pop(id, None)

    def _setting(self, name: str) -> Any:
        if not (self.exists and RouterSettings.is_on()):
            return None
        return getattr(self._live.settings() if HAS_REGISTRY else self._live, name, None)

    def _intercept_upserts(self) -> None:
        """The proxy upserts each model of its database at every sync, and sets up anew any that differs from its entry.

        It would take our writes for a difference, and has no hook there.
        """
        if self._intercepted is self._live:
            return
        self._intercepted = live = self._live
        if HAS_REGISTRY:
            apply = live.apply
            live.apply = lambda changes: apply(replace(changes, upsert=[*map(self._with_our_writes, changes.upsert)]))
        else:
            upsert = live.upsert_deployment
            live.upsert_deployment = lambda deployment: upsert(self._with_our_writes(deployment))

    def _with_our_writes(self, incoming: Any) -> Any:
        """The deployment as the router has it, if only our writes set the two apart. Otherwise, as it came."""
        entry_id = incoming.model_info.id
        if entry_id not in self._overwritten:
            return incoming
        ours = incoming.model_copy()
        for (section, key), (theirs, value) in self._overwritten[entry_id].items():
            part = getattr(ours, section)
            if (getattr(part, key, None) or None) == (theirs or None):
                setattr(ours, section, part.model_copy(update={key: value}))
        if ours == (self._live.registry().deployment if HAS_REGISTRY else self._live.get_deployment)(entry_id):
            return ours
        del self._overwritten[entry_id]
        return incoming
