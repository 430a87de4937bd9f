"""The `litellm-guards` command. It never imports litellm, which takes seconds."""

import typer

from litellm_guards.cli.doctor import doctor
from litellm_guards.cli.report import report
from litellm_guards.cli.window import window

app = typer.Typer(
    help="Check, heal and tune a LiteLLM proxy that has the guard.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with locals would show keys
)
for command in (doctor, window, report):
    app.command()(command)
