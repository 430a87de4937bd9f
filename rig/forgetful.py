"""Loads the guard, and lets a test load it again as if LiteLLM lacked one name, which is quicker than a new proxy.

The name is hidden from the guard alone, as a rename would hide it: LiteLLM's own code goes on working.
"""

import ast
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import litellm
from litellm.proxy import proxy_server

app = proxy_server.app
_hidden = ExitStack()


@app.get("/forgetful/names")
def names() -> dict[str, list[str]]:
    """Those of each feature. The ones that are imported are under `required`."""
    found: dict[str, list[str]] = {"required": []}
    for node in ast.parse(Path(required.__file__).read_text()).body:
        if isinstance(node, ast.ImportFrom):
            found["required"] += [f"{node.module}:{alias.name}" for alias in node.names]
    for feature in features.ALL:
        found[feature.__name__] = [name.path for name in feature.names()]
    return found


@app.post("/forgetful/import")
async def import_without(path: str) -> str | None:
    """Return why the proxy would not start."""
    module, _, attribute = path.partition(":")
    with patch.dict(sys.modules), patch.dict(vars(import_module(module))):
        for name in (attribute, "__getattr__"):  # LiteLLM loads some names on demand
            vars(sys.modules[module]).pop(name, None)
        for loaded in (required, lookup, features):
            del sys.modules[loaded.__name__]
        try:
            compatibility.check()
        except compatibility.IncompatibleLiteLLM as error:
            return str(error)
    return None


@app.post("/forgetful/restart")
async def restart_without(path: str) -> str | None:
    """Return why the proxy would not start."""
    _hidden.close()
    for feature in features.ALL:
        for name in feature.names():
            if name.path == path:
                _hidden.enter_context(patch.object(name, "path", f"{path}_renamed"))
    lookup.Feature.is_on.cache_clear()

    _unload()
    try:
        compatibility.check()
        with patch.object(startup, "serve_metrics", Mock()):  # a metric can be registered only once
            litellm.callbacks.append(startup.start())
    except compatibility.IncompatibleLiteLLM as error:
        return str(error)
    return None


def _is_the_guards(route: object) -> bool:
    return getattr(getattr(route, "endpoint", None), "__module__", "").startswith("litellm_guards")


def _unload() -> None:
    app.router.routes[:] = [route for route in app.router.routes if not _is_the_guards(route)]
    app.router.middleware_stack = _middleware
    app.dependency_overrides.clear()
    proxy_server.proxy_shutdown_event = _shutdown
    _open_paths[:] = [path for path in _open_paths if not path.startswith("/guards/")]
    for name, callbacks in vars(litellm).items():
        if name == "callbacks" or name.endswith("_callback"):
            callbacks[:] = [callback for callback in callbacks if not isinstance(callback, type(guards))]


# What the guard changes as it loads, noted before the imports below load it.
_middleware: Any = app.router.middleware_stack
_shutdown = proxy_server.proxy_shutdown_event
_open_paths = import_module("litellm.proxy._types").LiteLLMRoutes.self_managed_routes.value

from litellm_guards.proxy import compatibility, guards, startup  # noqa: E402
from litellm_guards.proxy.internals import features, lookup, required  # noqa: E402
