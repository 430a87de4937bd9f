"""TabbyAPI."""

from litellm_guards.rules import Json
from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import NoAnswer, Server


class TabbyApi(Backend):
    name = "tabby_api"
    owner = "tabbyAPI"
    window_at = ("/props", "default_generation_settings", "n_ctx")
    # The figures in the second are of the whole cache, and of the prompt and the limit together.
    overflows = Wordings(
        r"Prompt length {prompt} exceeds the available context size of {window} tokens",
        r"Initial job allocation requires \d+ cache tokens, which exceeds the available context size",
    )
    traits = Traits(is_known=True)

    async def window(self, server: Server, models: list[Json]) -> int | None:
        try:
            return await super().window(server, models)
        except NoAnswer as failure:
            if failure.status not in (400, 503):  # it has no model loaded, and a request may load one
                raise
            return None
