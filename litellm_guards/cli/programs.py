"""Names a program of our own installation so that the user's shell finds it."""

import os
import shutil
import sysconfig
from pathlib import Path


def as_typed(name: str) -> str:
    """Its bare name where that finds it, and otherwise its whole path.

    `uv tool install` and pipx put only our own command on the PATH, and a `litellm` there may be one without the guard.
    """
    ours = shutil.which(name, path=sysconfig.get_path("scripts"))
    if ours is None:
        return name
    # uv sets UV for what it starts. It has then put our folder on the PATH, but only for this process.
    on_path = None if "UV" in os.environ else shutil.which(name)
    if on_path and Path(on_path).samefile(ours):
        return name
    return ours
