"""The server of mlx-lm. It has no window to tell, and stops at 512 tokens unless a request has a limit."""

from litellm_guards.rules import Json
from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.server import Server


class MlxLm(Backend):
    name = "mlx_lm"
    traits = Traits(needs_limit=True)

    @classmethod
    def lists(cls, models: list[Json]) -> bool:
        return bool(models) and all(entry.keys() == {"id", "object", "created"} for entry in models)

    @classmethod
    async def is_at(cls, server: Server) -> bool:
        """It is built on Python's own `http.server`, as no hosted provider is."""
        return (await server.software("/health")).startswith("BaseHTTP/")
