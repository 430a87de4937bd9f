"""LiteLLM may try a request several times, and each try has a record. The commands tell of the request once."""

from collections.abc import Iterable

from litellm_guards.cli.monitor.failures import trouble_of
from litellm_guards.telemetry.record import Record


def by_request(attempts: Iterable[Record]) -> list[list[Record]]:
    """The attempts of each request. The requests are in the order of their last attempts."""
    requests: dict[object, list[Record]] = {}
    for number, attempt in enumerate(attempts):
        request = attempt.request_id or attempt.call_id or number  # an older log lacks the ids
        earlier = requests.pop(request, [])
        requests[request] = [*earlier, attempt]
    return list(requests.values())


def alike(attempts: list[Record]) -> list[tuple[list[int], Record]]:
    """Group a request's attempts by how they failed. Each group is its attempts' numbers, and the last attempt."""
    groups: dict[object, list[int]] = {}
    for number, attempt in enumerate(attempts, start=1):
        if attempt.has_failed:
            outcome: object = (attempt.deployment, attempt.finish_reason, trouble_of(attempt))
        else:
            outcome = number
        groups.setdefault(outcome, []).append(number)
    return [(numbers, attempts[numbers[-1] - 1]) for numbers in sorted(groups.values(), key=max)]
