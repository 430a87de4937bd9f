"""Shows cuts, rescues and mends in LiteLLM's own logs.

They go under `spend_logs_metadata`, as both the standard logging payload and the spend log drop keys that they don't
know. Langfuse and OpenTelemetry are given the payload's `metadata` whole.
"""

from litellm_guards.core import Json
from litellm_guards.proxy.caller import own_metadata
from litellm_guards.telemetry.record import Record

_SECTION = "spend_logs_metadata"
_SHOWN = ("mode", "cause", "action", "cut_in", "earlier_cause", "earlier_action", "mends")


class LoggingPayload:
    def __init__(self, request: Json) -> None:
        # Neither the request nor the logging object's metadata is final yet, so both are read when there is news.
        self._request = request
        self._was_shown = False

    def show(self, record: Record) -> None:
        if record.cuts or record.mends:
            self._was_shown = True
            fields = record.as_json()
            for metadata in self._copies():
                metadata[_SECTION] = _others(metadata) | {"guards": {name: fields[name] for name in _SHOWN}}

    def clear(self, call: Json) -> None:
        """A retry or a fallback starts with the metadata of the attempt before it, or with a copy of that."""
        if self._was_shown:
            for metadata in self._copies() + own_metadata(call):
                metadata[_SECTION] = _others(metadata) or None

    def _copies(self) -> list[Json]:
        """A success is logged from the logging object's copies, and a failure from the request's."""
        details = getattr(self._request.get("litellm_logging_obj"), "model_call_details", {})
        return own_metadata(details.get("litellm_params") or {}) + own_metadata(self._request)


def _others(metadata: Json) -> Json:
    """A new dict, since the old one may be the key's own, which its other requests share."""
    given = metadata.get(_SECTION)
    return {name: value for name, value in given.items() if name != "guards"} if isinstance(given, dict) else {}
