"""llama-swap, which starts a server for each model. All but loading is up to that server."""

from dataclasses import replace

from litellm_guards.backends.generic import Backend, Usage
from litellm_guards.backends.llama_cpp import LlamaCpp
from litellm_guards.backends.server import NoAnswer, Server
from litellm_guards.backends.sglang import Sglang
from litellm_guards.backends.vllm import Vllm
from litellm_guards.core import Json

_BEHIND: dict[object, type[Backend]] = {backend.owner: backend for backend in (LlamaCpp, Vllm, Sglang)}


class LlamaSwap(Backend):
    name = "llama_swap"
    owner = "llama-swap"

    def __init__(self) -> None:
        self._ready: Server | None = None
        self._adopt(LlamaCpp())  # the usual one, until the model runs and can be asked

    def _adopt(self, inner: Backend) -> None:
        self._inner = inner
        self.can_count, self.can_carry_on, self.margin = inner.can_count, inner.can_carry_on, inner.margin
        self.frees_slot_late, self.empty_content = inner.frees_slot_late, inner.empty_content

    async def window(self, server: Server, models: list[Json]) -> int | None:
        # The listing's lengths come from a config, and any call to /upstream loads the model: so ask what runs.
        self._ready = upstream = await self._if_ready(server, _real_name(server.model, models))
        if upstream is None:
            return None
        entries = await upstream.models()
        kind = _BEHIND.get(entries[0].get("owned_by"), Backend) if entries else Backend
        if type(self._inner) is not kind:
            self._adopt(kind())
        if entries:
            self._ready = upstream = replace(upstream, model=str(entries[0].get("id")))
        return await self._inner.window(upstream, entries)

    @staticmethod
    async def _if_ready(server: Server, model: str) -> Server | None:
        running = (await server.get("/running")).get("running") or ()
        is_ready = any(entry.get("model") == model and entry.get("state") == "ready" for entry in running)
        return server.behind(f"/upstream/{model}") if is_ready else None

    async def count(self, server: Server, body: Json) -> int | None:
        return await self._inner.count(self._ready, body) if self._ready else None

    async def prompt_end(self, server: Server, body: Json) -> str:
        if self._ready is None:  # this very turn has loaded it
            await self.window(server, await server.models())
        if self._ready is None:
            raise NoAnswer("the model is not running")
        return await self._inner.prompt_end(self._ready, body)

    def streamed(self, body: Json) -> Json:
        return self._inner.streamed(body)

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None:
        return self._inner.take_running_count(chunk, asked)

    def is_notice(self, chunk: Json) -> bool:
        return "id" not in chunk  # its loading text has nothing but `choices`

    async def carried_on(self, server: Server, body: Json, thought: str) -> Json:
        return await self._inner.carried_on(self._ready or server, body, thought)


def _real_name(model: str, models: list[Json]) -> str:
    for entry in models:
        about = (entry.get("meta") or {}).get("llamaswap") or {}
        if model == entry.get("id") or model in (about.get("aliases") or ()):
            return str(about.get("modelID") or entry["id"])
    return model
