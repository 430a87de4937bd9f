"""Lets a request through that holds half of a surrogate pair, such as `\\ud83d`.

JavaScript agents leave one where they shorten a tool's result in the middle of an emoji. It stays in the history, and
LiteLLM refuses every later request before any hook runs. So the body is mended as it is read. Which model it is for is
known only after authentication, and the request is refused then unless that model is guarded.
"""

import json
import re
from contextvars import ContextVar
from functools import partial

import orjson
from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from litellm_guards.proxy.access import targets_behind
from litellm_guards.proxy.internals.client_error import ClientError
from litellm_guards.proxy.internals.required import UserAPIKeyAuth
from litellm_guards.proxy.registry import Registry

# Pass-through routes end in the same words, and their bodies go to hosted providers.
_ROUTES = re.compile(r"(/v1)?/(chat/completions|responses|messages|messages/count_tokens)/?")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")

_current: ContextVar["_Body | None"] = ContextVar("guards_body", default=None)


def mend_half_surrogates(app: FastAPI) -> None:
    app.router.middleware_stack = partial(_serve, app.router.middleware_stack)


async def refuse_unless_guarded(registry: Registry, model: str, key: UserAPIKeyAuth) -> None:
    """Raises `ClientError` for a mended request to a model that the guard must leave alone."""
    body = _current.get()
    if body is None or not body.was_mended:
        return
    for target in targets_behind(registry, model, key, wildcards=True):
        deployment = target.deployment
        if deployment.settings.mode == "enforce" and deployment.settings.mend_requests:
            await deployment.watcher.read_if_due()
            if deployment.watcher.guarded:
                return
    raise ClientError("Invalid JSON payload: a string holds half of a surrogate pair", "invalid_json")


async def _serve(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
    if scope.get("method") != "POST" or not _ROUTES.fullmatch(route):
        return await app(scope, receive, send)
    body = _Body(receive)
    token = _current.set(body)
    try:
        await app(scope, body.receive, send)
    finally:
        _current.reset(token)


class _Body:
    """Hands LiteLLM one request's body whole, and mended where it has to be."""

    def __init__(self, receive: Receive) -> None:
        self.was_mended = False
        self._receive = receive

    async def receive(self) -> Message:
        pieces = []
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            pieces.append(message.get("body", b""))
            if not message.get("more_body"):
                break

        content = b"".join(pieces)
        mended = without_half_surrogates(content)
        if mended is not content:
            self.was_mended = True
        return {**message, "body": mended}


def without_half_surrogates(content: bytes) -> bytes:
    """The JSON with U+FFFD in the place of each. The same object where it has none, or is no JSON."""
    if not _SURROGATE.search(content) or _is_strict_json(content):
        return content
    try:
        text = json.dumps(json.loads(content), ensure_ascii=False)
    except (ValueError, RecursionError):
        return content
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return content if mended == text else mended.encode()


def _is_strict_json(content: bytes) -> bool:
    try:
        orjson.loads(content)
    except ValueError:
        return False
    return True
