"""llama-swap, which starts a server for each model. All but loading is up to that server."""

from dataclasses import replace

from litellm_guards.rules import Json
from litellm_guards.rules.stream.events import Usage
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.ollama import Ollama
from litellm_guards.servers.server import NoAnswer, Server, names_of


class LlamaSwap(Backend):
    """Passes each question on to the backend of the server behind it.

    That server is asked only while the model runs, since any call to it loads the model and restarts its idle timer.
    """

    name = "llama_swap"
    owner = "llama-swap"
    cache_cure = "If llama-swap unloaded the model, raise its ttl or keep it in a group that is not swapped"

    def __init__(self) -> None:
        self._ready: Server | None = None  # the server behind it, if the model ran at the last reading
        self._adopt(LlamaCpp())  # the usual one, until the model runs and can be asked

    def _adopt(self, inner: Backend) -> None:
        self._inner = inner
        self._usual_form = inner._usual_form
        # Our connection is to llama-swap, which keeps it open whatever the server behind it does.
        self.traits = replace(inner.traits, keeps_alive=True)

    @classmethod
    async def is_hosted(cls, server: Server, models: list[Json]) -> bool:
        """A peer's model is served elsewhere, and nothing tells whether that is a cloud. A selector may pick one."""
        about = _about(_entry_for(server.model, models))
        names = [server.model, *(about.get("targets") or ())]
        return any(_is_peers(_entry_for(name, models)) for name in names)

    async def window(self, server: Server, models: list[Json]) -> int | None:
        # The listing's lengths come from a config, so ask the server that runs.
        name = _real_name(server.model, models)
        if not await _is_running(server, name):
            self._ready = None
            return None
        upstream = server.relayed_at(f"/upstream/{name}")
        self._ready = upstream

        entries = await upstream.models()
        kind = _kind_behind(entries)
        if type(self._inner) is not kind:
            self._adopt(kind())
        if entries:
            upstream = replace(upstream, model=str(entries[0].get("id")))
            self._ready = upstream
        return await self._inner.window(upstream, entries)

    def is_notice(self, chunk: Json) -> bool:
        """Its loading text reaches a streaming client, but is no thinking. Those chunks have nothing but `choices`."""
        return "id" not in chunk

    async def _server_behind(self, server: Server) -> Server:
        """This may change `_inner`, so call it first."""
        if self._ready is None:  # this very turn may have loaded the model
            await self.window(server, await server.models())
        if self._ready is None:
            raise NoAnswer("the model is not running")
        return self._ready

    # The rest is passed on.

    async def count(self, server: Server, body: Json) -> int | None:
        behind = await self._server_behind(server)
        return await self._inner.count(behind, body)

    async def prompt_end(self, server: Server, body: Json) -> str:
        behind = await self._server_behind(server)
        return await self._inner.prompt_end(behind, body)

    async def end_thought(self, server: Server, completion_id: str) -> bool:
        behind = await self._server_behind(server)
        return await self._inner.end_thought(behind, completion_id)

    async def _passes(self, server: Server, continued: Json, prompt: str, render: str) -> bool:
        behind = await self._server_behind(server)
        return await self._inner._passes(behind, continued, prompt, render)

    def without_thinking(self, body: Json) -> Json:
        return self._inner.without_thinking(body)

    def streamed(self, body: Json) -> Json:
        return self._inner.streamed(body)

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None:
        return self._inner.take_running_count(chunk, asked)

    def ready_to_end_thought(self, body: Json, budget: int, wrap_up: str) -> Json:
        return self._inner.ready_to_end_thought(body, budget, wrap_up)

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        return self._inner.continuations(body, thought, prompt)


async def _is_running(server: Server, model: str) -> bool:
    reply = await server.get("/running")
    return any(entry.get("model") == model and entry.get("state") == "ready" for entry in reply.get("running") or ())


def _kind_behind(models: list[Json]) -> type[Backend]:
    from litellm_guards.servers import recognise  # here, as the list of servers has this one in it

    kind = recognise(models[:1])
    if kind is None or kind in (LlamaSwap, Ollama):  # Ollama's chat route is not under /v1
        return Backend
    return kind


def _real_name(model: str, models: list[Json]) -> str:
    """The name under which it runs. An alias may have an entry of its own, which then gives that name."""
    entry = _entry_for(model, models)
    return str(_about(entry).get("modelID") or entry.get("id") or model)


def _entry_for(model: str, models: list[Json]) -> Json:
    """The entry that a request for `model` reaches, or an empty one."""
    for entry in models:
        if model in names_of(entry):
            return entry
    # A peer's model is listed as PEER/MODEL, and also answers to MODEL where no other has that name.
    for entry in models:
        if _is_peers(entry) and entry.get("id") == f"{_about(entry).get('peerID')}/{model}":
            return entry
    return {}


def _about(entry: Json) -> Json:
    return (entry.get("meta") or {}).get("llamaswap") or {}


def _is_peers(entry: Json) -> bool:
    about = _about(entry)
    return about.get("type") == "peer" or "peerID" in about  # older releases give no type
