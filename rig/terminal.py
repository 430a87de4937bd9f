"""A command in a real terminal, for a test to read and type in."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

ON_A_TERMINAL = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"]
"""Makes its standard input its controlling terminal, as a login does, and then runs its arguments."""
_ESCAPES_AND_BLANKS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\s")


class Terminal:
    """Starts the command at once, and kills it at the end of its `with`."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        self._keyboard, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (50, 160))
        env = {**env, "TERM": "xterm-256color"}
        self.process = subprocess.Popen([*ON_A_TERMINAL, *argv], stdin=terminal, cwd=cwd, env=env)
        os.close(terminal)
        self._shown = b""

    def has_shown(self, text: str) -> bool:
        """Blanks don't count, as a program may move the cursor in their place."""
        return _plain(text) in _plain(self._shown.decode(errors="replace"))

    def wait_for(self, text: str, pressing: str = "", seconds: float = 120) -> None:
        """`pressing` is typed each second, as a dialog ignores a key that comes too soon."""
        deadline = time.monotonic() + seconds
        next_press = time.monotonic() + 1
        with suppress(OSError):  # the command has ended
            while not self.has_shown(text) and time.monotonic() < deadline:
                if time.monotonic() > next_press:
                    self.type(pressing)
                    self._have_it_redrawn()
                    next_press = time.monotonic() + 1
                if select.select([self._keyboard], [], [], 0.1)[0]:
                    self._shown += os.read(self._keyboard, 65536)
        assert self.has_shown(text), _plain(self._shown.decode(errors="replace"))[-3000:]

    def _have_it_redrawn(self) -> None:
        """A program leaves out each letter that is on the screen already, but writes all again for a new width."""
        rows, columns = termios.tcgetwinsize(self._keyboard)
        termios.tcsetwinsize(self._keyboard, (rows, 161 if columns == 160 else 160))

    def type(self, keys: str) -> None:
        os.write(self._keyboard, keys.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._keyboard)


def _plain(text: str) -> str:
    return _ESCAPES_AND_BLANKS.sub("", text)
