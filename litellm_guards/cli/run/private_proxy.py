"""A LiteLLM proxy for one `run`: on loopback, with a key of its own, and with none of the user's LiteLLM settings."""

import os
import re
import secrets
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

import yaml

from litellm_guards.cli.config_file import CALLBACK
from litellm_guards.cli.connection import SERVER_KEY_VARIABLE
from litellm_guards.cli.output import InputError
from litellm_guards.cli.running_proxy import MASTER_KEY_VARIABLE
from litellm_guards.cli.runs import LIVE, TURN_LOG
from litellm_guards.rules import Json

_START_SECONDS = 300
_STOP_SECONDS = 3
_POLL_SECONDS = 0.05
# LiteLLM acts on hundreds of variables, such as DATABASE_URL and REDIS_HOST, which are meant for the user's project.
_INHERITED = re.compile(
    r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|PYTHON\w+|(DY)?LD_\w+|SSL_(VERIFY|CERT_\w+)|(HTTPS?|ALL|NO)_PROXY|GUARDS_\w+",
    re.IGNORECASE,
)
_FETCHED_OTHERWISE = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


class PrivateProxy:
    """`run` starts it early, as importing LiteLLM takes seconds, and later calls `serve` to give it its model.

    Its socket is open from the start, so the agent's first request simply waits until LiteLLM is ready.
    """

    def __init__(self, folder: Path, server_key: str) -> None:
        self.key = f"sk-{secrets.token_hex(32)}"
        self.log = folder / "proxy.log"
        self.turn_log = folder / TURN_LOG
        self._config = folder / "config.yaml"
        environment = _isolating_environment() | {
            "CONFIG_FILE_PATH": str(self._config),
            "GUARDS_TURN_LOG": str(self.turn_log),
            MASTER_KEY_VARIABLE: self.key,
            SERVER_KEY_VARIABLE: server_key,
        }
        with socket.create_server(("127.0.0.1", 0)) as listener, self.log.open("wb") as log:
            self._port: int = listener.getsockname()[1]
            self.url = f"http://127.0.0.1:{self._port}"
            script = Path(__file__).with_name("tethered.py")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", script, str(listener.fileno()), folder / LIVE],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=environment,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def serve(self, entry: Json) -> None:
        config = {
            "model_list": [entry],
            "litellm_settings": {"callbacks": [CALLBACK]},
            # The user's settings may pin another model, as for a subagent. This one answers to any name.
            "general_settings": {"completion_model": entry["model_name"]},
        }
        self._config.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        self._tell("")

    def wait_until_up(self, is_needed: Callable[[], bool]) -> None:
        """Returns once it answers or is no longer needed. Raises `InputError` if it fails to start."""
        deadline = time.monotonic() + _START_SECONDS
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", "/health/liveliness")
            while not select.select([connection.sock], [], [], _POLL_SECONDS)[0]:
                if not is_needed():
                    return
                if time.monotonic() > deadline:
                    raise TimeoutError
            if connection.getresponse().status == 200:
                return
        errors = re.findall(r"[\w.]*(?:Error|guards): .*", self.log.read_text(errors="replace"))
        why = f" ({errors[-1]})" if errors else ""
        raise InputError(f"the proxy did not start{why}; its log is {self.log}")

    def also_end_if_killed(self, pid: int) -> None:
        """If this command is killed, the proxy ends by itself. Have it end that process too."""
        self._tell(str(pid))

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.send_signal(signal.SIGTERM)  # it first logs the turns that are ending
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()


def _isolating_environment() -> dict[str, str]:
    """With it, LiteLLM takes no setting of the user's project, and downloads nothing."""
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    for name in _FETCHED_OTHERWISE:
        environment[f"LITELLM_LOCAL_{name}"] = "True"
    environment["LITELLM_MODE"] = "PRODUCTION"  # or it loads a .env
    return environment
