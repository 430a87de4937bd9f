"""The old home of `server_error`, until tests/cli/test_failed_requests.py imports it from `errors`."""

from litellm_guards.wire.errors import server_error

__all__ = ["server_error"]
