"""Runs a turn whose tools were put back, and holds its reply until that has proved to be an answer.

A model that sees tools may call one though it was forbidden to. The client, which declared none, must not get that.
A stream is held only for the start of its answer, and calls after that are left out.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.finder import first_head, passages
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.stream.delta import Delta, Frame
from litellm_guards.rules.stream.holdback import MOST_HELD, Holdback
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.wire.errors import ErrorReply
from litellm_guards.runtime.wire.stream import Outbox
from litellm_guards.telemetry.record import Failure

_PROOF_CHARACTERS = 300  # a model that is about to make a call seldom says more before it
_LAST_PROOF_CHARACTERS = 2000  # each look reads the whole answer so far
_AMPLE_ROOM = 2048  # tokens


async def on_trial(
    attempt: Attempt, plan: Plan, run: Callable[[Outbox], Awaitable[httpx.Response]]
) -> httpx.Response | None:
    """The response of `run`. None if it has no answer, and then the attempt has not ended."""
    outbox = _TrialOutbox(attempt, plan)
    with attempt.holding_its_end() as endings:
        try:
            response = await run(outbox)
            if outbox.is_open:
                return response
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


class _TrialOutbox(Outbox):
    """Opens once the reply has proved to be an answer. From then on it leaves calls out."""

    def __init__(self, attempt: Attempt, plan: Plan) -> None:
        super().__init__(attempt)
        self.is_open = False
        self._tools = _callable_tools(plan.body)
        self._holdback = Holdback(self._tools)
        self._frame = Frame({})  # of the latest chunk, for text that was held to the end
        # With little room the tools may cost the answer its end. It can be asked for again only if none has gone out.
        room = plan.bounds.room or plan.bounds.likely_room
        self._may_open = room is None or room >= _AMPLE_ROOM

    def open_if_ready(self, turn: TurnLoop) -> bool:
        if not (self._may_open and turn.has_begun):
            return False
        transcript = turn.generation.transcript
        answer = transcript.answer
        if len(answer.strip()) < _PROOF_CHARACTERS:
            return False
        if transcript.calls or first_head(answer, 0, self._tools, partial=True):
            self._may_open = len(answer) < _LAST_PROOF_CHARACTERS
            return False
        self._holdback.feed(answer)  # so that it knows what the next text follows
        self.is_open = True
        return True

    def add(self, delta: Delta) -> None:
        if self.is_open:
            if delta.frame:
                self._frame = Frame(delta.frame.envelope)
            delta = replace(delta, content=self._holdback.feed(delta.content), calls=())
        super().add(delta)

    def finish(self, finish_reason: str) -> str:
        if not self.is_open:
            return finish_reason
        words = _without_calls(self._holdback.release(), self._tools)
        super().add(Delta(content=words, frame=self._frame))
        return "stop" if finish_reason == "tool_calls" else finish_reason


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
    return any(passages(answer[-MOST_HELD:], _callable_tools(body)))


def _without_calls(text: str, tools: Tools) -> str:
    words = ""
    at = 0
    for passage in passages(text, tools):
        words += text[at : passage.start]
        at = passage.end
    return words + text[at:]


def _callable_tools(body: Json) -> Tools:
    """Calls in a text are looked for only of tools that are allowed."""
    return Tools(body | {"tool_choice": "auto"})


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
