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

from litellm_guards.cli import programs
from litellm_guards.cli.add_entries import add_entries
from litellm_guards.cli.address import checked_key, is_same_server, root_of
from litellm_guards.cli.config_file import CALLBACK, Config, read_config, reference_to, variable_in
from litellm_guards.cli.connection import Connection
from litellm_guards.cli.output import AsJson, InputError, exit_on_input_error, show, show_json, show_note, show_table
from litellm_guards.cli.running_proxy import MASTER_KEY_VARIABLE
from litellm_guards.cli.server_models import KEY_VARIABLE, Model, ServerKey, entry_for, models_at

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
    if not models:
        show(f"{output} already has each model of that server.", "green")
    else:
        show_table(["model", "server", "window"], ([model.name, model.server, model.window] for model in models))
        if is_added:
            show(f"Added to {output}. Restart the proxy to use it.", "green")
        else:
            start = shlex.join([programs.as_typed("litellm"), "--config", str(output), "--host", "127.0.0.1"])
            show(f"Wrote {output}. Start the proxy with: {start}", "green")
    for note in notes:
        show_note(note)


def _create(path: Path, models: list[Model], key: str, *, overwrite: bool) -> list[str]:
    config = {
        "model_list": [entry_for(model, key and KEY_VARIABLE) for model in models],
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
    needed = {MASTER_KEY_VARIABLE: "a new secret that starts with sk-", KEY_VARIABLE: key and "the server's key"}
    return [f"set {name} to {what} first" for name, what in needed.items() if what and not os.environ.get(name)]


def _add(path: Path, models: list[Model], key: str) -> tuple[list[Model], list[str]]:
    """A model that the config has on another server keeps its name there, which makes the two replicas."""
    config = read_config(path)
    present = [(entry.model_name, Connection.of(config, entry, os.environ)) for entry in config.model_list]
    taken = {name for name, _ in present}
    added = []
    notes = []
    for model in models:
        same = [(name, known) for name, known in present if known.model == model.id and known.is_local]
        if any(is_same_server(known.api_base, model.root) for _, known in same):
            continue
        if same:
            name = same[0][0]
            notes.append(f"{name} now has a replica on this server")
        else:
            name = next(name for name in _numbered(model.name, "~") if name not in taken)
        taken.add(name)
        added.append(replace(model, name=name))
    if added:
        variable = key and _variable_for(key, config)
        add_entries(path, [entry_for(model, variable) for model in added])
        if key and os.environ.get(variable) != key:
            notes.append(f"set {variable} to the server's key first")
    if CALLBACK not in str(config.litellm_settings.get("callbacks")):
        notes.append(f"nothing is guarded until {CALLBACK} is among the callbacks in litellm_settings")
    return added, notes


def _variable_for(key: str, config: Config) -> str:
    """One that holds this key, or that no other server's entry reads."""
    used = {variable_in(entry.litellm_params.get("api_key")) for entry in config.model_list}
    return next(name for name in _numbered(KEY_VARIABLE, "_") if name not in used or os.environ.get(name) == key)


def _numbered(name: str, separator: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield f"{name}{separator}{number}"
