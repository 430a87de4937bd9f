"""Asks the installed LiteLLM which of the guard's features it turns off, for `doctor`."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import platformdirs

from litellm_guards.cli.doctor.findings import Diagnosis
from litellm_guards.cli.output import Problem

_SECONDS = 180
_FIX = "install a newer litellm-guards, or a LiteLLM that this one is tested on"
_CANNOT_ATTACH = "IncompatibleLiteLLM: "
_NOT_HANDED_ON = ("GUARDS_", "NUM_WORKERS", "PROMETHEUS_")  # the proxy's own settings are checked elsewhere


def check_litellm() -> Diagnosis:
    """Loading LiteLLM takes seconds, so an installation that has passed once is not checked again."""
    passed = _mark_of_installation()
    if passed.exists():
        return Diagnosis()
    diagnosis = _run_check()
    if not diagnosis.problems and not diagnosis.warnings:
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return diagnosis


def _mark_of_installation() -> Path:
    installation = [sys.executable, os.environ.get("PYTHONPATH"), version("litellm"), version("litellm-guards")]
    name = sha256(repr(installation).encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("litellm-guards", appauthor=False) / f"litellm-passed-{name}"


def _run_check() -> Diagnosis:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_HANDED_ON)}
    # Or LiteLLM would download a price list, and load any .env above its own folder.
    env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    command = [sys.executable, "-P", "-m", "litellm_guards.proxy"]
    try:
        run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return Diagnosis(warnings=[f"LiteLLM could not be checked, as it did not load in {_SECONDS} s"])

    if run.returncode == 0:
        findings = json.loads(run.stdout.splitlines()[-1])
        return Diagnosis(problems=[Problem(finding, _FIX) for finding in findings])
    last_line = run.stderr.strip().rpartition("\n")[2]
    if _CANNOT_ATTACH in last_line:
        reason = last_line.partition(_CANNOT_ATTACH)[2]
        return Diagnosis(problems=[Problem(f"the proxy will not start: {reason}", _FIX)])
    return Diagnosis(warnings=[f"LiteLLM could not be checked, as it did not load: {last_line}"])
