"""`litellm-guards doctor`."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from dotenv import load_dotenv

from litellm_guards.cli.config_file import read_config
from litellm_guards.cli.doctor.diagnosis import diagnose
from litellm_guards.cli.doctor.findings import Diagnosis, Finding
from litellm_guards.cli.doctor.litellm_check import check_litellm
from litellm_guards.cli.output import AsJson, InputError, exit_on_input_error, show, show_json, show_table


def doctor(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The proxy's config file.")],
    env_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The proxy's variables.", show_default=".env")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a LiteLLM config against its running servers. Exits 1 on a problem."""
    with exit_on_input_error(as_json):
        of_litellm = check_litellm()  # first, so that no variable from a file reaches the process that this starts
        _load_variables(env_file or Path(".env"))
        diagnosis = asyncio.run(diagnose(read_config(config)))
    diagnosis.problems += of_litellm.problems
    diagnosis.warnings += of_litellm.warnings
    if as_json:
        show_json(asdict(diagnosis))
    else:
        _show(diagnosis)
    raise typer.Exit(bool(diagnosis.problems))


def _load_variables(path: Path) -> None:
    try:
        load_dotenv(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError:
        raise InputError(f"{path} has a variable that can't be set, with a NUL or an = in its name") from None
    except OSError as error:
        raise InputError(f"can't load {path}: {error.strerror}") from None


def _cells(found: Finding) -> list[object]:
    abilities = ", ".join(found.guarded) or "no"
    return [found.model, found.server, found.configured_window, found.live_window, abilities]


def _show(diagnosis: Diagnosis) -> None:
    show_table(["model", "server", "configured", "live", "guarded"], map(_cells, diagnosis.models))
    for found in diagnosis.models:
        if found.left_out:
            show(f"{found.model} is left out: {found.left_out}", "dim")
    for note in diagnosis.notes:
        show(f"note: {note}")
    for warning in diagnosis.warnings:
        show(f"warning: {warning}", "yellow")
    for problem in diagnosis.problems:
        show(f"problem: {problem.problem}", "red")
        show(f"    fix: {problem.fix}")
    if not diagnosis.problems and not diagnosis.warnings:
        show("No problems.", "green")
