"""Which model `run` means, on which server."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
from rich.console import Console
from rich.prompt import IntPrompt
from rich.text import Text

from litellm_guards.cli.address import is_loopback, is_same_server, root_of, with_scheme
from litellm_guards.cli.output import InputError
from litellm_guards.cli.server_models import Model, models_at
from litellm_guards.servers import recognise
from litellm_guards.servers.ollama import Ollama
from litellm_guards.servers.ollama.models import CLOUD_HOST, full_name
from litellm_guards.servers.server import NoAnswer, models_in
from litellm_guards.text import printable

USUAL_PORTS = {
    "llama.cpp": 9931,
    "llama-swap or an older llama.cpp": 8080,
    "Ollama": 11434,
    "LM Studio": 1234,
    "vLLM": 8000,
    "SGLang": 30000,
}
LOAD_SECONDS = 900
_LISTING_SECONDS = 3
_OLLAMA_PORT = 11434


async def find_models(root: str | None, key: str, say: Callable[[str], None]) -> list[Model]:
    """Those of the server at `root`, or of each known server on a usual port."""
    if root:
        await _listing(root, say)
        return await models_at(root, key)
    return await _search_usual_places(key, say)


async def _search_usual_places(key: str, say: Callable[[str], None]) -> list[Model]:
    places = _usual_places()
    replies = await asyncio.gather(*(_listing(root, say) for root in places))
    models = []
    failures = []
    for root, reply in zip(places, replies, strict=True):
        # Anything may listen on these ports, so only what shows itself to be a model server is given the key.
        if reply and reply.status_code in (401, 403):
            failures.append(f"{root} asks for a key: if it is your model server, name it with --server, and pass --key")
        elif reply and _is_a_model_server(reply):
            try:
                models += await models_at(root, key)
            except InputError as error:
                failures.append(str(error))
    if models:
        return models
    if failures:
        raise InputError("; ".join(failures))
    tried = ", ".join(f"{root.removeprefix('http://')} ({name})" for root, name in places.items())
    raise InputError(f"no model server answers at {tried}; start one, or pass --server URL")


def _usual_places() -> dict[str, str]:
    """Each address to look at, with what is usually there."""
    places = {f"http://127.0.0.1:{port}": name for name, port in USUAL_PORTS.items()}
    ollama = ollama_root(os.environ.get("OLLAMA_HOST", ""))
    if ollama:
        places = {root: name for root, name in places.items() if name != "Ollama" and not is_same_server(root, ollama)}
        places[ollama] = "OLLAMA_HOST"
    return places


def ollama_root(variable: str) -> str | None:
    """The server that OLLAMA_HOST names, as Ollama's own command reads it. None for no server of the user's own."""
    typed = variable.strip().strip("\"'").strip()
    if not typed:
        return None
    if typed.count(":") > 1 and not any(mark in typed for mark in "[/"):  # an IPv6 address with no port
        typed = f"[{typed}]"
    try:
        parts = urlsplit(with_scheme(typed))
        url = httpx.URL(parts.geturl())
        if "://" not in typed and parts.port is None:
            url = url.copy_with(port=_OLLAMA_PORT)
        if url.host in ("", "0.0.0.0", "::"):  # for the server, that means every address of this machine
            url = url.copy_with(host="127.0.0.1")
        root = root_of(str(url))
    except (httpx.InvalidURL, ValueError, InputError):
        raise InputError("OLLAMA_HOST should be like 127.0.0.1:11434; correct it, or pass --server URL") from None
    if f".{url.host}".endswith(f".{CLOUD_HOST}"):
        return None
    return root


async def _listing(root: str, say: Callable[[str], None]) -> httpx.Response | None:
    """Its reply to a request with no key, once it is no longer loading its model."""
    deadline = time.monotonic() + LOAD_SECONDS
    with suppress(httpx.HTTPError, OSError, ValueError, ImportError, TimeoutError):  # `models_at` tells the cause
        is_plain = root.startswith("http:")  # loading the certificates takes longer than the request
        async with httpx.AsyncClient(verify=not is_plain, trust_env=not is_loopback(root)) as http:
            while True:
                reply = await asyncio.wait_for(http.get(f"{root}/v1/models"), _LISTING_SECONDS)
                is_loading = reply.status_code == 503 and "Loading model" in reply.text
                if not is_loading or time.monotonic() > deadline:
                    return reply
                say(f"Waiting for {root} to load its model")
                await asyncio.sleep(0.25)
    return None


def _is_a_model_server(reply: httpx.Response) -> bool:
    try:
        models = models_in(reply.json())
    except (NoAnswer, ValueError, TypeError, AttributeError):  # a web page, or JSON that is no object
        return False
    return not models or recognise(models) is not None  # with no model, nothing tells its kind


def chosen_model(models: list[Model], asked: str | None) -> Model:
    if asked is None:
        matches = _chat_models(models)
    else:
        asked = asked.strip()
        matches = _models_called(asked, models)
    if not matches:
        raise InputError(f"there is no model {asked}; there is {_listed(models)}")
    if len(matches) == 1:
        return matches[0]
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        flags = "--model and --server" if len({model.root for model in matches}) > 1 else "--model"
        raise InputError(f"choose a model with {flags}: {_listed(matches)}")
    return _asked_for(matches)


def _chat_models(models: list[Model]) -> list[Model]:
    """An embedding model can't chat. It is known only by its name, so it stays where there is no other."""
    others = [model for model in models if "embed" not in model.id.lower()]
    return others or models


def _models_called(asked: str, models: list[Model]) -> list[Model]:
    exact = [model for model in models if asked in (model.name, model.id)]
    if exact:
        return exact
    return [model for model in models if _is_called(model, asked)]


def _is_called(model: Model, asked: str) -> bool:
    if model.server == Ollama.name:
        return full_name(asked) == full_name(model.id)
    return asked.lower() in (model.name.lower(), model.id.lower())


def _listed(models: list[Model]) -> str:
    return ", ".join(f"{model.name} at {model.root}" for model in models)


def _asked_for(models: list[Model]) -> Model:
    console = Console(stderr=True)
    numbers = [str(number) for number in range(1, len(models) + 1)]
    for number, model in zip(numbers, models, strict=True):
        place = Text(f"{model.server}, {model.root}", "dim")
        console.print(Text.assemble(f"{number:>3}  {printable(model.name)}  ", place))
    chosen = IntPrompt.ask("Which model?", console=console, choices=numbers, show_choices=False, default=1)
    return models[chosen - 1]
