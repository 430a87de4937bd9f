"""The steering client, sync and async."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Literal, TypeVar, overload

from cachetools import FIFOCache
from openai import APIError, AsyncOpenAI, OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from litellm_guards.client.steered_request import PendingSteer, SteeredRequest
from litellm_guards.client.turn import Turn
from litellm_guards.rules.request import whole_number
from litellm_guards.rules.request.limit import Overflow

Client = TypeVar("Client", OpenAI, AsyncOpenAI)
_MOST_PENDING = 1024


class _SteeredBase(Generic[Client]):
    """All that the sync and the async client share, which is everything but the I/O."""

    def __init__(self, client: Client, *, on_turn: Callable[[Turn], None] | None = None) -> None:
        """`on_turn` is called as each turn ends, cut ones included."""
        self.window: int | None = None
        """The live window, as of the latest response or `read_window`."""
        self._client: Client = client
        self._on_turn = on_turn
        self._pending: FIFOCache[str, PendingSteer] = FIFOCache(_MOST_PENDING)
        self._windows_url = str(client.base_url).rstrip("/").removesuffix("/v1") + "/guards/windows"

    def _take_listing(self, listing: Any, model: str) -> int | None:
        windows = (row["window"] for row in listing["windows"] if row["model"] == model)
        self.window = min(filter(None, windows), default=None)
        return self.window

    def _parsed(self, response: Any) -> Any:
        self.window = whole_number(response.headers.get("x-guards-context-window")) or self.window
        return response.parse()

    @contextmanager
    def _overflow_as_needs_compaction(self, steered: SteeredRequest) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            overflow = Overflow.quoted_in(error.message)
            if overflow:
                self.window = overflow.window
                raise steered.out_of_room(overflow.message) from error
            raise


class Steered(_SteeredBase[OpenAI]):
    """Wraps an agent's `OpenAI` client. When the guard cuts a turn, it tells the model why and asks again."""

    @overload
    def create(self, *, stream: Literal[True], **request: Any) -> Iterator[ChatCompletionChunk]: ...
    @overload
    def create(self, *, stream: Literal[False] = False, **request: Any) -> ChatCompletion: ...
    def create(self, *, stream: bool = False, **request: Any) -> ChatCompletion | Iterator[ChatCompletionChunk]:
        """`chat.completions.create`, steered past cuts. Raises `GaveUp` or `NeedsCompaction` where it can't be."""
        steered = SteeredRequest(request | {"stream": stream}, self._pending, self._on_turn)
        if stream:
            return self._chunks(steered, self._send(steered))
        while True:
            completion: ChatCompletion = self._send(steered)
            if steered.take_completion(completion):
                return completion

    def read_window(self, model: str) -> int | None:
        """Ask the proxy for a model's live window: the smallest, where it has several deployments."""
        return self._take_listing(self._client.get(self._windows_url, cast_to=object), model)

    def _send(self, steered: SteeredRequest) -> Any:
        with self._overflow_as_needs_compaction(steered):
            response = self._client.chat.completions.with_raw_response.create(**steered.next_request())
        return self._parsed(response)

    def _chunks(self, steered: SteeredRequest, stream: Any) -> Iterator[ChatCompletionChunk]:
        while True:
            with stream, self._overflow_as_needs_compaction(steered):
                yield from filter(steered.take_chunk, stream)
            ending = steered.end_stream()
            if ending is not None:
                yield from ending
                return
            stream = self._send(steered)


class AsyncSteered(_SteeredBase[AsyncOpenAI]):
    """`Steered`, for `AsyncOpenAI`."""

    @overload
    async def create(self, *, stream: Literal[True], **request: Any) -> AsyncIterator[ChatCompletionChunk]: ...
    @overload
    async def create(self, *, stream: Literal[False] = False, **request: Any) -> ChatCompletion: ...
    async def create(
        self, *, stream: bool = False, **request: Any
    ) -> ChatCompletion | AsyncIterator[ChatCompletionChunk]:
        """`chat.completions.create`, steered past cuts. Raises `GaveUp` or `NeedsCompaction` where it can't be."""
        steered = SteeredRequest(request | {"stream": stream}, self._pending, self._on_turn)
        if stream:
            return self._chunks(steered, await self._send(steered))
        while True:
            completion: ChatCompletion = await self._send(steered)
            if steered.take_completion(completion):
                return completion

    async def read_window(self, model: str) -> int | None:
        """Ask the proxy for a model's live window: the smallest, where it has several deployments."""
        return self._take_listing(await self._client.get(self._windows_url, cast_to=object), model)

    async def _send(self, steered: SteeredRequest) -> Any:
        with self._overflow_as_needs_compaction(steered):
            response = await self._client.chat.completions.with_raw_response.create(**steered.next_request())
        return self._parsed(response)

    async def _chunks(self, steered: SteeredRequest, stream: Any) -> AsyncIterator[ChatCompletionChunk]:
        while True:
            with self._overflow_as_needs_compaction(steered):
                async with stream:
                    async for chunk in stream:
                        if steered.take_chunk(chunk):
                            yield chunk
            ending = steered.end_stream()
            if ending is not None:
                for chunk in ending:
                    yield chunk
                return
            stream = await self._send(steered)
