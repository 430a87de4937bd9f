"""The log line that says why a prompt was read again, and what would cure that."""

from cachetools import TTLCache

from litellm_guards.telemetry import log
from litellm_guards.telemetry.record import CacheMiss, Record

_CLIENTS_FAULTS: dict[str | None, str] = {
    CacheMiss.TOOLS: "The client's tools changed. Keep them the same for a whole conversation",
    CacheMiss.SYSTEM: (
        "The system prompt or the thinking options changed. Keep them the same for a whole conversation, "
        "and put what changes, such as the time, in the last message"
    ),
    CacheMiss.HISTORY: "The client changed or dropped an earlier message. Have it only add to the history",
}
_MOVED = "Another replica served the last turn. With route_by_window on, a conversation moves only when it has to"
_said: TTLCache[tuple[str, str], bool] = TTLCache(1024, ttl=600)


def cache_missed(record: Record, servers_cure: str, *, has_moved: bool) -> None:
    """A client with such a habit misses on every turn, so a model has each line once in ten minutes."""
    if record.cache_miss in _CLIENTS_FAULTS:
        why = _CLIENTS_FAULTS[record.cache_miss]
    elif has_moved:
        why = _MOVED
    else:
        why = f"The prompt only grew, so the server lost it. {servers_cure}"
    if (record.model, why) not in _said:
        _said[record.model, why] = True
        figures = f"{record.reread_tokens} of {record.prompt_tokens} prompt tokens"
        log.about(record, f"the server read {figures} again: cache_miss={record.cache_miss}. {why}")
