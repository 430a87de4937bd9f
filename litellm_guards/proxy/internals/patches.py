"""The places where the guard changes LiteLLM, for lack of a hook."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from datetime import datetime
from functools import cache
from typing import Any
from unittest.mock import AsyncMock, Mock, patch

import litellm
from litellm.proxy import proxy_server

from litellm_guards.proxy.internals.features import DryRunCalls, RoutesForAllKeys, SelfTest, Shutdown, StreamFinalizer
from litellm_guards.proxy.internals.required import AsyncHTTPHandler, CustomLogger
from litellm_guards.rules import Json

_SHOWN_ID = "client_facing_response_id"


class Handler(AsyncHTTPHandler):
    """LiteLLM's HTTP handler, as `attach` makes one for a single turn."""

    async def post(self, *args: Any, **kwargs: Any) -> Any:
        """Post without being kept alive by the response.

        LiteLLM keeps the handler in a global until its streamed response is freed. A failed turn's traceback leads
        from the handler back to that response, so neither would ever be freed. Our streams don't need their handler.
        """
        return await AsyncHTTPHandler.post(weakref.proxy(self), *args, **kwargs)


def isolate_stream_finalizer() -> None:
    """A stream sets context variables as it is freed. Python 3.11 may collect garbage in the middle of setting another,
    and then reads freed memory (CPython issue 148891). In a context of its own, the finalizer can do no harm.
    """
    if StreamFinalizer.is_on():
        finalize = StreamFinalizer.finalize
        StreamFinalizer.stream_type.__del__ = lambda stream: Context().run(finalize, stream)


def silent_logging(model: str) -> dict[str, object]:
    """For a dry run: the argument that gives a call a logging object which tells no callback of it."""
    logging = _silent_logging_type()(model, [], False, "acompletion", datetime.now(), "dry-run", "dry-run")
    return {"litellm_logging_obj": logging}


@cache
def _silent_logging_type() -> type:
    class SilentLogging(DryRunCalls.logging):  # type: ignore[misc,valid-type]
        def pre_call(self, *_: Any, **__: Any) -> None: ...

        def failure_handler(self, *_: Any, **__: Any) -> None: ...

        async def async_failure_handler(self, *_: Any, **__: Any) -> None: ...

    return SilentLogging


def log_under_response_id(logging: Any, response_id: str) -> None:
    """Newer LiteLLM logs a response under the id that it believes the client saw.

    It writes its own id there at each event of a stream, and reads it from another task or thread. So ours is fixed.
    """
    if hasattr(logging, _SHOWN_ID):
        setattr(logging, _SHOWN_ID, response_id)
        logging.__class__ = _with_fixed_id(logging.__class__)


@cache
def _with_fixed_id(logging_type: type) -> type:
    class LoggingWithFixedId(logging_type):  # type: ignore[misc]
        def __setattr__(self, name: str, value: object) -> None:
            if name != _SHOWN_ID:
                super().__setattr__(name, value)

    return LoggingWithFixedId


def open_to_all_keys(path: str) -> None:
    """LiteLLM keeps a route that it doesn't know for admins."""
    if RoutesForAllKeys.is_on():
        RoutesForAllKeys.paths.append(path)


def at_shutdown(callback: Callable[[], None]) -> None:
    if not Shutdown.is_on():
        return
    event = Shutdown.event

    async def then_callback(*args: Any, **kwargs: Any) -> None:
        try:
            await event(*args, **kwargs)
        finally:
            callback()

    proxy_server.proxy_shutdown_event = then_callback


@contextmanager
def proxy_with_only(models: list[Json], callbacks: list[CustomLogger]) -> Iterator[None]:
    """For the self-test. Meanwhile the proxy has no other model, callback or cache, and logs no call that succeeds."""
    no_callbacks: Json = {name: [] for name in vars(litellm) if name.endswith("_callback")}
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(litellm, create=True, cache=None, callbacks=callbacks, **no_callbacks))
        stack.enter_context(patch.dict(SelfTest.price_list))  # a router adds its models there
        stack.enter_context(patch.object(proxy_server, "llm_router", SelfTest.router_type(models, num_retries=0)))
        # These run in the background, and might start only when the real callbacks are back.
        silent = {"success_handler": Mock(), "async_success_handler": AsyncMock()}
        stack.enter_context(patch.multiple(SelfTest.logging, create=True, **silent))
        yield
