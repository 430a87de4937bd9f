"""The tools of each key's recent conversations, to put back into a request that leaves them out.

They stay in this worker's memory. Each key has room of its own, so one key can't push another's tools out.
"""

import json

from cachetools import LRUCache

from litellm_guards.rules import Json

MOST_KEYS = 64
MOST_BYTES_FOR_A_KEY = 1_000_000

_by_owner: LRUCache[str | None, LRUCache[bytes, str]] = LRUCache(MOST_KEYS)


def keep(owner: str | None, digest: bytes, tools: list[Json]) -> None:
    kept = _by_owner.setdefault(owner, LRUCache(MOST_BYTES_FOR_A_KEY, getsizeof=len))
    if kept.get(digest) is not None:
        return
    text = json.dumps(tools)
    if len(text) <= MOST_BYTES_FOR_A_KEY:
        kept[digest] = text


def find(owner: str | None, digest: bytes) -> list[Json] | None:
    kept = _by_owner.get(owner)
    if kept is None or digest not in kept:
        return None
    tools: list[Json] = json.loads(kept[digest])
    return tools
