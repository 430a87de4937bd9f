"""`litellm-guards init`."""

import asyncio
import os
import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
import yaml

from litellm_guards.cli.address import checked_key, is_same_server, root_of
from litellm_guards.cli.config_file import CALLBACK, Config, read_config, reference_to, variable_in
from litellm_guards.cli.connection import SERVER_KEY_VARIABLE, Connection
from litellm_guards.cli.init.add_entries import add_entries
from litellm_guards.cli.output import (
    AsJson,
    InputError,
    exit_on_input_error,
    program_as_typed,
    show,
    show_json,
    show_note,
    show_table,
)
from litellm_guards.cli.running_proxy import MASTER_KEY_VARIABLE
from litellm_guards.cli.server_models import Model, ServerKey, entry_for, models_at

_HEADING = "# Written by `litellm-guards init`. After a change, check it with `litellm-guards doctor`.\n"


def init(
    url: Annotated[str, typer.Argument(metavar="URL", help="A running model server, with or without /v1.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("config.yaml"),
    key: ServerKey = "",
    add: Annotated[bool, typer.Option("--add", help="Add the models to the file, and keep what it has.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a guarded LiteLLM config for a running server's models. It holds no secret."""
    with exit_on_input_error(as_json):
        if add and force:
            raise InputError("--add keeps the file and --force overwrites it; pass one of them")
        root = root_of(url)
        key = checked_key(key)
        models = asyncio.run(models_at(root, key))
        is_added = add and os.path.exists(output)
        if is_added:
            models, notes = _add(output, models, key)
        else:
            notes = _create(output, models, key, overwrite=force)
    if as_json:
        show_json({"output": str(output), "models": [asdict(model) for model in models], "notes": notes})
        return
    _show(output, models, is_added=is_added)
    for note in notes:
        show_note(note)


def _show(path: Path, models: list[Model], *, is_added: bool) -> None:
    if not models:
        show(f"{path} already has each model of that server.", "green")
        return
    show_table(["model", "server", "window"], ([model.name, model.server, model.window] for model in models))
    if is_added:
        show(f"Added to {path}. Restart the proxy to use it.", "green")
    else:
        start = shlex.join([program_as_typed("litellm"), "--config", str(path), "--host", "127.0.0.1"])
        show(f"Wrote {path}. Start the proxy with: {start}", "green")


def _create(path: Path, models: list[Model], key: str, *, overwrite: bool) -> list[str]:
    """Returns notes for the user."""
    key_variable = SERVER_KEY_VARIABLE if key else None
    config = {
        "model_list": [entry_for(model, key_variable) for model in models],
        "litellm_settings": {"callbacks": [CALLBACK]},
        "general_settings": {"master_key": reference_to(MASTER_KEY_VARIABLE)},
    }
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(_HEADING + yaml.safe_dump(config, sort_keys=False))
    except FileExistsError:
        fix = "pass --add to add this server to it, or --force to overwrite it, or name another file with --output"
        raise InputError(f"{path} exists; {fix}") from None
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None

    notes = []
    if not os.environ.get(MASTER_KEY_VARIABLE):
        notes.append(f"set {MASTER_KEY_VARIABLE} to a new secret that starts with sk- first")
    if key and not os.environ.get(SERVER_KEY_VARIABLE):
        notes.append(f"set {SERVER_KEY_VARIABLE} to the server's key first")
    return notes


def _add(path: Path, models: list[Model], key: str) -> tuple[list[Model], list[str]]:
    """Returns the models that were added, and notes for the user."""
    config = read_config(path)
    added, notes = _new_models(config, models)
    if added:
        key_variable = _variable_for(key, config) if key else None
        add_entries(path, [entry_for(model, key_variable) for model in added])
        if key_variable and os.environ.get(key_variable) != key:
            notes.append(f"set {key_variable} to the server's key first")
    if CALLBACK not in str(config.litellm_settings.get("callbacks")):
        notes.append(f"nothing is guarded until {CALLBACK} is among the callbacks in litellm_settings")
    return added, notes


def _new_models(config: Config, models: list[Model]) -> tuple[list[Model], list[str]]:
    """A model that the config has on another server keeps its name there, which makes the two replicas."""
    present = [(entry.model_name, Connection.of(config, entry, os.environ)) for entry in config.model_list]
    taken = {entry.model_name for entry in config.model_list}
    new = []
    notes = []
    for model in models:
        same_model = [(name, known) for name, known in present if known.model == model.id and known.is_local]
        if any(is_same_server(known.api_base, model.root) for _, known in same_model):
            continue
        if same_model:
            name, _ = same_model[0]
            notes.append(f"{name} now has a replica on this server")
        else:
            name = next(name for name in _numbered(model.name, "~") if name not in taken)
        taken.add(name)
        new.append(replace(model, name=name))
    return new, notes


def _variable_for(key: str, config: Config) -> str:
    """One that holds this key, or that no other server's entry reads."""
    used = {variable_in(entry.litellm_params.get("api_key")) for entry in config.model_list}
    return next(name for name in _numbered(SERVER_KEY_VARIABLE, "_") if name not in used or os.environ.get(name) == key)


def _numbered(name: str, separator: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield f"{name}{separator}{number}"
