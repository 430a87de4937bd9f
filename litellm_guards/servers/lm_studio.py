"""LM Studio."""

from litellm_guards.rules import Json
from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import NoAnswer, Server, objects, positive_int

_OVERFLOWS = Wordings(
    r"Trying to keep the first {prompt} tokens(?:\D+ context length of only {window} tokens)?",
    r"Cannot truncate prompt with n_keep \({prompt}\) >= n_ctx \({window}\)",
    r"The number of tokens to keep from the initial prompt is greater than the context length"
    r"(?: \(n_keep: {prompt} ?>= n_ctx: {window}\))?",
    r"Reached context length of {window} tokens",
    r"(?:Input does not fit [\w ]+\. )?The input has {prompt} tokens, but the context length only supports {window} ",
)


class LmStudio(Backend):
    name = "lm_studio"
    overflows = _OVERFLOWS
    owner = "organization_owner"
    traits = Traits(is_known=True, truncates=True)  # under all of its overflow policies but one

    async def window(self, server: Server, models: list[Json]) -> int | None:
        try:
            listed = (await server.get("/api/v1/models")).get("models")
        except NoAnswer as failure:
            if failure.status not in (200, 404):  # it answers a route that it lacks with an error under a 200
                raise
            return await self._window_before_0_4(server)
        copies = _copies_serving(server.model, objects(listed))
        windows = [positive_int(copy, "config", "context_length") for copy in copies]
        return min((window for window in windows if window), default=None)

    @staticmethod
    async def _window_before_0_4(server: Server) -> int | None:
        reply = await server.get("/api/v0/models")
        for model in objects(reply.get("data")):
            if model.get("id") == server.model:
                return positive_int(model, "loaded_context_length")
        return None


def _copies_serving(name: str, listed: list[Json]) -> list[Json]:
    """A request names one loaded copy of a model. Or it names the model, and then any copy may serve it."""
    named = []
    of_the_model = []
    for model in listed:
        copies = objects(model.get("loaded_instances"))
        named += [copy for copy in copies if copy.get("id") == name]
        if model.get("key") == name:
            of_the_model += copies
    return named or of_the_model
