"""llama.cpp's llama-server, alone or in router mode."""

from litellm_guards.rules import Json
from litellm_guards.rules.request.estimate import has_media
from litellm_guards.rules.stream.events import Usage
from litellm_guards.rules.traits import InPlace, Traits
from litellm_guards.servers.continuation import likely_family, with_reply
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.refusal import Refusal, Wordings
from litellm_guards.servers.server import NoAnswer, Server, names_of, positive_int

_NEVER_LOAD = {"autoload": "false"}
_OWN_BUDGET = ("thinking_budget_tokens", "reasoning_budget_tokens", "reasoning_budget_message", "reasoning_control")
# A server that runs llama.cpp inside may pass on the sentence alone.
_OVERFLOWS = Wordings(
    r"request \({prompt} tokens\) exceeds the available context size \({window} tokens\)",
    r"the request exceeds the available context size",  # ik_llama.cpp, and old builds
)


class LlamaCpp(Backend):
    name = "llama_cpp"
    owner = "llamacpp"
    overflows = _OVERFLOWS
    traits = Traits(
        is_known=True,
        can_count=True,
        can_render=True,
        can_carry_on=True,
        ends_thoughts=InPlace.ON_DEMAND,
        limit_lifts_cap=True,
        buffers_calls=False,
        holds_to_schema=True,
        frees_slot_late=True,
        echoes_prefill=True,
        keeps_alive=False,  # it closes the socket after a stream, and a router after any POST
        empty_content="",
    )
    cache_cure = (
        "Raise llama-server's --cache-ram. For a sliding-window model add --swa-full, "
        "and for a recurrent one raise --ctx-checkpoints"
    )

    def __init__(self) -> None:
        self._counts_in_one_step = True

    async def window(self, server: Server, models: list[Json]) -> int | None:
        if any("status" in entry for entry in models):  # a router
            models = [entry for entry in models if server.model in names_of(entry)]
            if not models or models[0]["status"].get("value") not in ("loaded", "sleeping"):
                return None
        if len(models) == 1:
            window = positive_int(models[0], "meta", "n_ctx")
            if window:
                return window
        properties = await server.get("/props", model=server.model, **_NEVER_LOAD)
        return positive_int(properties, "default_generation_settings", "n_ctx")

    async def count(self, server: Server, body: Json) -> int | None:
        if self._counts_in_one_step:
            try:
                reply = await server.post("/v1/chat/completions/input_tokens", body, **_NEVER_LOAD)
                return positive_int(reply, "input_tokens")
            except NoAnswer as failure:
                if failure.status != 404:
                    raise
        if has_media(body["messages"]):  # /tokenize would see the text alone
            return None
        text = {"model": server.model, "content": await self.prompt_end(server, body), "add_special": True}
        tokens = (await server.post("/tokenize", text, **_NEVER_LOAD)).get("tokens")
        # The server takes this very request here, so the 404 was about the route and holds for every key.
        self._counts_in_one_step = False
        return len(tokens) if tokens else None

    async def prompt_end(self, server: Server, body: Json) -> str:
        prompt = (await server.post("/apply-template", body, **_NEVER_LOAD)).get("prompt")
        if not isinstance(prompt, str):
            raise NoAnswer("its reply has no prompt", 200)
        return prompt

    def streamed(self, body: Json) -> Json:
        return super().streamed(body) | {"timings_per_token": True, "return_progress": True}

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None:
        timings = chunk.get("timings") if asked.get("timings_per_token") else chunk.pop("timings", None)
        if not isinstance(timings, dict) or "predicted_n" not in timings:
            return super().take_running_count(chunk, asked)
        # `prompt_n` is only what was not in the cache, and ik_llama.cpp doesn't say how much was.
        cached = timings.get("cache_n")
        if cached is None:
            return Usage(None, timings["predicted_n"])
        return Usage(cached + timings["prompt_n"], timings["predicted_n"], cached)

    def ready_to_end_thought(self, body: Json, budget: int, wrap_up: str) -> Json:
        # No budget is sent: it would override a lower `--reasoning-budget`, which no route shows.
        if any(key in body for key in _OWN_BUDGET):
            return {}
        return {"reasoning_control": True, "reasoning_budget_message": wrap_up}

    async def end_thought(self, server: Server, completion_id: str) -> bool:
        order = {"id": completion_id, "action": "reasoning_end", "model": server.model}
        reply = await server.post("/v1/chat/completions/control", order, **_NEVER_LOAD)
        return reply.get("success") is True

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        # The first has the server close the thought. For gpt-oss that also starts the answer, where no call can follow.
        closed_by_server = with_reply(body, content="", reasoning_content=thought)
        closed_by_us = with_reply(body, content="", reasoning_content=thought + likely_family(prompt).closes)
        return [
            closed_by_server | {"continue_final_message": "content", "add_generation_prompt": False},
            closed_by_us | {"continue_final_message": "reasoning_content", "add_generation_prompt": False},
        ]

    @classmethod
    def refusal(cls, error: Json) -> Refusal | None:
        window = positive_int(error, "n_ctx")
        if error.get("type") == "exceed_context_size_error" and window:
            return Refusal(window, positive_int(error, "n_prompt_tokens"))
        return super().refusal(error)
