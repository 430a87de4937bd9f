"""import-linter checks the layers, by the contracts in pyproject.toml."""

import subprocess
import sys


def test_the_client_and_the_command_start_without_litellm():
    code = "import sys, litellm_guards.client, litellm_guards.cli; print('litellm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_command_starts_without_what_only_posix_has():
    """A library may ask `sys.platform` before it imports one of these, so only our own imports of them fail."""
    code = """
import builtins, os, pkgutil, signal

def guarded_import(name, globals=None, *rest, real=builtins.__import__, **named):
    is_ours = (globals or {}).get("__name__", "").startswith("litellm_guards")
    if is_ours and name in ("fcntl", "termios", "tty", "pty", "pwd", "grp", "resource"):
        raise ModuleNotFoundError(name)
    return real(name, globals, *rest, **named)

builtins.__import__ = guarded_import
del signal.SIGHUP, signal.SIGQUIT, signal.SIGALRM, signal.SIGKILL, os.getuid, os.killpg

import litellm_guards.cli as cli
for module in pkgutil.walk_packages(cli.__path__, "litellm_guards.cli."):
    __import__(module.name)
cli.app(["--help"])
"""
    assert "connect" in subprocess.check_output([sys.executable, "-c", code], text=True)
