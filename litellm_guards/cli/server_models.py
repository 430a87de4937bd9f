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
from litellm_guards.cli.connection import Connection
from litellm_guards.cli.findings import Problem
from litellm_guards.cli.output import InputError
from litellm_guards.cli.probe import gather_limited, probed, refuses_key
from litellm_guards.cli.tuning import budget_within
from litellm_guards.core import Json
from litellm_guards.servers import Backend, recognise
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.ollama import Ollama, OllamaChat
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings

KEY_VARIABLE = "LLAMA_API_KEY"  # llama-server reads its own key from this too
ServerKey = Annotated[str, typer.Option(envvar=KEY_VARIABLE, help="The server's key.", show_default=False)]
_GIVE_A_KEY = f"set {KEY_VARIABLE} to its key, or pass --key"
_TIMEOUT_SECONDS = 10
_DEFAULTS = Settings(probe_timeout_seconds=_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Model:
    name: str
    id: str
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
    return (await probed(server, _DEFAULTS, opted_in=True)).window.live


async def models_at(root: str, key: str) -> list[Model]:
    async with reached(root, key) as server:
        ids = await _listed_ids(server, root)
        watchers = await gather_limited(
            probed(replace(server, model=model_id), _DEFAULTS, opted_in=True) for model_id in ids
        )
    if failure := next((watcher.failure for watcher in watchers if watcher.failure), None):
        raise _not_answering(root, failure)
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
            listed = [
                entry.get("id")
                for entry in models
                if not await kind.is_hosted(replace(server, model=str(entry.get("id"))), models)
            ]
    except (NoAnswer, TimeoutError) as failure:
        raise _not_answering(root, str(failure) or f"it did not answer in {_TIMEOUT_SECONDS} s") from None
    # LiteLLM would take a name with a star for a wildcard.
    if ids := list(
        dict.fromkeys(model_id for model_id in listed if isinstance(model_id, str) and model_id and "*" not in model_id)
    ):
        return ids
    raise InputError(f"the server at {root} lists no model of its own; give it one, and try again")


def _not_answering(root: str, failure: str) -> InputError:
    fix = "give the address of a running OpenAI-compatible server"
    if failure.endswith(("401", "403")):
        fix = _GIVE_A_KEY
    elif failure.endswith("503"):
        fix = "try again once it has loaded its model"
    return InputError(f"the server at {root} was asked for its models, but {failure}; {fix}")


def _names_for(ids: list[str]) -> list[str]:
    """Names that are easy to type. A server may know a model by the path of its file."""
    names, taken = [], Counter[str]()
    for model_id in ids:
        is_path = model_id.endswith(".gguf") or model_id.startswith(("/", ".", "os.environ/"))
        name = re.split(r"[/\\]", model_id.rstrip("/"))[-1].removesuffix(".gguf") if is_path else model_id
        name = re.sub(r"[^\w.:/@+-]+", "-", name).strip("-") or "model"
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name}~{taken[name]}")  # one name would make a group of them
    return names


def entry_for(model: Model, key_variable: str | None) -> Json:
    params: Json = {"model": f"hosted_vllm/{model.id}", "api_base": f"{model.root}/v1"}
    if model.server == Ollama.name:  # the prefix under which LiteLLM takes Ollama's own options, such as num_ctx
        params = {"model": f"{OllamaChat.prefix}/{model.id}", "api_base": model.root}
        params["drop_params"] = True  # or LiteLLM refuses a request for one field that Ollama lacks, such as `store`
    if key_variable:
        params["api_key"] = reference_to(key_variable)
    guards: Json = {}
    if model.window and _DEFAULTS.max_thinking_tokens + _DEFAULTS.min_output_tokens > model.window:
        guards["max_thinking_tokens"] = budget = budget_within(model.window)
        if budget + _DEFAULTS.min_output_tokens > model.window:
            guards["min_output_tokens"] = budget
    return {"model_name": model.name, "litellm_params": params} | ({"model_info": {"guards": guards}} if guards else {})
