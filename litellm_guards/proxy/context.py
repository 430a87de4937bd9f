"""What the hooks of one request share."""

import secrets
import time
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

from litellm_guards.config import SettingError, read_headers
from litellm_guards.core import Json
from litellm_guards.core.request import client_budget, whole_number
from litellm_guards.deployments.deployment import Deployment
from litellm_guards.planning.attempt import Attempt
from litellm_guards.prepare.effort import asked_effort, asks_for_no_thought
from litellm_guards.prepare.limit import Overflow
from litellm_guards.proxy.alternatives import Alternatives
from litellm_guards.proxy.cache import CacheControls
from litellm_guards.proxy.caller import Caller, key_of, own_metadata
from litellm_guards.proxy.internals.features import ResponseIds
from litellm_guards.proxy.internals.required import UserAPIKeyAuth
from litellm_guards.proxy.keepalive import ClientConnection
from litellm_guards.proxy.payload import LoggingPayload
from litellm_guards.proxy.registry import Registered
from litellm_guards.telemetry import Telemetry, log
from litellm_guards.telemetry.record import Api, Origin, Record
from litellm_guards.wire.waiting import Waiting

APIS = {
    "acompletion": Api.CHAT,
    "completion": Api.CHAT,
    "anthropic_messages": Api.MESSAGES,
    "aresponses": Api.RESPONSES,
}
"""By LiteLLM's name for the type of a call."""

# The logging object is the one thing that every hook of a request is handed, and that no client can set.
_CARRIER = "litellm_logging_obj"
_ATTRIBUTE = "_litellm_guards_context"
_REFUSAL = "_litellm_guards_refusal"


@dataclass
class RequestContext:
    api: Api
    key: UserAPIKeyAuth | None
    caller: Caller
    header_settings: dict[str, Any]
    client_budget: int | None
    effort: str | None
    wants_no_thought: bool
    size: int | None
    """In bytes, where the client said."""
    call_id: str | None
    payload: LoggingPayload
    logging: Any
    is_streamed: bool
    connection: ClientConnection | None
    arrived: float = field(default_factory=time.monotonic)
    timeouts: dict[str, str] = field(default_factory=dict)
    cache: CacheControls = field(default_factory=CacheControls)
    attempt: Attempt | None = None
    """The latest, or None where that went to a deployment that is not guarded."""
    prepared: dict[Deployment, Attempt] = field(default_factory=dict)
    """Attempts that an earlier hook has begun, for the next one to take up."""
    waiting: Waiting = field(default_factory=Waiting)
    alternatives: Alternatives = field(default_factory=Alternatives)
    is_ours: bool = False
    """Whether it is with a deployment that the guard is in charge of, or in the queue for one."""
    _response_id: str | None = None
    _unsettled: tuple[Telemetry, Record] | None = None  # the latest attempt, where LiteLLM may yet make another

    @classmethod
    def begin(cls, data: Json, api: Api, key: UserAPIKeyAuth | None = None) -> "RequestContext":
        """Bad headers are left out, and the rest still holds. The pre-call hook refuses them, where it is run."""
        log.call_id.set(data.get("litellm_call_id"))  # some calls have had no pre-call hook
        try:
            header_settings = read_headers(headers_of(data))
        except SettingError:
            header_settings = {}
        body = (data.get("proxy_server_request") or {}).get("body") or data
        context = cls(
            api,
            key := key or key_of(data),
            Caller.of(key),
            header_settings,
            client_budget(body) or client_budget(data),
            asked_effort(body) or asked_effort(data),
            asks_for_no_thought(body),
            whole_number(headers_of(data).get("content-length")),
            data.get("litellm_call_id"),
            LoggingPayload(data),
            data.get(_CARRIER),
            bool(body.get("stream")),
            ClientConnection.current(),
        )
        context.alternatives.router_settings = data.get("router_settings_override") or {}
        if context.connection:
            context.connection.at_close.append(context._settle)
        if data.get(_CARRIER) is not None:
            setattr(data[_CARRIER], _ATTRIBUTE, context)
        return context

    @staticmethod
    def of(data: Json) -> "RequestContext | None":
        """None for a call that LiteLLM makes itself, such as a health check or a turn on a WebSocket."""
        return getattr(data.get(_CARRIER), _ATTRIBUTE, None)

    @property
    def early_headers(self) -> dict[str, str] | None:
        if not self.is_ours:
            return None
        attempt = self.attempt
        is_in_force = attempt and not (attempt.stood_down or attempt.is_server_down or attempt.has_ended)
        call_id = {"x-litellm-call-id": self.call_id} if self.call_id and self.call_id.isascii() else {}
        return ((attempt and is_in_force and attempt.headers) or {}) | call_id

    @property
    def is_holding(self) -> bool:
        return bool(self.attempt and self.attempt.turn and self.attempt.turn.is_holding)

    def response_id(self) -> str:
        """For a stream that we open. LiteLLM must find the turn by it in its logs, as a `previous_response_id` too."""
        if self.api is Api.CHAT:
            self.waiting.completion_id = self.waiting.completion_id or f"chatcmpl-{secrets.token_hex(16)}"
            return self.waiting.completion_id
        if self._response_id is None:
            response: Any = SimpleNamespace(id=f"resp_{secrets.token_hex(16)}")
            self.waiting.completion_id = response.id  # older LiteLLM logs the turn under this
            ResponseIds.encrypt(ResponseIds.hook_type(), response, self.key or UserAPIKeyAuth())
            self._response_id = str(response.id)
        if hasattr(self.logging, "client_facing_response_id"):  # and newer under this, which each of its events resets
            self.logging.client_facing_response_id = self._response_id
        return self._response_id

    def overflow_in_group_of(self, call: Json) -> Overflow | None:
        """The last attempt's, where this call is to another deployment of the same model."""
        attempt, groups = self.attempt, [metadata.get("model_group") for metadata in own_metadata(call)]
        if attempt is None or attempt.plan is None or attempt.observes or attempt.deployment.name not in groups:
            return None
        return attempt.plan.overflow

    def take_up(self, model: str, *, is_ours: bool) -> None:
        self.is_ours = is_ours
        if self.api is Api.RESPONSES and not ResponseIds.is_on():
            return
        if is_ours and self.is_streamed and self.connection:
            self.connection.keep(self, model)

    def prepare(self, target: Registered) -> Attempt:
        """The attempt that will go to this deployment, should the router pick it."""
        if target.deployment not in self.prepared:
            self.prepared[target.deployment] = self._new_attempt(target)
        return self.prepared[target.deployment]

    def _new_attempt(self, target: Registered) -> Attempt:
        settings = target.deployment.settings.with_headers(self.header_settings, self.caller.settings)
        effort = self.effort or target.config.own_effort
        settings = settings.with_effort(effort)
        origin = Origin(self.call_id, self.caller.team, self.caller.key_alias, self.caller.owner, self.arrived)
        on_end = partial(self._attempt_ended, target.deployment.telemetry)
        attempt = Attempt(target.deployment, settings, self.api, self.client_budget, origin, on_end)
        attempt.timeouts = self.timeouts
        attempt.wants_no_thought = self.wants_no_thought
        attempt.set_limits = self.caller.limits_on(target.deployment.settings.with_effort(effort), settings)
        return attempt

    def _attempt_ended(self, telemetry: Telemetry, record: Record) -> None:
        self._unsettled = telemetry, record
        may_be_retried = record.has_failed
        if not (may_be_retried and self.connection and self.connection.is_open):
            self._settle()
        if record.cuts and not record.observed:
            self.cache.forbid_storing()
        self.payload.show(record)

    def _settle(self) -> None:
        if unsettled := self._unsettled:
            self._unsettled = None
            unsettled[0].turn_ended(unsettled[1])


def note_refusal(data: Json, why: str) -> None:
    if data.get(_CARRIER) is not None:
        setattr(data[_CARRIER], _REFUSAL, why)


def earlier_refusal(data: Json) -> str | None:
    """Why an earlier attempt of this request was refused, to keep a limit."""
    context = RequestContext.of(data)
    in_transport = context.attempt.refusal if context and context.attempt else None
    return in_transport or getattr(data.get(_CARRIER), _REFUSAL, None)


def headers_of(data: Json) -> dict[str, str]:
    return (data.get("proxy_server_request") or {}).get("headers") or {}
