"""The errors that a turn can end in, and what its record keeps of them."""

import asyncio
import json
import re
from typing import Self

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.request.limit import Overflow
from litellm_guards.servers.upstream import for_another_body
from litellm_guards.telemetry.record import ErrorKind, Failure, ServerError

_JSON = {"content-type": "application/json"}
_REFUSING_STATUSES = (400, 422, 500)  # llama.cpp gives a template's refusal a 500

# A word is taken for a field's name only if it is quoted or has an underscore, unlike "stop" in a sentence.
_FIELD_NAME = re.compile(r"""(?<=[`'"])\w{1,64}(?=[`'"])|\b(?=\w{0,63}_)\w{1,64}\b""")
_NEVER_BLAMED = {"model", "messages", "user"}  # "user" is far more often the role
_MOST_FIELDS = 3  # a message that names more is quoting the whole request
_LONGEST_MESSAGE = 2000


class BrokenStream(httpx.RemoteProtocolError):
    """LiteLLM takes this as it takes a connection that broke, so retries and fallbacks apply."""


class ErrorReply(Exception):
    """An error that reaches LiteLLM as a response or, once the stream has begun, as its last event."""

    def __init__(self, status: int, content: bytes, headers: httpx.Headers) -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status = status
        self.text = content.decode(errors="replace")
        self.body = _object_in(content)
        self._content = content
        self._headers = for_another_body(headers)

    @classmethod
    def in_stream(cls, event: Json, headers: httpx.Headers) -> Self:
        """The server's own error, under a 200."""
        error = event.get("error", event)
        status = error.get("code") if isinstance(error, dict) else None
        if not (isinstance(status, int) and 400 <= status < 600):
            status = 500
        headers = httpx.Headers(headers)
        headers.update(_JSON)
        return cls(status, json.dumps(event).encode(), headers)

    @property
    def message(self) -> str:
        if not self.body:
            return self.text
        error = self.body.get("error", self.body)
        if isinstance(error, dict):
            return str(error.get("message"))
        return str(error)

    @property
    def may_be_about_request(self) -> bool:
        """Whether the server may take the request in another form."""
        return self.status in _REFUSING_STATUSES

    @property
    def is_loading(self) -> bool:
        """Whether the server says that it will soon be ready."""
        return self.status == 503 and "loading" in self.message[:200].lower()

    def as_response(self) -> httpx.Response:
        return httpx.Response(self.status, headers=self._headers, content=self._content)

    def as_event(self) -> Json:
        if "error" in self.body:
            return self.body
        if self.body:
            return {"error": self.body}
        return {"error": {"message": self.text, "code": self.status}}


class OwnError(ErrorReply):
    """An error of ours is a reply, as LiteLLM would put its own words in place of an exception's."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        # Retries are the router's to make. OpenAI's SDK would add its own.
        headers = httpx.Headers(_JSON | {"x-should-retry": "false"})
        super().__init__(status, _error_content(message, kind, status), headers)


class TimedOut(OwnError):
    def __init__(self, message: str) -> None:
        super().__init__(408, "timeout", message)


class Unavailable(OwnError):
    def __init__(self, model: str, why: str) -> None:
        super().__init__(503, "server_unavailable", f"the server of the model {model!r} {why}")


class ClientLeft(OwnError):
    def __init__(self) -> None:
        super().__init__(499, "client_closed_request", "the client has left")


class InvalidRequest(ErrorReply):
    """A request that the guard refuses, with a `code` that clients can go by."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(400, _error_content(message, "invalid_request_error", code), httpx.Headers(_JSON))


class OverflowReply(InvalidRequest):
    def __init__(self, overflow: Overflow) -> None:
        super().__init__(overflow.message, "context_length_exceeded")


def is_unreachable(error: BaseException) -> bool:
    """For an error before any response. A port that is forwarded to a dead server accepts, and then hangs up."""
    return isinstance(error, httpx.NetworkError | httpx.ConnectTimeout | httpx.RemoteProtocolError)


def failure_of(error: BaseException) -> Failure:
    """What the record has in place of a finish reason."""
    if isinstance(error, asyncio.CancelledError | ClientLeft):
        return Failure.DISCONNECTED
    if isinstance(error, OverflowReply):
        return Failure.REFUSED
    if isinstance(error, httpx.TimeoutException | TimedOut):
        return Failure.TIMEOUT
    return Failure.ERROR


def server_error(error: BaseException, request: Json) -> ServerError | None:
    """What the record keeps of the error that a server failed a request with. None for an error of the guard's own."""
    if isinstance(error, OwnError | InvalidRequest):
        return None
    if isinstance(error, ErrorReply) and error.status >= 300:
        return ServerError(ErrorKind.STATUS, error.status, _fields_named(error, request))
    if isinstance(error, ErrorReply | BrokenStream):
        return ServerError(ErrorKind.REPLY)
    if isinstance(error, httpx.TransportError):
        return ServerError(ErrorKind.CONNECTION)
    return None


def _fields_named(error: ErrorReply, request: Json) -> tuple[str, ...]:
    words = set(_FIELD_NAME.findall(error.message[:_LONGEST_MESSAGE]))
    named = words.intersection(request) - _NEVER_BLAMED
    if len(named) > _MOST_FIELDS:
        return ()
    return tuple(sorted(named))


def _error_content(message: str, kind: str, code: int | str) -> bytes:
    return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()


def _object_in(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
