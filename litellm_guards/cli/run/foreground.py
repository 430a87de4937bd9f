"""Runs a program on our terminal as if the shell had started it. It needs POSIX signals."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Self

from litellm_guards.cli.output import InputError

_GRACE_SECONDS = 10


class Foreground:
    """The agent of a `run`. Once it has started, no signal ends us, so that `run` can clean up after it."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            self._process = subprocess.Popen(argv, env=environment)
        except OSError as error:
            raise InputError(f"can't start {argv[0]}: {error.strerror}") from None
        self.pid = self._process.pid
        self._handlers = {
            signal.SIGINT: self._interrupt,
            signal.SIGQUIT: self._interrupt,
            signal.SIGTERM: self._end,
            signal.SIGHUP: self._end,
        }
        signal.signal(signal.SIGALRM, lambda *_: self._process.kill())
        for number, handler in self._handlers.items():
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, handler)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        """Returns its exit code as a shell gives it."""
        status = self._process.wait()
        if status < 0:
            return 128 - status
        return status

    def _interrupt(self, number: int, _: object) -> None:
        # From the keyboard, the agent has had a signal of its own, and a second Ctrl-C would quit it.
        if not _has_the_keyboard():
            self._process.send_signal(number)

    def _end(self, number: int, _: object = None) -> None:
        signal.alarm(_GRACE_SECONDS)
        self._process.send_signal(number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_running:
            self._end(signal.SIGTERM)
            self._process.wait()
        for number in (signal.SIGALRM, *self._handlers):
            signal.signal(number, signal.SIG_IGN)  # one Ctrl-C too many must not cost the exit code


def _has_the_keyboard() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
