"""The error that a hook raises to refuse a request, in the shape that clients look for."""

from fastapi import HTTPException

from litellm_guards.proxy.internals.required import ProxyException
from litellm_guards.rules import Json
from litellm_guards.runtime.planning import set_limits
from litellm_guards.telemetry import log


class ClientError(ProxyException, HTTPException):  # type: ignore[misc]
    """A 400 with its own `code`. LiteLLM takes only an `HTTPException` from a hook, and writes the status there."""

    def __init__(self, message: str, code: str, headers: dict[str, str] | None = None) -> None:
        self._code = code
        self.headers = headers or {}

        # The fields of an `HTTPException`
        self.status_code = 400
        self.detail = message

        # The fields of a `ProxyException`, whose `code` is the status
        self.message = message
        self.type = "invalid_request_error"
        self.param = None
        self.code = "400"
        self.openai_code = code
        self.provider_specific_fields = None

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> Json:
        return super().to_dict() | {"code": self._code}


def refused(why: str, model: str) -> ClientError:
    """For a request on which a limit can't be enforced."""
    log.limit_not_enforceable(model, why)
    return ClientError(why, set_limits.CODE)
