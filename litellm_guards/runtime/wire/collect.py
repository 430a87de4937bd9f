"""A streamed turn as the one reply that a non-streaming client asked for."""

import asyncio

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.join import Join
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.wire.chunks import Ending, fields_of
from litellm_guards.runtime.wire.driver import Driver
from litellm_guards.runtime.wire.errors import failure_of
from litellm_guards.runtime.wire.sender import Sender
from litellm_guards.servers.upstream import json_response


async def collected(attempt: Attempt, sender: Sender, seconds: float | None) -> httpx.Response:
    """A client that doesn't stream has a time-out for the whole reply, where a stream's is for each read."""
    collector = Collector(sender.plan.bounds.traits.empty_content)
    driver = Driver(attempt, sender, collector)
    try:
        ending = await _run_to_its_end(driver, seconds)
    except BaseException as error:
        await driver.end(failure_of(error))
        raise
    headers = sender.reply.response.headers if sender.reply else None
    return json_response(200, collector.reply(ending), headers)


async def _run_to_its_end(driver: Driver, seconds: float | None) -> Ending:
    try:
        async with asyncio.timeout(seconds):
            while driver.ending is None:
                await driver.pull()
    except TimeoutError:
        raise httpx.ReadTimeout("the reply was not whole in time") from None
    return driver.ending


class Collector:
    """Adds up the deltas that the `Driver` releases."""

    def __init__(self, empty_content: str | None) -> None:
        """`empty_content` is what this server writes for a reply that has no text."""
        self._empty_content = empty_content
        self._join = Join()

    def add(self, delta: Delta) -> None:
        if not (delta.frame and delta.frame.is_notice):  # a server sends its notices to streams alone
            self._join.add(delta)

    def retract(self) -> None:
        self._join = Join()

    def finish(self, finish_reason: str) -> str:
        return finish_reason

    def reply(self, ending: Ending) -> Json:
        total = self._join.total()
        choice: Json = {"index": 0}
        if total.frame:
            choice |= total.frame.choice
        choice |= {key: value for key, value in ending.frame.choice.items() if value is not None}
        choice["message"] = self._message(total, ending)
        choice["finish_reason"] = ending.finish_reason
        return ending.frame.envelope | {"object": "chat.completion", "choices": [choice], "usage": ending.usage}

    def _message(self, total: Delta, ending: Ending) -> Json:
        message: Json = {"role": "assistant"}
        message |= {key: value for key, value in fields_of(total).items() if value}
        text = ending.opening + total.content
        if text:
            message["content"] = text
        else:
            message.setdefault("content", self._empty_content)  # it may be there as a list of parts
        for call in message.get("tool_calls", ()):
            del call["index"]
        if ending.report:
            message["provider_specific_fields"] = {"guards": ending.report}
        return message
