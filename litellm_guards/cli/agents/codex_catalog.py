"""The model catalog without which Codex has no `apply_patch` tool, though its prompt tells of one."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from litellm_guards.cli.agents.base import as_json, read_settings

_SECONDS = 20
_POLL_SECONDS = 0.02
# Codex sends its request to our listener, and fetches nothing.
_CONFIG = """
model_provider = "listener"
model_providers.listener.name = "listener"
model_providers.listener.base_url = "http://127.0.0.1:{port}"
check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false
features.shell_snapshot = false
"""


def users_catalog(codex_home: Path, model: str) -> str | None:
    """The path of the user's own catalog, if it describes this model already."""
    config = read_settings(codex_home / "config.toml")
    with suppress(LookupError, TypeError):
        path = codex_home / os.path.expanduser(config["model_catalog_json"])
        if any(entry["slug"] == model for entry in read_settings(path)["models"]):
            return str(path)
    return None


def new_catalog(model: str, environment: Mapping[str, str]) -> str | None:
    """One that changes nothing but the tool. None if Codex can't be asked for its prompt, which an entry must have."""
    prompt = _own_prompt(model, environment)
    if prompt is None:
        return None
    entry = {
        "slug": model,
        "display_name": model,
        "base_instructions": prompt,
        "apply_patch_tool_type": "freeform",
        # The rest is required. It is what Codex assumes of a model that it doesn't know.
        "shell_type": "unified_exec",
        "truncation_policy": {"mode": "bytes", "limit": 10000},
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 0,
    }
    return as_json({"models": [entry]})


def _own_prompt(model: str, environment: Mapping[str, str]) -> str | None:
    """No command of Codex's prints it, so it is taken from a request."""
    with suppress(OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        request = json.loads(_first_request(model, environment))
        if request.get("instructions"):
            return str(request["instructions"])
        return str(request["input"][0]["content"][0]["text"])
    return None


def _first_request(model: str, environment: Mapping[str, str]) -> bytes:
    """Runs Codex in an empty home, against a listener that keeps its request and refuses it."""
    bodies = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response_only(400)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with (
        HTTPServer(("127.0.0.1", 0), Listener) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
    ):
        Path(home, "config.toml").write_text(_CONFIG.format(port=server.server_port))
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            subprocess.run(
                ["codex", "exec", f"--model={model}", "--skip-git-repo-check", "Hi"],
                cwd=home,
                env={**environment, "CODEX_HOME": home, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
            )
        finally:
            server.shutdown()
    return bodies[0]
