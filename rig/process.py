"""A child process that serves HTTP on loopback and never outlives its owner."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import httpx

T = TypeVar("T")


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def wait_for(condition: Callable[[], T], seconds: float = 20) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s")
        time.sleep(0.02)
    return value


class Service:
    health_path = "/health"

    def __init__(self, port: int | None = None) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="litellm-guards-")
        self.folder = Path(self._folder.name)
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @property
    def pid(self) -> int:
        assert self.process is not None
        return self.process.pid

    def launch(self, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        self.stop()
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                argv, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self, seconds: float = 240) -> Self:
        try:
            with httpx.Client(base_url=self.url, trust_env=False, verify=False) as http:
                wait_for(lambda: self._answers(http), seconds)
        except BaseException:
            self.stop()
            raise
        return self

    def _answers(self, http: httpx.Client) -> bool:
        if self.process is None or self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[-4000:]}")
        try:
            return http.get(self.health_path).is_success
        except httpx.TransportError:
            return False

    def stop(self) -> None:
        if self.process is not None:
            # The whole group: a proxy has workers, and a router has a server for each model.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()
