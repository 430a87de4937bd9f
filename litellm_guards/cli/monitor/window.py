"""`litellm-guards window`."""

from typing import Annotated

import typer

from litellm_guards.cli.output import AsJson, exit_on_input_error, show, show_json, show_table
from litellm_guards.cli.running_proxy import MASTER_KEY_VARIABLE, RunningProxy, Url


def window(
    url: Url = None,
    key: Annotated[str, typer.Option(envvar=MASTER_KEY_VARIABLE, help="An admin's key.", show_default=False)] = "",
    as_json: AsJson = False,
) -> None:
    """Make a running proxy read its servers' context windows now. Exits 1 if one could not be read."""
    with exit_on_input_error(as_json):
        rows = RunningProxy.find(url, key).refresh_windows()
    if as_json:
        show_json({"windows": [row.model_dump(exclude_unset=True) for row in rows]})
    else:
        cells = ([row.model, row.server, row.window, row.source] for row in rows)
        show_table(["model", "server", "window", "source"], cells)
        for row in rows:
            if row.healed_from:
                show(f"llama window: {row.healed_from} -> {row.window} ({row.model})", "green")
            if row.error:
                show(f"could not read the context window of {row.model}: {row.error}", "red")
    raise typer.Exit(any(row.error for row in rows))
