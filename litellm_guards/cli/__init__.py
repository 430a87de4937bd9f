"""The `litellm-guards` command. It never imports litellm, which takes seconds."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from litellm_guards.cli.connect import ConnectCommand, connect
from litellm_guards.cli.doctor import doctor
from litellm_guards.cli.init import init
from litellm_guards.cli.report import report
from litellm_guards.cli.run import RunCommand, run
from litellm_guards.cli.top import top
from litellm_guards.cli.why import why
from litellm_guards.cli.window import window


def _full_name(word: str) -> str:
    """An agent may be named by its program."""
    if word.lower() == "claude":
        return "claude-code"
    return word


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with locals would show keys
    context_settings={"token_normalize_func": _full_name},
)
app.command(cls=RunCommand)(run)
app.command()(top)
app.command()(why)
app.command()(init)
app.command(cls=ConnectCommand)(connect)
app.command()(doctor)
app.command()(window)
app.command()(report)


def _show_version(asked: bool) -> None:
    if asked:
        print("litellm-guards", version("litellm-guards"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Set up, check and tune a LiteLLM proxy that has the guard."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal's encoding lacks is no error
        sys.stdout.reconfigure(errors="backslashreplace")
