"""One file for each kind of server: its window, its count, and how it is spoken to."""

from litellm_guards.rules import Json
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.known import BY_NAME, BY_PREFIX, KNOWN
from litellm_guards.servers.refusal import Refusal, innermost_error

__all__ = ["BY_NAME", "BY_PREFIX", "Backend", "Refusal", "read_refusal", "recognise"]


def recognise(models: list[Json]) -> type[Backend] | None:
    """The kind of server whose `/v1/models` has these entries."""
    for backend in KNOWN:
        if backend.lists(models):
            return backend
    return None


def read_refusal(reply: object) -> Refusal | None:
    """Read an error body as any known server's overflow, since a gateway passes on that of the server behind it."""
    error = innermost_error(reply)
    for backend in KNOWN:
        refusal = backend.refusal(error)
        if refusal:
            return refusal
    return None
