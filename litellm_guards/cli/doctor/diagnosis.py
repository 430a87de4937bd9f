"""Checks a whole config as the proxy would load it, and names what is wrong."""

import os
from collections.abc import Mapping

from litellm_guards.cli.config_file import CALLBACK, Config, export_variables, resolved
from litellm_guards.cli.connection import gather_limited
from litellm_guards.cli.doctor.checkup import Checkup, stops_the_proxy
from litellm_guards.cli.doctor.fallbacks import check_fallbacks
from litellm_guards.cli.doctor.findings import Diagnosis
from litellm_guards.cli.doctor.master_key import check_master_key
from litellm_guards.cli.doctor.misplaced import misplaced_in_config
from litellm_guards.cli.output import Problem
from litellm_guards.config import base_settings
from litellm_guards.settings import Settings


async def diagnose(config: Config) -> Diagnosis:
    variables = dict(os.environ)  # an `os.environ/NAME` is replaced before the config's own variables are set
    diagnosis = Diagnosis(problems=export_variables(config))
    settings = _check_shared_settings(config, variables, diagnosis)
    _check_callback(config, diagnosis)
    check_master_key(config, variables, diagnosis)

    checkups = [Checkup(config, entry, settings, variables) for entry in config.model_list]
    await gather_limited(checkup.run() for checkup in checkups)
    for checkup in checkups:
        diagnosis.models.append(checkup.finding)
        diagnosis.problems += checkup.problems
        diagnosis.warnings += checkup.warnings
        diagnosis.notes += checkup.notes

    local = [checkup.finding.model for checkup in checkups if checkup.is_local]
    hosted = [checkup.finding.model for checkup in checkups if not checkup.is_local]
    check_fallbacks(config, local, hosted, diagnosis)
    if not checkups:
        diagnosis.warnings.append("the config has no model_list; models in a database are not checked")
    elif not diagnosis.problems and not any(finding.guarded for finding in diagnosis.models):
        fix = "give a self-hosted one an api_base and model_info.guards"
        diagnosis.problems.append(Problem("no model is guarded", fix))
    return diagnosis


def _check_shared_settings(config: Config, variables: Mapping[str, str], diagnosis: Diagnosis) -> Settings:
    """Return the settings that hold for all models."""
    settings, bad_settings, unknown_variables = base_settings(resolved(config.callback_settings, variables))
    diagnosis.warnings += [f"{variable} is no setting, and is ignored" for variable in unknown_variables]
    diagnosis.problems += [stops_the_proxy(bad) for bad in bad_settings]
    diagnosis.problems += misplaced_in_config(config)
    return settings


def _check_callback(config: Config, diagnosis: Diagnosis) -> None:
    callbacks = config.litellm_settings.get("callbacks")
    if not isinstance(callbacks, list):
        callbacks = [callbacks]
    if CALLBACK not in callbacks:
        fix = f'add "{CALLBACK}" to litellm_settings.callbacks'
        diagnosis.problems.append(Problem("the callback is missing", fix))
