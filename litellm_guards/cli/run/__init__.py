"""`litellm-guards run`."""

import asyncio
import os
import shlex
import shutil
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from litellm_guards.cli import runs
from litellm_guards.cli.address import checked_key, loopback_bypass, root_of
from litellm_guards.cli.agents import AGENTS, ProxyModel
from litellm_guards.cli.connection import SERVER_KEY_VARIABLE
from litellm_guards.cli.monitor.turn_file import logged_turns
from litellm_guards.cli.output import InputError, exit_on_input_error, program_as_typed, progress, show_aside, show_note
from litellm_guards.cli.run.find_model import chosen_model, find_models
from litellm_guards.cli.run.foreground import Foreground
from litellm_guards.cli.run.load_model import how_to_raise, loaded
from litellm_guards.cli.run.private_proxy import PrivateProxy
from litellm_guards.cli.run.summary import summary
from litellm_guards.cli.server_models import Model, ServerKey, entry_for
from litellm_guards.config import base_settings, entry_settings
from litellm_guards.rules import Json
from litellm_guards.servers.ollama import Ollama
from litellm_guards.settings import Settings

# The agent's commands inherit this, so it must be a name that the user's own project doesn't read.
_PROXY_KEY_VARIABLE = "LITELLM_GUARDS_KEY"
_USABLE_SHARE = 3 / 4  # of an agent's least window. Below that, it would compact from its first turn

if TYPE_CHECKING:
    AgentName = str
else:
    AgentName = StrEnum("AgentName", {name: name for name in AGENTS})


class RunCommand(TyperCommand):
    """Tells a user who gave `run` an option of the agent's where it belongs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # its class is Click's or Typer's own, by Typer's version
            option = getattr(error, "option_name", None)
            if option and hasattr(error, "possibilities"):
                ctx.fail(f"No such option: {option}. The agent's own options go after --, as in: run AGENT -- {option}")
            raise


def run(
    agent: Annotated[AgentName, typer.Argument(case_sensitive=False, help="The agent to run.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the agent.")] = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="The model server.", show_default="found on a usual port")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of its models.", show_default="its only one, or asked for")
    ] = None,
    window: Annotated[
        int | None, typer.Option(min=256, help="The context window: Ollama loads the model with it, others use less.")
    ] = None,
    key: ServerKey = "",
) -> None:
    """Run a coding agent on a local model, through a guarded proxy that ends with it. It needs no config."""
    arguments = arguments or []
    with exit_on_input_error(as_json=False):
        if os.name != "posix":
            raise InputError("`run` needs Linux or macOS; on Windows, use it in WSL")
        root = None if server is None else root_of(server)
        key = checked_key(key)
        program = _program_of(agent)
        settings = _settings()
        os.environ.update(loopback_bypass(os.environ))  # the proxy and the agent inherit it
        with progress("Looking for models") as say:
            models = asyncio.run(find_models(root, key, say))
        chosen = chosen_model(models, model)

        with runs.new_folder() as folder, PrivateProxy(folder, key) as proxy:
            fixed_window = None if chosen.server == Ollama.name else chosen.window
            with progress("Checking the model") as say:
                chosen = asyncio.run(loaded(chosen, key, AGENTS[agent].least_window, window, say))
            usable_window = _usable_window(agent, chosen, window, fixed_window)
            entry = _entry(chosen, key)
            proxy.serve(entry)

            target = _target(agent, proxy.url, entry, usable_window, settings)
            show_aside(f"{agent} on {chosen.name} at {chosen.root}, with a context window of {usable_window:,}")
            status = _run_agent(agent, [program, *arguments], target, proxy, folder)
            is_proxy_running = proxy.is_running

    with suppress(OSError, InputError):  # the terminal may have been closed
        turns = logged_turns(proxy.turn_log) if proxy.turn_log.exists() else ()
        show_aside(summary(turns))
        show_aside(f"resume with: {_resume_command(agent, chosen, window, arguments)}")
        if key and key != os.environ.get(SERVER_KEY_VARIABLE, "").strip():
            show_aside(f"export the server's key as {SERVER_KEY_VARIABLE} first, or add --key again")
        if is_proxy_running:
            show_aside(f"its log is {proxy.log}")
        else:
            show_aside(f"the proxy ended early; its log is {proxy.log}")
    raise typer.Exit(status)


def _program_of(agent: str) -> str:
    program = shutil.which(AGENTS[agent].program)
    if program is None:
        raise InputError(f"`{AGENTS[agent].program}` is not on the PATH; install {agent} first")
    return program


def _settings() -> Settings:
    """Those that the proxy will read from the environment."""
    settings, problems, _ = base_settings(None)
    if problems:
        raise InputError("; ".join(map(str, problems)))
    return settings


def _target(agent: str, proxy_url: str, entry: Json, window: int, base: Settings) -> ProxyModel:
    """The limits are worked out as the proxy will, so that the agent need not wait to ask it."""
    settings, _ = entry_settings(base, entry)
    return ProxyModel(
        root=proxy_url,
        model=entry["model_name"],
        window=window,
        output_limit=AGENTS[agent].output_limit(window, settings.max_output_tokens),
        budget=settings.max_thinking_tokens,
        key_variable=_PROXY_KEY_VARIABLE,
    )


def _run_agent(agent: str, argv: list[str], target: ProxyModel, proxy: PrivateProxy, folder: Path) -> int:
    """Returns its exit code. It starts while the proxy does, and is ended if the proxy fails to."""
    program, *arguments = argv
    environment = os.environ | {_PROXY_KEY_VARIABLE: proxy.key}
    launch = AGENTS[agent].launch(target, environment, folder / runs.LIVE, *arguments)
    for path, text in launch.files.items():
        path.write_text(text, encoding="utf-8")
    for note in launch.notes:
        show_note(note)

    with Foreground([program, *launch.arguments], {**environment, **launch.variables}) as process:
        proxy.also_end_if_killed(process.pid)
        proxy.wait_until_up(is_needed=lambda: process.is_running)
        address = runs.Address(url=proxy.url, key=proxy.key, agent=agent, directory=runs.current_directory())
        with runs.announced(folder, address):
            return process.wait()


def _resume_command(agent: str, model: Model, window: int | None, arguments: list[str]) -> str:
    """The one that an agent prints itself would send the session to its maker's API."""
    words = [program_as_typed("litellm-guards"), "run", agent, "--server", model.root, "--model", model.name]
    if window:
        words += ["--window", str(window)]
    return shlex.join([*words, "--", *AGENTS[agent].resume_arguments(arguments)])


def _usable_window(agent: str, model: Model, asked: int | None, fixed_window: int | None) -> int:
    """`fixed_window` is the server's own window, where --window can't raise it."""
    if model.window is None:
        raise InputError(f"the server at {model.root} doesn't tell its context window; give it with --window")
    least = AGENTS[agent].least_window
    if model.window >= least:
        return model.window

    problem = f"{agent} needs a context window of about {least:,} tokens, and {model.name} has {model.window:,}"
    is_by_choice = model.window == asked
    server_has_enough = fixed_window is None or fixed_window >= least
    fix = "pass a larger --window" if is_by_choice and server_has_enough else how_to_raise(model, least)
    if model.window < least * _USABLE_SHARE and not is_by_choice:
        raise InputError(f"{problem}; {fix}")
    show_note(f"{problem}, so it will compact often; {fix}")
    return model.window


def _entry(model: Model, key: str) -> Json:
    entry = entry_for(model, SERVER_KEY_VARIABLE if key else None)
    if model.server == Ollama.name:
        entry["litellm_params"]["num_ctx"] = model.window
    entry.setdefault("model_info", {})["max_input_tokens"] = model.window  # until the server tells another
    return entry
