"""Remembers how long recent prompts were, so that a conversation's next turn counts only what is new in it."""

import hashlib
import json
from dataclasses import dataclass

from cachetools import LRUCache

from litellm_guards.rules import Json
from litellm_guards.rules.families import has_close
from litellm_guards.rules.request import LIMIT_SPELLINGS, history

CAPACITY = 512
SMALLEST_BYTES = 16_384  # a shorter prompt is as quick to count whole

_NOT_IN_THE_PROMPT = {"messages", "stream", "stream_options", "temperature", "top_p", "seed", "user", "metadata"}
_STUB = {"role": "user", "content": "."}


@dataclass(frozen=True)
class Recalled:
    """The prompt is `tokens`, plus the count of `after`, less the count of `before`."""

    tokens: int
    before: Json
    after: Json


def digests(body: Json) -> list[bytes]:
    """One digest for each prefix of the messages. Each covers all else that a template may read too."""
    rest = {key: value for key, value in body.items() if key not in _NOT_IN_THE_PROMPT and key not in LIMIT_SPELLINGS}
    running = hashlib.sha256(json.dumps(rest, sort_keys=True).encode())
    found = []
    for message in body["messages"]:
        running.update(json.dumps(message).encode())
        found.append(running.digest())
    return found


class PromptMemory:
    """The token counts of one key's recent prompts, by their `digests`. `PromptCounter` builds new counts on them."""

    def __init__(self) -> None:
        self._tokens: LRUCache[bytes, int] = LRUCache(CAPACITY)

    def remember(self, digest: bytes, tokens: int) -> None:
        self._tokens[digest] = tokens

    def forget(self) -> None:
        self._tokens.clear()

    def recall(self, body: Json, prefixes: list[bytes]) -> Recalled | None:
        """From the longest start of this request that has been counted. `prefixes` are its `digests`."""
        known = len(prefixes)
        while known and prefixes[known - 1] not in self._tokens:
            known -= 1
        old = body["messages"][:known]
        new = body["messages"][known:]
        if not old or not _renders_as_before(old, new):
            return None
        return Recalled(
            tokens=self._tokens[prefixes[known - 1]],
            before=history.trial_request(body, [_STUB]),
            after=history.trial_request(body, [_STUB, *new]),
        )


def _renders_as_before(old: list[Json], new: list[Json]) -> bool:
    """Whether the old messages come to the same tokens with the new ones behind them."""
    if not new:
        return True
    if old[-1].get("role") not in ("user", "tool") or new[0].get("role") != "assistant":
        return False
    if all(message.get("role") != "user" for message in new):
        return True
    # After a new user message, templates drop the thoughts of the steps before it.
    for message in history.since_last_user_message(old):
        if history.has_thought(message) or has_close(str(message.get("content"))):
            return False
    return True
