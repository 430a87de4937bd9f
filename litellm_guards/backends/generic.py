"""Any OpenAI-compatible server, and the base of the ones that we know more about."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from litellm_guards.backends.server import Server
from litellm_guards.core import Json
from litellm_guards.core.request import whole_number


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int | None
    output: int
    cached: int | None = None

    @classmethod
    def read(cls, usage: object) -> "Usage | None":
        if not isinstance(usage, dict) or (output := whole_number(usage.get("completion_tokens"))) is None:
            return None
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return cls(whole_number(usage.get("prompt_tokens")), output, cached)


@dataclass(frozen=True)
class Refusal:
    """What a server's own overflow error can be trusted for."""

    window: int
    prompt: int | None = None


class Backend:
    """One instance for each deployment. Its questions raise `NoAnswer`, and it keeps no deadline of its own."""

    name: ClassVar[str] = "generic"
    owner: ClassVar[str | None] = None
    """Its `owned_by` in `/v1/models`."""

    can_count = False
    can_carry_on = False
    margin = 0
    """Tokens of the window that a request should leave unused."""
    refuses_in_stream = False
    """Whether an overflow may come as the first event under a 200."""
    frees_slot_late = False
    """Whether a closed turn keeps its KV cache to itself for a token or two."""
    headers: ClassVar[Mapping[str, str]] = {}
    """Added to each chat request."""
    empty_content: str | None = None
    """The `content` of a non-streamed reply that has none."""

    async def window(self, server: Server, models: list[Json]) -> int | None:
        """The live window. This never loads or wakes a model."""
        return None

    async def count(self, server: Server, body: Json) -> int | None:
        """The prompt's exact length, by the server's own template and tokenizer."""
        return None

    async def prompt_end(self, server: Server, body: Json) -> str:
        """The last of the rendered prompt, which shows whether the template opens a thought."""
        return ""

    def streamed(self, body: Json) -> Json:
        """The request as a stream with usage, and with a running count where there is one."""
        return body | {"stream": True, "stream_options": (body.get("stream_options") or {}) | {"include_usage": True}}

    def take_running_count(self, chunk: Json, asked: Json) -> Usage | None:
        """Read it from a chunk, and remove it there unless the client's own request `asked` for it."""
        return Usage.read(chunk.pop("usage", None))

    def is_notice(self, chunk: Json) -> bool:
        """Whether a chunk is the server's own text, and not the model's."""
        return False

    async def carried_on(self, server: Server, body: Json, thought: str) -> Json:
        """The request that takes `thought` as finished and goes on to the answer. Needs `can_carry_on`."""
        raise NotImplementedError

    @staticmethod
    def refusal(error: Json) -> Refusal | None:
        """Read an error as this server's overflow."""
        return None


def with_reply(body: Json, **message: str) -> Json:
    return body | {"messages": [*body["messages"], {"role": "assistant", **message}]}
