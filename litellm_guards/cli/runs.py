"""The folder that each `run` keeps, by which other commands find its proxy.

    config.yaml, proxy.log, turns.jsonl    stay, for the last few runs
    live/                                  each file that holds the API key; removed even if the run is killed
    live/proxy.json                        the proxy's address, once it is up
    lock                                   held for as long as the run lasts

The system releases the lock even after a crash, so the lock decides whether a run is live.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_state_path
from pydantic import BaseModel

from litellm_guards.cli.output import InputError

LIVE = "live"
TURN_LOG = "turns.jsonl"
_ADDRESS = f"{LIVE}/proxy.json"
_LOCK = "lock"
_KEPT_RUNS = 20
_STARTING_SECONDS = 3600  # a folder this new may belong to a run that has yet to take its lock


class Address(BaseModel):
    """How to reach the proxy of a run."""

    url: str
    key: str
    agent: str
    directory: str
    """Where the agent was started."""


def _root() -> Path:
    return user_state_path("litellm-guards", appauthor=False)


def _newest_first() -> list[Path]:
    return sorted(_root().glob("run-*"), reverse=True)


@contextmanager
def new_folder() -> Iterator[Path]:
    """Make and lock a run's folder, which only the user can read."""
    with ExitStack() as stack:
        try:
            _root().mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=time.strftime("run-%Y%m%d-%H%M%S-", time.gmtime()), dir=_root()))
            stack.enter_context(FileLock(folder / _LOCK))
            (folder / LIVE).mkdir(mode=0o700)
        except OSError as error:
            fix = "set XDG_STATE_HOME to another folder"
            raise InputError(f"can't write in {_root()}: {error.strerror}; {fix}") from None
        stack.callback(shutil.rmtree, folder / LIVE, ignore_errors=True)
        _clear_old_runs()
        yield folder


def _clear_old_runs() -> None:
    for old in _newest_first()[_KEPT_RUNS:]:
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _STARTING_SECONDS and not _is_running(old):
                shutil.rmtree(old)


@contextmanager
def announced(folder: Path, address: Address) -> Iterator[None]:
    """Lets the other commands find this run's proxy."""
    path = folder / _ADDRESS
    path.touch(mode=0o600)
    path.write_text(address.model_dump_json(), encoding="utf-8")
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def live_runs() -> list[Address]:
    """Those of the current directory first, and then the newest."""
    running = filter(_is_running, _newest_first())
    found = filter(None, map(_address_in, running))
    return sorted(found, key=lambda address: address.directory != current_directory())


def is_one_starting() -> bool:
    return any(_is_running(folder) and _address_in(folder) is None for folder in _newest_first())


def newest_turn_log() -> Path | None:
    for folder in _newest_first():
        if os.path.exists(folder / TURN_LOG):
            return folder / TURN_LOG
    return None


def current_directory() -> str:
    try:
        return os.getcwdb().decode(errors="replace")
    except OSError:
        return ""


def _address_in(folder: Path) -> Address | None:
    try:
        return Address.model_validate_json((folder / _ADDRESS).read_bytes())
    except (OSError, ValueError):
        return None


def _is_running(folder: Path) -> bool:
    if not os.path.isdir(folder / LIVE):
        return False
    try:
        with FileLock(folder / _LOCK, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False
