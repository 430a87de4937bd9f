"""The classes and functions that attaching the guard takes. Without one of them the proxy doesn't start."""

from litellm import get_llm_provider  # finds a deployment's provider, address and key
from litellm.exceptions import BadRequestError  # what that raises
from litellm.integrations.custom_logger import CustomLogger  # the base of the callback
from litellm.llms.custom_httpx.http_handler import (
    AsyncHTTPHandler,  # the kind of client that carries the guard's transport
    get_async_httpx_client,  # the pool that the transport sends through
)
from litellm.proxy._types import (
    ProxyException,  # refuses a request
    UserAPIKeyAuth,  # the key of a request
)
from litellm.proxy.auth.user_api_key_auth import user_api_key_auth  # authenticates the guard's own routes
from litellm.secret_managers.main import get_secret_bool, get_secret_str  # read variables as LiteLLM does
from litellm.utils import load_credentials_from_list  # resolves a `litellm_credential_name`

__all__ = [
    "AsyncHTTPHandler",
    "BadRequestError",
    "CustomLogger",
    "ProxyException",
    "UserAPIKeyAuth",
    "get_async_httpx_client",
    "get_llm_provider",
    "get_secret_bool",
    "get_secret_str",
    "load_credentials_from_list",
    "user_api_key_auth",
]
