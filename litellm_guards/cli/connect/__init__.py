"""`litellm-guards connect`."""

import os
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from litellm_guards.cli.address import loopback_bypass, root_of
from litellm_guards.cli.agents import CLIENTS, ProxyModel
from litellm_guards.cli.agents.base import SetUp
from litellm_guards.cli.connect.script import shell_lines
from litellm_guards.cli.output import AsJson, InputError, exit_on_input_error, show_json, show_note
from litellm_guards.cli.running_proxy import (
    DEFAULT_URL,
    KEY_VARIABLES,
    USER_KEY_VARIABLE,
    NotUp,
    ProxyUrl,
    RunningProxy,
    WindowRow,
    variable_holding,
)
from litellm_guards.servers import BY_NAME, Backend
from litellm_guards.servers.ollama import Ollama
from litellm_guards.text import printable

if TYPE_CHECKING:
    AgentName = str
else:
    AgentName = StrEnum("AgentName", {name: name for name in CLIENTS})


class ConnectCommand(TyperCommand):
    """Prints `false` after a wrong option too, or `eval "$(...)" && claude` would start the agent with no set-up."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_script = "--json" not in args
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # its class is Click's or Typer's own, by Typer's version
            if is_script and getattr(error, "exit_code", 1) != 0:
                print("false")
            raise


def connect(
    agent: Annotated[AgentName, typer.Argument(case_sensitive=False, help="The agent to set up.")],
    url: ProxyUrl = DEFAULT_URL,
    model: Annotated[
        str | None, typer.Option(help="The model's name on the proxy.", show_default="its only one")
    ] = None,
    key: Annotated[str, typer.Option(envvar=KEY_VARIABLES, help="A key of the proxy.", show_default=False)] = "",
    window: Annotated[
        int | None, typer.Option(min=256, help="The context window, if not the one that the proxy knows.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, help="How many seconds to wait for a proxy that is starting.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Print a coding agent's set-up for one model, as a shell script. It never holds the key.

    Apply it with: eval "$(litellm-guards connect AGENT)"
    """
    with exit_on_input_error(as_json, script=True):
        root = root_of(url)
        proxy = RunningProxy(root, key)
        listed = _listed_once_up(proxy, wait)
        model = _chosen_model(model, listed)
        rows = _rows_of(model, listed)
        if window is None:
            rows = _rows_with_live_window(proxy, model, listed)
        window = _chosen_window(model, rows, window)

        target = ProxyModel(
            root=root,
            model=model,
            window=window,
            output_limit=CLIENTS[agent].output_limit(window, cap=_smallest(row.max_output_tokens for row in rows)),
            budget=_smallest(row.max_thinking_tokens for row in rows),
            key_variable=_variable_for(key.strip()),
        )
        set_up = CLIENTS[agent].set_up(target)
    set_up = replace(set_up, variables={**set_up.variables, **loopback_bypass(os.environ, root)})
    notes = _notes(agent, target, rows) + set_up.notes
    if as_json:
        sizes = {"window": target.window, "output_limit": target.output_limit}
        show_json({"model": model, **sizes, "key_variable": target.key_variable, **asdict(set_up), "notes": notes})
        return
    _print_script(agent, target, set_up)
    for note in notes:
        show_note(note)


def _print_script(agent: str, target: ProxyModel, set_up: SetUp) -> None:
    sizes = f"a window of {target.window} tokens, and an output limit of {target.output_limit}"
    print(f"# {agent} on {target.model}: {sizes}")
    if target.key_variable:
        print(f'export {target.key_variable}="${{{target.key_variable}:?set it to your key for the proxy}}"')
    print(*shell_lines(set_up), sep="\n")
    if set_up.command:
        print(f"# Start it with: {set_up.command}")


def _listed_once_up(proxy: RunningProxy, seconds: float) -> list[WindowRow]:
    deadline = time.monotonic() + seconds
    has_said_so = False
    while True:
        try:
            return proxy.windows()
        except NotUp:
            if time.monotonic() >= deadline:
                raise
        if not has_said_so:
            show_note(f"waiting up to {seconds:g} s for a proxy to start at {proxy.url}")
            has_said_so = True
        time.sleep(0.25)


def _rows_of(model: str, listed: list[WindowRow]) -> list[WindowRow]:
    """One for each of its deployments."""
    return [row for row in listed if row.model == model]


def _rows_with_live_window(proxy: RunningProxy, model: str, listed: list[WindowRow]) -> list[WindowRow]:
    rows = _rows_of(model, listed)
    if not rows:
        return [_row_of_wildcard(proxy, model, listed)]
    if _is_unloaded(rows):
        show_note(f"asking {model} for one token, as only a loaded model shows its context window")
        proxy.ask_one_token(model)
        return _rows_of(model, proxy.windows())
    return rows


def _row_of_wildcard(proxy: RunningProxy, model: str, listed: list[WindowRow]) -> WindowRow:
    """The proxy lists no model that a wildcard serves, but its replies tell the same."""
    proxy.ask_one_token(model)
    row = proxy.row_from_headers(model)
    if row is None:
        raise InputError(f"{model} is not a guarded model of the proxy, or it gave no answer: {_offered(listed)}")
    return row


def _offered(rows: list[WindowRow]) -> str:
    names = ", ".join(sorted({row.model for row in rows}))
    if not names:
        return "this key has none but what a wildcard serves"
    return f"this key has {names}"


def _chosen_model(asked: str | None, rows: list[WindowRow]) -> str:
    names = {row.model for row in rows}
    if asked is None and len(names) != 1:
        raise InputError(f"name a guarded model with --model: {_offered(rows)}")
    model = rows[0].model if asked is None else asked.strip()
    if not model or printable(model) != model:
        raise InputError(f"the model's name, '{model}', is not one that an agent's config can hold")
    if model not in names and f"{model}:latest" in names:  # as Ollama reads a name
        return f"{model}:latest"
    return model


def _is_unloaded(rows: list[WindowRow]) -> bool:
    can_tell = any(BY_NAME.get(row.server, Backend).tells_window() and not row.error for row in rows)
    return can_tell and not any(row.source == "live" for row in rows)


def _smallest(limits: Iterable[int | None]) -> int:
    """0 means no limit."""
    return min(filter(None, limits), default=0)


def _chosen_window(model: str, rows: list[WindowRow], given: int | None) -> int:
    """The smallest among the model's deployments, so that a summary fits on whichever one gets the request."""
    known = [row.window for row in rows if row.window]
    if given:
        return min(given, max(known, default=given))
    if known:
        return min(known)
    errors = [row.error for row in rows if row.error]
    why = "its server reports none, or could not load the model"
    if errors:
        why = f"its server was asked, but {errors[0]}"
    raise InputError(f"the proxy has no window for {model}: {why}. See `litellm-guards doctor`, or pass --window")


def _variable_for(key: str) -> str | None:
    """The variable from which the agent is to read the key: the one that holds it now, if any does."""
    if not key:
        return None
    return variable_holding(key) or USER_KEY_VARIABLE


def _notes(agent: str, target: ProxyModel, rows: list[WindowRow]) -> list[str]:
    notes = [f"the window may be stale: its server was asked, but {row.error}" for row in rows if row.error]
    widest = max((row.window or 0 for row in rows), default=0)
    if widest > target.window:
        notes.append(f"{target.model} has a deployment with a window of {widest}; to use that, pass --window {widest}")
    if not rows:
        notes.append(f"the proxy lists no guarded model {target.model}, so only a wildcard can serve it")
    least = CLIENTS[agent].least_window
    if target.window < least:
        notes.append(f"{agent} needs a window of about {least}; in {target.window} it will compact often, or fail")
        if any(row.server == Ollama.name for row in rows):
            notes.append(f"set num_ctx: {least} in the model's litellm_params, or OLLAMA_CONTEXT_LENGTH on its server")
    if target.key_variable and not os.environ.get(target.key_variable):
        notes.append(f"the set-up reads the key from {target.key_variable}, so set that first")
    return notes
