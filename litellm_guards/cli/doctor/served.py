"""Whether a server has the model that a deployment names. This loads no model."""

from contextlib import suppress

from litellm_guards.cli.output import Problem
from litellm_guards.rules import Json
from litellm_guards.servers import Backend
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.ollama import Ollama
from litellm_guards.servers.server import NoAnswer, Server, names_of
from litellm_guards.servers.sglang import Sglang
from litellm_guards.servers.vllm import Vllm

_SHOWN = 5


async def check_model(server: Server, backend: Backend) -> str | None:
    """Raises `Problem` where the server will refuse the name. Returns a warning where it may. Raises `NoAnswer`."""
    if "*" in server.model:
        return None
    if isinstance(backend, Ollama):
        await _check_on_ollama(server)
        return None
    models = await server.models()
    is_router = isinstance(backend, LlamaCpp) and any("status" in entry for entry in models)
    takes_any_name = isinstance(backend, LlamaCpp | Sglang) and not is_router
    if takes_any_name or any(server.model in names_of(entry) for entry in models):
        return None
    if is_router or isinstance(backend, Vllm):
        raise Problem(f"its server has no model {server.model}", f"correct litellm_params.model: {_offered(models)}")
    return f"its server does not list {server.model}, so it may refuse it or run another model: {_offered(models)}"


async def _check_on_ollama(server: Server) -> None:
    """Its listing has one spelling of each name, so ask for the model too. A gateway may hide either route."""
    try:
        await server.post("/api/show", {"model": server.model})
    except NoAnswer as failure:
        if failure.status not in (400, 404):
            raise
        models: list[Json] = []
        with suppress(NoAnswer):
            models = await server.models()
        if not {server.model, f"{server.model}:latest"} & {str(entry.get("id")) for entry in models}:
            fix = f"run `ollama pull {server.model}`, or correct litellm_params.model: {_offered(models)}"
            raise Problem(f"its server has no model {server.model}", fix) from None


def _offered(models: list[Json]) -> str:
    names = ", ".join(str(entry.get("id")) for entry in models[:_SHOWN])
    if len(models) > _SHOWN:
        return f"it has {names} and {len(models) - _SHOWN} more"
    return f"it has {names or 'none'}"
