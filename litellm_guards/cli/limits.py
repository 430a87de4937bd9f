"""What the commands advise about limits: a first thinking budget, and what a limit will refuse once it is set."""

from collections.abc import Iterator

from litellm_guards.cli.config_file import Config, resolved
from litellm_guards.runtime.planning import pass_through
from litellm_guards.runtime.planning.set_limits import SetLimits
from litellm_guards.settings import Settings

_NEVER_HELD = "batches, pass-through routes that generate text"
_UNWATCHED = "go to /v1/completions, have n above 1, or have logprobs and no stream"
_IN_TOKENS = {"max_output_tokens", "max_thinking_tokens", "effort_budgets"}


def budget_within(room: int) -> int:
    """A first budget for a model with no recorded turns. It leaves most of the room for the prompt and answer."""
    return max(room // 4, 1)


def limits_set(settings: Settings) -> list[str]:
    """The names of a deployment's settings that count as set limits."""
    names = list(SetLimits.among(settings, settings, ()).values)
    if settings.mode == "enforce" and any((settings.effort_budgets or {}).values()):
        names.append("effort_budgets")
    return names


def refused_under(limits: list[str]) -> str:
    """The kinds of request on which these limits can't be enforced."""
    is_short_enough = _IN_TOKENS.issuperset(limits)  # a request with a low max_tokens can't pass a limit in tokens
    requests = "long requests" if is_short_enough else "requests"
    refused = f"{_NEVER_HELD}, and {requests} that {_UNWATCHED}"
    if "max_thinking_tokens" in limits or "effort_budgets" in limits:
        refused += "; also long requests that hide the thinking"
    return refused


def refused_routes(config: Config, api_base: str | None) -> Iterator[str]:
    """The config's pass-through routes on which a limit of the server at `api_base` refuses something."""
    endpoints = config.general_settings.get("pass_through_endpoints")
    if not isinstance(endpoints, list):
        return
    for written in endpoints:
        if not isinstance(written, dict):
            continue
        endpoint = resolved(written)
        route = pass_through.route_at(endpoint.get("target"), api_base)
        if route is None:
            continue
        methods = endpoint.get("methods")
        if not (methods and isinstance(methods, list)):
            methods = ["POST"]
        if any(pass_through.may_generate(str(method).upper(), route) for method in methods):
            yield str(endpoint.get("path"))
