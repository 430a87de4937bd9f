"""The `litellm-guards` command. It never imports litellm, which takes seconds."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from litellm_guards.cli import connect, doctor, init, run
from litellm_guards.cli.monitor import report, top, why, window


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
app.command(cls=run.RunCommand)(run.run)
app.command()(top.top)
app.command()(why.why)
app.command()(init.init)
app.command(cls=connect.ConnectCommand)(connect.connect)
app.command()(doctor.doctor)
app.command()(window.window)
app.command()(report.report)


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
