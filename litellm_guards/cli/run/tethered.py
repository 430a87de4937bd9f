"""The process of a private proxy: `python tethered.py LISTENER_FD LIVE_FOLDER`. It can't outlive `run`.

Its input is a pipe from `run`: an empty line once the config is written, and later the agent's process id. The pipe
ends only if `run` is killed, and then this cleans up in its place. It imports nothing of ours, to be quick.
"""

import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress

import uvicorn
from uvicorn.importer import import_from_string


def _follow(has_config: threading.Event, live_folder: str) -> None:
    agent = None
    for line in sys.stdin:
        has_config.set()
        agent = line.strip()
    if agent:
        with suppress(OSError):
            os.kill(int(agent), signal.SIGTERM)
    shutil.rmtree(live_folder, ignore_errors=True)
    os._exit(1)


def _serve(listener: socket.socket, live_folder: str) -> None:
    has_config = threading.Event()
    threading.Thread(target=_follow, args=(has_config, live_folder), daemon=True).start()
    app = import_from_string("litellm.proxy.proxy_server:app")  # takes seconds, in which `run` starts the agent
    has_config.wait()
    uvicorn.Server(uvicorn.Config(app, access_log=False, timeout_graceful_shutdown=1)).run([listener])


if __name__ == "__main__":
    try:
        # Kept open until the exit, since `run` reads the log for the cause as soon as the socket closes.
        listener = socket.socket(fileno=int(sys.argv[1]))
        _serve(listener.dup(), sys.argv[2])
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # an orderly exit would wait for the thread's read
