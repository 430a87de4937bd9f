"""The private temporary folder that the workers of one proxy share, with no setting.

Each worker holds a lock on a file of its own in it. A folder with no lock held belongs to a proxy that has ended.
"""

import logging
import multiprocessing
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path

from filelock import FileLock

logger = logging.getLogger("LiteLLM Proxy.guards")  # as in telemetry/, which builds on this module

CANNOT_SHARE = "guards: workers can't share their turns and conversations, so each knows only its own: %s"
_PREFIX = "litellm-guards-workers-"


def are_several() -> bool:
    return int(os.environ.get("NUM_WORKERS") or 1) > 1


@cache
def secret() -> bytes:
    """Workers inherit it from their parent, so they agree on it, and no other proxy has it."""
    return blake2b(multiprocessing.current_process().authkey).digest()


class Membership:
    """This worker's share in the folder. Raises `OSError` where the folder can't be had, or is not private."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(folder):
            raise PermissionError(f"{folder} is open to another user")
        self._lock = FileLock(folder / f"{os.getpid()}.lock", thread_local=False)
        self._lock.acquire()

    def leave(self) -> None:
        """The last worker to leave removes the folder."""
        self._lock.release()
        with suppress(OSError):
            os.remove(self._lock.lock_file)
        if not _has_worker(self.folder):
            shutil.rmtree(self.folder, ignore_errors=True)


@cache
def _membership() -> Membership | None:
    if not are_several():
        return None
    temporary = Path(tempfile.gettempdir())
    folder = temporary / f"{_PREFIX}{blake2b(secret(), digest_size=12).hexdigest()}"
    try:
        membership = Membership(folder)
    except OSError as error:
        logger.error(CANNOT_SHARE, error)
        return None
    remove_abandoned(temporary)
    return membership


def shared_folder() -> Path | None:
    """None for a proxy with one worker, which leaves nothing on disk."""
    membership = _membership()
    return membership.folder if membership else None


def leave() -> None:
    """Called as a worker ends."""
    membership = _membership()
    if membership:
        membership.leave()


def remove_abandoned(temporary: Path) -> None:
    """Remove the folders of proxies that were killed. One with no lock file yet is of a proxy that is starting."""
    for folder in temporary.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if _is_private(folder) and any(folder.glob("*.lock")) and not _has_worker(folder):
                shutil.rmtree(folder)


def _has_worker(folder: Path) -> bool:
    for path in folder.glob("*.lock"):
        try:
            with FileLock(path, blocking=False):
                pass
        except OSError:  # it is held, or we can't tell
            return True
    return False


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return False
    if sys.platform == "win32":  # where each user has a temporary folder of their own
        return True
    return status.st_uid == os.getuid() and not status.st_mode & 0o077
