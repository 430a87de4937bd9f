"""Which models a key may use, and which deployments stand behind each of their names."""

from litellm_guards.proxy.internals.features import Defaults, KeyDetails, MasterKey, Proxy, WindowListRoute
from litellm_guards.proxy.internals.required import UserAPIKeyAuth
from litellm_guards.proxy.internals.router import Router
from litellm_guards.proxy.registry import Registered, Registry
from litellm_guards.rules import Json

# The roles' names in LiteLLM's API
_ADMIN = "proxy_admin"
_VIEWING_ADMIN = "proxy_admin_viewer"

_ALL_MODELS = {"all-team-models", "all-proxy-models", "*"}  # in a key's list of models, these rule none out


def is_admin(key: UserAPIKeyAuth) -> bool:
    can_tell = MasterKey.is_on()  # whether this LiteLLM lets us read its master key
    has_no_master_key = can_tell and MasterKey.value is None
    return has_no_master_key or key.user_role == _ADMIN


def sees_all_turns(key: UserAPIKeyAuth) -> bool:
    return is_admin(key) or key.user_role == _VIEWING_ADMIN


async def model_names(router: Router, key: UserAPIKeyAuth) -> list[str]:
    """LiteLLM's own list, with the team models and the aliases that it leaves out."""
    names = await WindowListRoute.list_models(
        user_api_key_dict=key,
        llm_router=Proxy.router,
        general_settings=WindowListRoute.general_settings,
        user_model=WindowListRoute.user_model,
        prisma_client=WindowListRoute.prisma_client,
        proxy_logging_obj=WindowListRoute.proxy_logging,
        user_api_key_cache=WindowListRoute.key_cache,
    )
    allowed = {*WindowListRoute.models_of(key), *WindowListRoute.team_models_of(key)}
    is_unrestricted = allowed <= _ALL_MODELS  # an empty list allows all too
    if is_unrestricted:
        team_entries = [entry for entry in router.entries() if _team_of(entry) and _is_open_to(entry, key)]
        names = [*names, *(_name_for(entry, key) for entry in team_entries)]

    aliases = []
    for table in _aliases(key):
        aliases += [alias for alias in table if _unaliased(alias, key) in names]
    return list(dict.fromkeys([*names, *aliases]))


def targets_behind(registry: Registry, model: str, key: UserAPIKeyAuth, *, wildcards: bool) -> list[Registered]:
    """The self-hosted deployments that this key reaches by this model name."""
    entries = registry.router.serving(_unaliased(model, key), key.team_id)
    teams_own = [entry for entry in entries if key.team_id and _team_of(entry) == key.team_id]
    if teams_own:  # these hide any others
        entries = teams_own
    targets = registry.of_candidates(entry for entry in entries if _is_open_to(entry, key))
    return [target for target in targets if wildcards or not target.config.is_wildcard]


def _aliases(key: UserAPIKeyAuth) -> list[dict[str, str]]:
    """Those that the proxy applies before its router sees a name, in that order."""
    tables = (KeyDetails.team_model_aliases_of(key), KeyDetails.model_aliases_of(key), Defaults.model_aliases)
    return [table for table in tables if table]


def _unaliased(model: str, key: UserAPIKeyAuth) -> str:
    for aliases in _aliases(key):
        model = aliases.get(model, model)
    return model


def _team_of(entry: Json) -> object:
    return entry["model_info"].get("team_id")


def _is_open_to(entry: Json, key: UserAPIKeyAuth) -> bool:
    return _team_of(entry) in (None, key.team_id) or key.user_role == _ADMIN


def _name_for(entry: Json, key: UserAPIKeyAuth) -> str:
    """A team calls its model by a public name. An admin calls it by the one that LiteLLM gave it."""
    public = entry["model_info"].get("team_public_model_name")
    if public and _team_of(entry) == key.team_id:
        return str(public)
    return str(entry["model_name"])
