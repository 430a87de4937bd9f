"""`litellm-guards top`."""

import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from rich.console import Console
from rich.live import Live

from litellm_guards.cli.monitor.top_screen import Screen
from litellm_guards.cli.output import AsJson, InputError, exit_on_input_error, show_json
from litellm_guards.cli.running_proxy import Key, NotUp, RunningProxy, Url, WindowRow, located

_REST_SECONDS = 0.9  # the proxy sends its turns each second
_MODELS_SECONDS = 5  # asking for them has the proxy ask each server
_ENDED_WHEN_PRINTED = 20
_WIDTH_WHEN_PRINTED = 120


def top(url: Url = None, key: Key = "", as_json: AsJson = False) -> None:
    """Watch a running proxy's turns and its models. With --json or no terminal, print them once."""
    console = Console()
    with exit_on_input_error(as_json):
        proxy = RunningProxy.find(url, key)
        if as_json:
            screen = _screen(proxy, None)
            models = [model.model_dump(exclude_unset=True) for model in screen.models]
            show_json({"models": models, "turns": [turn.as_json() for turn in screen.turns]})
        elif sys.stdout.isatty() and not console.is_dumb_terminal:
            with suppress(KeyboardInterrupt):
                _watch(console, _screens(console, proxy, url, key))
        else:
            for line in _screen(proxy, _ENDED_WHEN_PRINTED).lines(_WIDTH_WHEN_PRINTED):
                console.print(line, soft_wrap=True)


def _screen(proxy: RunningProxy, most_ended: int | None) -> Screen:
    return Screen(proxy.url, proxy.turns(most_ended), _models(proxy))


def _models(proxy: RunningProxy) -> list[WindowRow]:
    """Each deployment once, under the first of its names."""
    by_deployment: dict[str, WindowRow] = {}
    for row in proxy.windows():
        by_deployment.setdefault(row.deployment, row)
    return list(by_deployment.values())


def _watch(console: Console, screens: Iterator[Screen]) -> None:
    screen = next(screens)  # an error here, such as a wrong key, ends the command
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put back
    with _keyboard() as keyboard, Live(screen, console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        while not _quits_within(_REST_SECONDS, keyboard):
            live.update(next(screens), refresh=True)


def _screens(console: Console, proxy: RunningProxy, url: str | None, key: str) -> Iterator[Screen]:
    """One each second, with no end. While the proxy is away, it is the last screen with the reason."""
    try:
        screen = _screen(proxy, console.height)
    except NotUp as error:
        screen = Screen(proxy.url, [], [], str(error))
    yield screen
    while True:
        try:
            if screen.problem:  # a `run` that is started again has another address and another key
                proxy = RunningProxy(*located(url, key))
            models = _models(proxy)
            for turns in proxy.follow(console.height, _MODELS_SECONDS):
                screen = Screen(proxy.url, turns, models)
                yield screen
        except InputError as error:
            screen = replace(screen, problem=str(error))
            yield screen


@contextmanager
def _keyboard() -> Iterator[int | None]:
    """The terminal's input, set to pass each key on at once and unseen. Where there is none, Ctrl-C still quits."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield None
        return
    import termios  # here, as Windows has neither
    import tty

    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        yield sys.stdin.fileno()
    finally:
        with suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _quits_within(seconds: float, keyboard: int | None) -> bool:
    if keyboard is None:
        time.sleep(seconds)
        return False
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        readable, _, _ = select.select([keyboard], [], [], max(until - time.monotonic(), 0))
        if readable:
            typed = os.read(keyboard, 1024)
            if not typed or b"q" in typed.lower():
                return True
    return False
