"""Runs a turn whose tools were put back, and holds its reply until that has proved to be an answer.

A model that sees tools may call one though it was forbidden to. The client, which declared none, must not get that.
"""

import json
from collections.abc import Awaitable, Callable

import httpx

from litellm_guards.core import Json
from litellm_guards.core.causes import Cause
from litellm_guards.generate.holdback import MOST_HELD
from litellm_guards.planning.attempt import Attempt
from litellm_guards.planning.plan import Plan
from litellm_guards.telemetry.record import Failure
from litellm_guards.tools.declared import Tools
from litellm_guards.tools.finder import passages
from litellm_guards.wire.errors import ErrorReply


async def on_trial(attempt: Attempt, plan: Plan, run: Callable[[], Awaitable[httpx.Response]]) -> httpx.Response | None:
    """The whole response of `run`. None if it has no answer, and then the attempt has not ended."""
    with attempt.holding_its_end() as endings:
        try:
            response = await run()
            content = await response.aread()
        except ErrorReply as error:
            if error.may_be_about_request:
                return None
            raise

    finish_reason, prompt_tokens = endings[0]
    if _is_worth_sending_again(attempt, finish_reason, _messages(response), plan.body):
        return None
    attempt.end(finish_reason, prompt_tokens)
    return httpx.Response(response.status_code, headers=response.headers, content=content)


def _is_worth_sending_again(attempt: Attempt, finish_reason: str, messages: list[Json], body: Json) -> bool:
    if finish_reason == Failure.TIMEOUT:
        return False
    if finish_reason in (Failure.ERROR, Failure.REFUSED, "tool_calls"):
        return True

    answer = "".join(message.get("content") or "" for message in messages)
    if any(message.get("tool_calls") for message in messages) or _has_call_as_text(answer, body):
        return True
    if finish_reason == "length":
        # The tools took some of the window. Any other limit would cut the next generation too.
        report = attempt.turn.report if attempt.turn else None
        return report is not None and report.cut.cause is Cause.CONTEXT_WINDOW
    return not answer.strip()


def _has_call_as_text(answer: str, body: Json) -> bool:
    return any(passages(answer[-MOST_HELD:], Tools(body | {"tool_choice": "auto"})))


def _messages(response: httpx.Response) -> list[Json]:
    """The message of a whole reply, or the deltas of a stream."""
    if "event-stream" not in response.headers.get("content-type", ""):
        return [response.json()["choices"][0]["message"]]
    deltas = []
    for line in response.content.splitlines():
        if line.startswith(b"data: {"):
            chunk = json.loads(line.removeprefix(b"data: "))
            deltas += [choice["delta"] for choice in chunk.get("choices", ())]
    return deltas
