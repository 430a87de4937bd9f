"""Who is asking: the key that LiteLLM has authenticated, and its team."""

import hashlib
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends

from litellm_guards.config import read_metadata
from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.features import HealthChecks, KeyDetails, KeyLimits, TeamLimits
from litellm_guards.proxy.internals.required import UserAPIKeyAuth, user_api_key_auth
from litellm_guards.rules import Json
from litellm_guards.runtime.planning.set_limits import SetLimits
from litellm_guards.settings import Settings
from litellm_guards.telemetry.log import is_first, logger
from litellm_guards.text import printable

Key = Annotated[UserAPIKeyAuth, Depends(user_api_key_auth)]
"""As the parameter of a route, this has LiteLLM authenticate the request."""

_key_of_route: ContextVar[UserAPIKeyAuth | None] = ContextVar("guards_key", default=None)


@dataclass(frozen=True)
class Caller:
    """What the guard needs of a request's key: its names for the logs, its limits, and a digest to tell it by."""

    team: str | None = None
    key_alias: str | None = None
    settings: tuple[dict[str, Any], ...] = ()
    """Those in the team's `metadata.guards`, and then those in the key's."""
    owner: str | None = None
    """A digest that tells this key from others."""

    @classmethod
    def of(cls, key: UserAPIKeyAuth | None) -> "Caller":
        if key is None:
            return cls()
        alias = KeyDetails.alias_of(key)
        team_name = KeyDetails.team_alias_of(key) or key.team_id
        key_name = f"the key {alias!r}" if alias else "a key with no alias"
        settings = (
            _settings_in(TeamLimits.metadata_of(key), f"the team {team_name!r}"),
            _settings_in(KeyLimits.metadata_of(key), key_name),
        )
        owner = hashlib.sha256(repr((key.api_key, key.user_id, key.team_id)).encode()).hexdigest()[:32]
        return cls(key.team_id, alias, settings, owner)

    def limits_on(self, operators: Settings, in_force: Settings | None = None) -> SetLimits:
        """The limits that hold for this key under a deployment's settings. Pass `in_force` where headers count too."""
        if in_force is None:
            in_force = operators.with_headers({}, self.settings)
        return SetLimits.among(in_force, operators, self.settings)


def is_health_check(key: UserAPIKeyAuth | None) -> bool:
    return key is not None and HealthChecks.is_on() and key.api_key == HealthChecks.key


def remember_key(key: UserAPIKeyAuth) -> None:
    """Some routes leave their key out of the calls that they make. It lasts for this task and those it starts."""
    _key_of_route.set(key)


def key_of(call: Json) -> UserAPIKeyAuth | None:
    return call_data.authenticated_key(call) or _key_of_route.get()


def _settings_in(metadata: object, owner: str) -> dict[str, Any]:
    section = metadata.get("guards") if isinstance(metadata, dict) else None
    values, problems = read_metadata(section, owner)
    for problem in problems:
        if is_first(str(problem)):
            logger.error("guards: %s; it is ignored", printable(str(problem)))
    return values
