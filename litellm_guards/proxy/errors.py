"""Errors in the shape that clients look for."""

from fastapi import HTTPException

from litellm_guards.core import Json
from litellm_guards.planning import set_limits
from litellm_guards.proxy.internals.required import ProxyException
from litellm_guards.telemetry import log


class ClientError(ProxyException, HTTPException):  # type: ignore[misc]
    """A 400 with its own `code`. LiteLLM takes only an `HTTPException` from a hook, and writes the status there."""

    def __init__(self, message: str, code: str, headers: dict[str, str] | None = None) -> None:
        self.status_code, self.detail, self._code = 400, message, code
        self.message, self.type, self.param, self.code = message, "invalid_request_error", None, "400"
        self.openai_code, self.headers, self.provider_specific_fields = code, headers or {}, None

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> Json:
        return super().to_dict() | {"code": self._code}


def refused(why: str, model: str) -> ClientError:
    """For a request on which a limit can't be enforced."""
    log.limit_not_enforceable(model, why)
    return ClientError(why, set_limits.CODE)
