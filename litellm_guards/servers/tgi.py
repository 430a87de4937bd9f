"""Hugging Face's Text Generation Inference."""

from litellm_guards.rules import Json
from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import Server

_INPUTS = r"Input validation error: `inputs` "


class Tgi(Backend):
    name = "tgi"
    window_at = ("/info", "max_total_tokens")
    overflows = Wordings(
        _INPUTS + r"tokens \+ `max_new_tokens` must be <= {window}\. Given: {prompt} `inputs` tokens",
        _INPUTS + r"must have less than {window} tokens\. Given: {prompt}",
    )
    traits = Traits(is_known=True)

    @classmethod
    def lists(cls, models: list[Json]) -> bool:
        """It has one model, which it names as its own owner."""
        if len(models) != 1 or "owned_by" not in models[0]:
            return False
        return bool(models[0]["owned_by"] == models[0].get("id"))

    @classmethod
    async def is_at(cls, server: Server) -> bool:
        info = await server.get("/info")
        return str(info.get("router")).startswith("text-generation-router")
