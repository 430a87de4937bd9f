"""What LiteLLM keeps of a guarded turn: its logs show what the guard did, and its response cache gets no cut turn."""

from litellm_guards.proxy.internals import call_data
from litellm_guards.proxy.internals.features import Defaults
from litellm_guards.rules import Json
from litellm_guards.telemetry.record import Record

_SECTION = "spend_logs_metadata"
_SHOWN = ("mode", "cause", "action", "cut_in", "earlier_cause", "earlier_action", "mends")


class LoggingPayload:
    """Shows one request's cuts, rescues and mends in LiteLLM's own logs. Its `RequestContext` calls `show`.

    They go under `spend_logs_metadata`, as both the standard logging payload and the spend log drop keys that they
    don't know. Langfuse and OpenTelemetry are given the payload's `metadata` whole.
    """

    def __init__(self, request: Json) -> None:
        # Neither the request nor the logging object's metadata is final yet, so both are read only in `show`.
        self._request = request
        self._was_shown = False

    def show(self, record: Record) -> None:
        if not record.cuts and not record.mends:
            return
        self._was_shown = True
        fields = record.as_json()
        for metadata in self._copies():
            shown = {name: fields[name] for name in _SHOWN}
            metadata[_SECTION] = _without_ours(metadata) | {"guards": shown}

    def clear(self, call: Json) -> None:
        """A retry or a fallback starts with the metadata of the attempt before it, or with a copy of that."""
        if not self._was_shown:
            return
        for metadata in self._copies() + call_data.own_metadata(call):
            metadata[_SECTION] = _without_ours(metadata) or None

    def _copies(self) -> list[Json]:
        """A success is logged from the logging object's copies, and a failure from the request's."""
        return call_data.logged_metadata(self._request) + call_data.own_metadata(self._request)


def _without_ours(metadata: Json) -> Json:
    """The section as a new dict, since the old one may be the key's own, which its other requests share."""
    section = metadata.get(_SECTION)
    if not isinstance(section, dict):
        return {}
    return {name: value for name, value in section.items() if name != "guards"}


class CacheControls:
    """Keeps a cut or rescued turn out of LiteLLM's response cache. Each `RequestContext` has one.

    LiteLLM reads `no-store` from a call's `cache` argument once the call has ended, so this holds on to that dict. A
    call that is translated from one API to another has such a dict for each layer.
    """

    def __init__(self) -> None:
        self._request_has_controls = False
        self._layers: list[Json] = []

    def copy_from_request(self, data: Json) -> None:
        """Before routing. The controls are copied, as they may come from a key, whose other requests share them."""
        controls = data.get("cache")
        if isinstance(controls, dict) and controls:
            data["cache"] = dict(controls)
            self._request_has_controls = True

    def attach(self, kwargs: Json) -> Json:
        """After routing. Returns the arguments to add to this layer's call."""
        controls = kwargs.get("cache") or {}
        if Defaults.response_cache is None or not isinstance(controls, dict):
            return {}
        # Copy a deployment's dict, which is shared. Keep the request's own: under `no-cache`, LiteLLM reads it.
        if not self._request_has_controls:
            controls = dict(controls)
        self._layers.append(controls)
        return {"cache": controls}

    def forbid_storing(self) -> None:
        for controls in self._layers:
            controls["no-store"] = True
