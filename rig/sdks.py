"""The JavaScript SDKs that agents are built on, unmodified, each taking one turn from a proxy."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rig import CACHE, programs
from rig.agents import search_path

PACKAGES = (
    "openai@7.82.1",
    "openai-6@npm:openai@6.49.0",
    "@anthropic-ai/sdk@1.25.0",
    "ai@7.1.5",
    "@ai-sdk/openai@4.0.133",
    "@ai-sdk/anthropic@4.0.119",
    "@langchain/openai@1.8.5",
    "@langchain/core@1.5.1",
    "zod@4.6.7",
)
_SCRIPT = Path(__file__).with_name("sdks.mjs")


def take_turns(url: str, api_key: str, turns: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Run these turns at once, in one process. `sdks.mjs` says what a turn and its result hold."""
    # Node looks for packages beside the script.
    script = shutil.copy(_SCRIPT, _installed())
    job = json.dumps({"url": url, "apiKey": api_key, "turns": turns})
    done = subprocess.run(
        ["node", script],
        input=job,
        env={"PATH": search_path()},
        stdout=subprocess.PIPE,
        text=True,
        timeout=240,
        check=True,
    )
    return list(json.loads(done.stdout))


def _installed() -> Path:
    def install(folder: Path) -> None:
        quiet = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
        command = ["npm", "install", "--prefix", str(folder), *quiet, *PACKAGES]
        subprocess.run(command, env=os.environ | {"PATH": search_path()}, check=True)

    versions = hashlib.sha256(str(PACKAGES).encode()).hexdigest()[:8]
    return programs.made_once(CACHE / "sdks" / versions, install)
