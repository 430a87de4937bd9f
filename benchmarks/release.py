"""A proxy with the guard as it was at an earlier commit, to measure beside today's."""

import io
import subprocess
import tarfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rig import ROOT
from rig.proxy import Proxy


def start(stack: ExitStack, revision: str, settings: Mapping[str, Any]) -> Proxy:
    archive = subprocess.run(
        ["git", "archive", "--end-of-options", revision, "litellm_guards"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    proxy = stack.enter_context(Proxy())
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(proxy.folder / "release", filter="data")
    return proxy.start(settings, env={"PYTHONPATH": str(proxy.folder / "release")})
