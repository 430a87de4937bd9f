"""llama-swap, which starts a server for each model. All but loading is up to that server."""

import inspect
from dataclasses import replace
from functools import partial

from litellm_guards.core import Json
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.ollama import Ollama
from litellm_guards.servers.server import NoAnswer, Server

_NOT_FORWARDED = ("send", "carried_on", "why_not_carried_on", "_passing_form")  # they work through the other methods


class LlamaSwap(Backend):
    name = "llama_swap"
    owner = "llama-swap"
    cache_cure = "If llama-swap unloaded the model, raise its ttl or keep it in a group that is not swapped"

    def __init__(self) -> None:
        self._ready: Server | None = None
        self._adopt(LlamaCpp())  # the usual one, until the model runs and can be asked

    def _adopt(self, inner: Backend) -> None:
        """Forward to `inner` each method that is not defined here. The async ones are its questions to the server."""
        self._inner, self._usual_form = inner, inner._usual_form
        # A cold model's server is still unknown, and may be one that refuses under a 200.
        self.traits = replace(inner.traits, keeps_alive=True)
        for name, method in vars(Backend).items():
            if inspect.isfunction(method) and name not in (*vars(LlamaSwap), *_NOT_FORWARDED):
                asks = inspect.iscoroutinefunction(method)
                setattr(self, name, partial(self._ask_running, name) if asks else getattr(inner, name))

    async def _ask_running(self, method: str, server: Server, *arguments: object) -> object:
        if self._ready is None:  # this very turn may have loaded it
            await self.window(server, await server.models())
        if self._ready is None:
            raise NoAnswer("the model is not running")
        return await getattr(self._inner, method)(self._ready, *arguments)

    @classmethod
    async def is_hosted(cls, server: Server, models: list[Json]) -> bool:
        """A peer's model is served elsewhere, and nothing tells whether that is a cloud. A selector may pick one."""
        about = _about(_entry_for(server.model, models))
        names = [server.model, *(about.get("targets") or ())]
        return any(_is_peers(_entry_for(name, models)) for name in names)

    async def window(self, server: Server, models: list[Json]) -> int | None:
        # The listing's lengths come from a config, and any call to /upstream loads the model: so ask what runs.
        self._ready = upstream = await self._if_ready(server, _real_name(server.model, models))
        if upstream is None:
            return None
        entries = await upstream.models()
        kind = _kind_behind(entries)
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

    def is_notice(self, chunk: Json) -> bool:
        return "id" not in chunk  # its loading text has nothing but `choices`


def _kind_behind(models: list[Json]) -> type[Backend]:
    from litellm_guards.servers import recognise  # here, as the list of servers has this one in it

    kind = recognise(models[:1])
    return kind if kind and kind not in (LlamaSwap, Ollama) else Backend  # Ollama's chat route is not under /v1


def _real_name(model: str, models: list[Json]) -> str:
    entry = _entry_for(model, models)
    return str(_about(entry).get("modelID") or entry.get("id") or model)


def _entry_for(model: str, models: list[Json]) -> Json:
    """The entry that a request for `model` reaches, or an empty one."""
    for entry in models:
        if model == entry.get("id") or model in (_about(entry).get("aliases") or ()):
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
