"""Checks the proxy's master key. LiteLLM refuses to start without a safe one."""

import os
from collections.abc import Mapping

from litellm_guards.cli.config_file import Config, resolved, variable_in
from litellm_guards.cli.doctor.findings import Diagnosis
from litellm_guards.cli.output import Problem
from litellm_guards.cli.running_proxy import MASTER_KEY_VARIABLE
from litellm_guards.rules import Json

_PERMIT = "dangerously_permit_weak_or_unset_master_key"
_IN_LITELLMS_DOCS = "sk-1234"


def check_master_key(config: Config, variables: Mapping[str, str], diagnosis: Diagnosis) -> None:
    general = resolved(config.general_settings, variables)
    if "master_key" in general:
        key = general["master_key"]
        variable = variable_in(config.general_settings["master_key"])
    else:
        key = os.environ.get(MASTER_KEY_VARIABLE)
        variable = MASTER_KEY_VARIABLE

    if key is None and variable and config.has_secret_manager:
        return
    if key is not None and not isinstance(key, str):
        diagnosis.problems.append(Problem("the master key is not text, so the proxy will not start", "quote it"))
        return
    fault = _fault_in(key or "")
    if fault is None:
        return
    if _is_weak_key_permitted(general):
        diagnosis.warnings.append(f"{fault}, so anyone who can reach the proxy can use it")
        return
    fix = f"set {variable or 'general_settings.master_key'} to a new secret, such as sk-$(openssl rand -hex 32)"
    if not key:
        fix += ", or pass --env-file"
    diagnosis.problems.append(Problem(f"{fault}, so the proxy will not start", fix))


def _fault_in(key: str) -> str | None:
    if not key.strip():
        return "no master key is set"
    if key.strip() == _IN_LITELLMS_DOCS:
        return "the master key is the one from LiteLLM's docs"
    return None


def _is_weak_key_permitted(general_settings: Json) -> bool:
    in_environment = os.environ.get(f"LITELLM_{_PERMIT.upper()}", "")
    return general_settings.get(_PERMIT) is True or in_environment.strip().lower() == "true"
