"""A running server's models, and the entry of `model_list` for each. Asking loads none of them."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from litellm_guards.cli.config_file import reference_to
from litellm_guards.cli.connection import SERVER_KEY_VARIABLE, Connection, gather_limited, probed, refuses_key
from litellm_guards.cli.limits import budget_within
from litellm_guards.cli.output import InputError, Problem
from litellm_guards.rules import Json
from litellm_guards.servers import Backend, recognise
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.ollama import Ollama, OllamaChat
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings

ServerKey = Annotated[str, typer.Option(envvar=SERVER_KEY_VARIABLE, help="The server's key.", show_default=False)]
_GIVE_A_KEY = f"set {SERVER_KEY_VARIABLE} to its key, or pass --key"
_TIMEOUT_SECONDS = 10
_DEFAULTS = Settings(probe_timeout_seconds=_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Model:
    """One model of a running server. `init` and `run` each make a deployment of it."""

    name: str
    """What clients are to call it."""
    id: str
    """What its server calls it."""
    server: str
    """Its kind."""
    window: int | None
    root: str


@asynccontextmanager
async def reached(root: str, key: str, model_id: str = "") -> AsyncIterator[Server]:
    connection = Connection({}, {"model": f"hosted_vllm/{model_id}", "api_base": f"{root}/v1", "api_key": key})
    try:
        async with connection.pool() as pool:
            yield connection.server(pool)
    except Problem as error:
        raise InputError(f"{error.problem}; {error.fix}") from None


async def live_window(server: Server) -> int | None:
    watcher = await probed(server, _DEFAULTS, opted_in=True)
    return watcher.window.live


async def models_at(root: str, key: str) -> list[Model]:
    async with reached(root, key) as server:
        ids = await _listed_ids(server, root)
        watchers = await gather_limited(
            probed(replace(server, model=model_id), _DEFAULTS, opted_in=True) for model_id in ids
        )
    for watcher in watchers:
        if watcher.failure:
            raise _not_answering(root, watcher.failure)
    return [
        Model(name, model_id, watcher.backend.name, watcher.window.live, root)
        for name, model_id, watcher in zip(_names_for(ids), ids, watchers, strict=True)
    ]


async def _listed_ids(server: Server, root: str) -> list[str]:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            models = await server.models()
            kind = recognise(models) or Backend
            if kind is LlamaCpp and await refuses_key(server):
                problem = "refuses the key" if "authorization" in server.headers else "asks for a key"
                raise InputError(f"the server at {root} {problem}; {_GIVE_A_KEY}")
            ids = []
            for model_id in _usable_ids(models):
                if not await kind.is_hosted(replace(server, model=model_id), models):
                    ids.append(model_id)
    except (NoAnswer, TimeoutError) as failure:
        raise _not_answering(root, str(failure) or f"it did not answer in {_TIMEOUT_SECONDS} s") from None
    if not ids:
        raise InputError(f"the server at {root} has no local model; load or pull one, and try again")
    return ids


def _usable_ids(models: list[Json]) -> list[str]:
    """Each once. LiteLLM would take one with a star for a wildcard."""
    ids = []
    for entry in models:
        model_id = entry.get("id")
        if isinstance(model_id, str) and model_id and "*" not in model_id:
            ids.append(model_id)
    return list(dict.fromkeys(ids))


def _not_answering(root: str, failure: str) -> InputError:
    fix = "give the address of a running OpenAI-compatible server"
    if failure.endswith(("401", "403")):
        fix = _GIVE_A_KEY
    elif failure.endswith("503"):
        fix = "try again once it has loaded its model"
    return InputError(f"the server at {root} was asked for its models, but {failure}; {fix}")


def _names_for(ids: list[str]) -> list[str]:
    """Each is different, since LiteLLM would take two models of one name for replicas."""
    names = []
    taken = Counter[str]()
    for name in map(_easy_name, ids):
        taken[name] += 1
        if taken[name] == 1:
            names.append(name)
        else:
            names.append(f"{name}~{taken[name]}")
    return names


def _easy_name(model_id: str) -> str:
    """One that is easy to type. A server may know a model by the path of its file."""
    name = model_id
    if name.endswith(".gguf") or name.startswith(("/", ".", "os.environ/")):
        file_name = re.split(r"[/\\]", name.rstrip("/"))[-1]
        name = file_name.removesuffix(".gguf")
    return re.sub(r"[^\w.:/@+-]+", "-", name).strip("-") or "model"


def entry_for(model: Model, key_variable: str | None) -> Json:
    params: Json
    if model.server == Ollama.name:
        params = {
            "model": f"{OllamaChat.prefix}/{model.id}",  # under this prefix LiteLLM takes options such as num_ctx
            "api_base": model.root,
            "drop_params": True,  # or LiteLLM refuses a request for one field that Ollama lacks, such as `store`
        }
    else:
        params = {"model": f"hosted_vllm/{model.id}", "api_base": f"{model.root}/v1"}
    if key_variable:
        params["api_key"] = reference_to(key_variable)

    entry: Json = {"model_name": model.name, "litellm_params": params}
    if model.window and _DEFAULTS.max_thinking_tokens + _DEFAULTS.min_output_tokens > model.window:
        entry["model_info"] = {"guards": _settings_within(model.window)}
    return entry


def _settings_within(window: int) -> Json:
    """For a context window that is too small for the default thinking budget and an answer."""
    budget = budget_within(window)
    settings = {"max_thinking_tokens": budget}
    if budget + _DEFAULTS.min_output_tokens > window:
        settings["min_output_tokens"] = budget
    return settings
