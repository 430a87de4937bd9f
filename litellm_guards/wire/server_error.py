"""What an attempt's record keeps of the error that a server failed it with."""

import re

import httpx

from litellm_guards.core import Json
from litellm_guards.telemetry.record import ErrorKind, ServerError
from litellm_guards.wire.errors import BrokenStream, ErrorReply, OverflowReply, OwnError

# A word is taken for a field's name only if it is quoted or has an underscore, unlike "stop" in a sentence.
_FIELD_NAME = re.compile(r"""(?<=[`'"])\w{1,64}(?=[`'"])|\b(?=\w{0,63}_)\w{1,64}\b""")
_NO_OPTIONS = {"model", "messages", "user"}  # "user" is far more often the role
_MOST_FIELDS = 3  # a message that names more is quoting the whole request
_LONGEST_MESSAGE = 2000


def server_error(error: BaseException, request: Json) -> ServerError | None:
    """None for an error of the guard's own."""
    if isinstance(error, OwnError | OverflowReply):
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
    named = words.intersection(request) - _NO_OPTIONS
    return tuple(sorted(named)) if len(named) <= _MOST_FIELDS else ()
