"""Lemonade. It passes on the overflow error of the llama.cpp that it runs."""

from litellm_guards.rules import Json
from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.server import Server, objects, positive_int


class Lemonade(Backend):
    name = "lemonade"
    owner = "lemonade"
    traits = Traits(is_known=True)

    @classmethod
    async def is_hosted(cls, server: Server, models: list[Json]) -> bool:
        return any(entry.get("id") == server.model and entry.get("cloud_provider") for entry in models)

    async def window(self, server: Server, models: list[Json]) -> int | None:
        # The listing's `context_length` is the trained length until the model has been loaded.
        health = await server.get("health")
        for entry in objects(health.get("all_models_loaded")):
            if entry.get("model_name") == server.model:
                return positive_int(entry, "recipe_options", "ctx_size")
        return None
