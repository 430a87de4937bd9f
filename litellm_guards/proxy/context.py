"""What the hooks of one request share."""

import secrets
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from litellm_guards.config import SettingError, read_headers
from litellm_guards.proxy.bookkeeping import CacheControls, LoggingPayload
from litellm_guards.proxy.caller import Caller, key_of
from litellm_guards.proxy.internals import call_data, patches
from litellm_guards.proxy.internals.features import ResponseIds
from litellm_guards.proxy.internals.required import UserAPIKeyAuth
from litellm_guards.proxy.keepalive import ClientConnection
from litellm_guards.proxy.registry import Registered
from litellm_guards.proxy.routing.alternatives import Alternatives
from litellm_guards.rules import Json
from litellm_guards.rules.request import client_budget, whole_number
from litellm_guards.rules.request.effort import asked_effort, asks_for_no_thought
from litellm_guards.rules.request.limit import Overflow
from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire.waiting import Waiting
from litellm_guards.telemetry import Telemetry, log
from litellm_guards.telemetry.record import Api, Origin, Record

# The attributes of LiteLLM's logging object that carry these from one hook to the next.
_ATTRIBUTE = "_litellm_guards_context"
_REFUSAL = "_litellm_guards_refusal"


class RequestContext:
    """One client's request, through all of its attempts. The first hook calls `begin`, and the later ones `of`."""

    def __init__(self, data: Json, api: Api, key: UserAPIKeyAuth | None) -> None:
        body = call_data.body_of(data) or data
        headers = call_data.headers_of(data)

        # What the client sent
        self.api = api
        self.caller = Caller.of(key)
        self.size = whole_number(headers.get("content-length"))
        """In bytes, where the client said."""
        self._key = key
        self._header_settings = _settings_in(headers)
        self._client_budget = client_budget(body) or client_budget(data)
        self._effort = asked_effort(body) or asked_effort(data)
        self._wants_no_thought = asks_for_no_thought(body)
        self._is_streamed = bool(body.get("stream"))
        self._arrived = time.monotonic()

        # The hooks set these.
        self.attempt: Attempt | None = None
        """The latest, or None where that went to a deployment that is not guarded."""
        self.prepared: dict[Deployment, Attempt] = {}
        """Attempts that an earlier hook has begun, for the next one to take up."""
        self.is_ours = False
        """Whether it is with a deployment that the guard is in charge of, or in the queue for one."""
        self.may_move: Callable[[], bool] = lambda: True
        """Whether LiteLLM could take it to another deployment, should the latest attempt fail."""

        self.waiting = Waiting()
        self.alternatives = Alternatives(call_data.router_settings_of(data))
        self.cache = CacheControls()
        self._payload = LoggingPayload(data)
        self._call_id = call_data.id_of(data)
        self._logging = call_data.logging_of(data)
        self._connection = ClientConnection.current()
        self._timeouts: dict[str, str] = {}
        self._response_id: str | None = None
        self._unsettled: tuple[Telemetry, Record] | None = None
        """The latest attempt's record, while LiteLLM may yet make another. Only the last counts as the turn."""

    @classmethod
    def begin(cls, data: Json, api: Api, key: UserAPIKeyAuth | None = None) -> "RequestContext":
        """Make a request's context, and leave it where `of` finds it."""
        log.call_id.set(call_data.id_of(data))  # some calls have had no pre-call hook
        context = cls(data, api, key or key_of(data))
        if context._connection:
            context._connection.at_close.append(context._settle)
        if context._logging is not None:
            setattr(context._logging, _ATTRIBUTE, context)
        return context

    @staticmethod
    def of(data: Json) -> "RequestContext | None":
        """None for a call that LiteLLM makes itself, such as a health check or a turn on a WebSocket."""
        return getattr(call_data.logging_of(data), _ATTRIBUTE, None)

    # For the heartbeats

    def set_in_charge(self, model: str, *, is_ours: bool) -> None:
        """Note whether the guard is in charge of the request now. If so, a streaming client gets heartbeats."""
        self.is_ours = is_ours
        if self.api is Api.RESPONSES and not ResponseIds.is_on():
            return
        if is_ours and self._is_streamed and self._connection:
            self._connection.keep(self, model)

    @property
    def early_headers(self) -> dict[str, str] | None:
        """For a stream that we open. None while the request is with a model that is not ours to guard."""
        if not self.is_ours:
            return None
        headers = self._lasting_headers()
        if self._call_id and self._call_id.isascii():
            headers["x-litellm-call-id"] = self._call_id
        return headers

    def _lasting_headers(self) -> dict[str, str]:
        """Those of the latest attempt, unless another may answer in its place. Headers can't be taken back."""
        attempt = self.attempt
        if attempt is None or attempt.stood_down or attempt.is_server_down or attempt.has_ended:
            return {}
        if self.may_move():
            return {}
        return attempt.headers or {}

    @property
    def is_holding(self) -> bool:
        """Whether the turn is holding back output that the client would otherwise see."""
        if self.attempt is None or self.attempt.turn is None:
            return False
        return self.attempt.turn.is_holding

    def response_id(self) -> str:
        """For a stream that we open. LiteLLM must find the turn by it in its logs, as a `previous_response_id` too."""
        if self.api is Api.CHAT:
            if not self.waiting.completion_id:
                self.waiting.completion_id = f"chatcmpl-{secrets.token_hex(16)}"
            return self.waiting.completion_id

        if self._response_id is None:
            response: Any = SimpleNamespace(id=f"resp_{secrets.token_hex(16)}")
            self.waiting.completion_id = response.id  # older LiteLLM logs the turn under this
            ResponseIds.encrypt(ResponseIds.hook_type(), response, self._key or UserAPIKeyAuth())
            self._response_id = str(response.id)
            patches.log_under_response_id(self._logging, self._response_id)
        return self._response_id

    # Attempts

    def prepare(self, target: Registered) -> Attempt:
        """The attempt that will go to this deployment, should the router pick it."""
        if target.deployment not in self.prepared:
            self.prepared[target.deployment] = self._new_attempt(target)
        return self.prepared[target.deployment]

    def forget_last_attempt(self, call: Json) -> None:
        """Before the next, which may go to a model that is not guarded."""
        self.attempt = None
        self.is_ours = False
        self._payload.clear(call)

    def overflow_in_group_of(self, call: Json) -> Overflow | None:
        """The last attempt's overflow, where this call is to another deployment of the same model."""
        attempt = self.attempt
        if attempt is None or attempt.plan is None or attempt.observes:
            return None
        if not call_data.is_in_group(call, attempt.deployment.name):
            return None
        return attempt.plan.overflow

    def _new_attempt(self, target: Registered) -> Attempt:
        deployment = target.deployment
        effort = self._effort or target.config.own_effort
        operators = deployment.settings.with_effort(effort)
        settings = deployment.settings.with_headers(self._header_settings, self.caller.settings).with_effort(effort)

        origin = Origin(self._call_id, self.caller.team, self.caller.key_alias, self.caller.owner, self._arrived)
        on_end = partial(self._attempt_ended, deployment.telemetry)
        attempt = Attempt(deployment, settings, self.api, self._client_budget, origin, on_end)
        attempt.timeouts = self._timeouts
        attempt.wants_no_thought = self._wants_no_thought
        attempt.set_limits = self.caller.limits_on(operators, settings)
        return attempt

    def _attempt_ended(self, telemetry: Telemetry, record: Record) -> None:
        self._unsettled = (telemetry, record)
        # LiteLLM may retry a failure. If it doesn't, the turn is settled as the connection closes.
        may_be_retried = record.has_failed and self._connection is not None and self._connection.is_open
        if not may_be_retried:
            self._settle()
        if record.cuts and not record.observed:
            self.cache.forbid_storing()
        self._payload.show(record)

    def _settle(self) -> None:
        """Count the latest attempt as the client's turn."""
        if self._unsettled is None:
            return
        telemetry, record = self._unsettled
        self._unsettled = None
        telemetry.turn_ended(record)


def _settings_in(headers: dict[str, str]) -> dict[str, Any]:
    """Bad headers are left out, and the other limits still hold. The pre-call hook refuses them, where it is run."""
    try:
        return read_headers(headers)
    except SettingError:
        return {}


def note_refusal(call: Json, why: str) -> None:
    """For `earlier_refusal`, on a route whose requests have no `RequestContext`."""
    logging = call_data.logging_of(call)
    if logging is not None:
        setattr(logging, _REFUSAL, why)


def earlier_refusal(call: Json) -> str | None:
    """Why an earlier attempt of this request was refused, to keep a limit."""
    context = RequestContext.of(call)
    if context and context.attempt and context.attempt.refusal:
        return context.attempt.refusal
    return getattr(call_data.logging_of(call), _REFUSAL, None)
