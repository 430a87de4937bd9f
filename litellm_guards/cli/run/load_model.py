"""Gets a model ready for an agent: loaded, and with a context window that the agent can work in."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from litellm_guards.cli.output import InputError
from litellm_guards.cli.run.find_model import LOAD_SECONDS
from litellm_guards.cli.running_proxy import ONE_TOKEN
from litellm_guards.cli.server_models import Model, live_window, reached
from litellm_guards.cli.window_flags import flag_for
from litellm_guards.rules import Json
from litellm_guards.servers import BY_NAME
from litellm_guards.servers.ollama import Ollama
from litellm_guards.servers.ollama.models import Modelfile
from litellm_guards.servers.server import NoAnswer, Server

_ROOM_TO_WORK = 16384  # above an agent's least window. More would cost memory that the user didn't ask to spend


async def loaded(model: Model, key: str, least: int, asked: int | None, say: Callable[[str], None]) -> Model:
    """The model, with the window that it is to have. `asked` is the user's choice, and `least` the agent's need."""
    async with reached(model.root, key, model.id) as server:
        if model.server == Ollama.name:
            return replace(model, window=await _load_on_ollama(server, model, least, asked, say))
        window = model.window
        if window is None and BY_NAME[model.server].tells_window():
            say(f"Loading {model.name}")
            await _load(server, "chat/completions", ONE_TOKEN)
            window = await live_window(server)
    if asked and (window is None or asked < window):
        window = asked
    return replace(model, window=window)


async def _load_on_ollama(
    server: Server, model: Model, least: int, asked: int | None, say: Callable[[str], None]
) -> int | None:
    """The user's own window stays if it is enough. Ollama shows its default only by loading a model with it."""
    # With no message it only loads. Newer releases would load it again for a turn whose `shift` differs.
    request = {"messages": [], "stream": False, "shift": False}
    modelfile = await Modelfile.of(server, model.id)
    window = asked
    if window is None:
        window = model.window or modelfile.num_ctx
        if window is None:
            say(f"Loading {model.name}")
            await _load(server, "/api/chat", request)
            window = await live_window(server)
        if window is None or window < least:
            window = least + _ROOM_TO_WORK
    if modelfile.trained_window:
        window = min(window, modelfile.trained_window)
    say(f"Loading {model.name} with a context window of {window:,}")
    await _load(server, "/api/chat", request | {"options": {"num_ctx": window}})
    return window


async def _load(server: Server, path: str, request: Json) -> None:
    try:
        await asyncio.wait_for(server.post(path, request | {"model": server.model}), LOAD_SECONDS)
    except (NoAnswer, TimeoutError) as failure:
        why = str(failure) or f"it did not answer in {LOAD_SECONDS} s"
        fix = "see its log. If it is short of memory, try a smaller model or --window"
        raise InputError(f"the server was asked to load {server.model}, but {why}; {fix}") from None


def how_to_raise(model: Model, tokens: int) -> str:
    if model.server == Ollama.name:  # `run` has already asked it for all that the model can take
        return f"choose a model that was trained for {tokens} tokens"
    return flag_for(model.server, tokens)
