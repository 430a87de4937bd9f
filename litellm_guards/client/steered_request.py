"""One call of `create`: the turns that it takes to get an answer. The sync and async clients only do the I/O."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, replace

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import Choice

from litellm_guards.client.marked_thoughts import Parts, ThoughtMover, put
from litellm_guards.client.steering import (
    MOST_STEERS,
    NOTES_CHARACTERS,
    Decision,
    GaveUp,
    NeedsCompaction,
    Steering,
    notes,
)
from litellm_guards.client.turn import Turn, TurnReader
from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause

_ANSWER_HEADER = "x-guards-on-thinking-cut"


@dataclass(frozen=True)
class PendingSteer:
    """A steer that waits for the results of the whole calls that came before the cut."""

    steer: str
    steering: Steering


class SteeredRequest:
    """Decides what to send next and what the caller gets. `Steered.create` makes one, and feeds it each reply."""

    def __init__(
        self, request: Json, pending: MutableMapping[str, PendingSteer], on_turn: Callable[[Turn], None] | None
    ) -> None:
        """`pending` is by the id of a tool call, and is shared by all of a client's conversations."""
        self._request = request
        self._pending = pending
        self._on_turn = on_turn
        self._messages = list(request["messages"])
        self._steering = Steering()
        self._text = ""
        """The answer so far, over all turns."""
        self._is_steered = False
        self._thinks_inline = False
        """Whether a cut turn had its thought in the content, so that the next turns will too."""
        self._missing_close = ""
        """The marker that the caller needs to end the first turn's inline thought."""

        # Of the current turn.
        self._reader = TurnReader()
        self._held: list[ChatCompletionChunk] = []
        self._mover: ThoughtMover | None = None

        self._add_pending_steer()

    def _add_pending_steer(self) -> None:
        last = self._messages[-1] if self._messages else None
        if not isinstance(last, Mapping):
            return
        waiting = self._pending.get(last.get("tool_call_id", ""))
        if waiting:
            self._steering = replace(waiting.steering)
            self._messages.append({"role": "user", "content": waiting.steer})

    def next_request(self) -> Json:
        self._reader = TurnReader()
        self._held = []
        self._mover = ThoughtMover() if self._thinks_inline else None
        headers = {"x-guards-steers": "true", **(self._request.get("extra_headers") or {})}
        if self._steering.asks_for_answer:
            headers = {name: value for name, value in headers.items() if name.lower() != _ANSWER_HEADER}
            headers[_ANSWER_HEADER] = "answer"
        return self._request | {"messages": list(self._messages), "extra_headers": headers}

    def take_completion(self, completion: ChatCompletion) -> bool:
        """Return whether it is the last. The last one is given the text of the cut answers before it."""
        self._reader.read(completion)
        is_last = self._end_turn()
        if is_last and self._is_steered:
            thought = self._reader.inline_parts().thought
            if thought or self._text:
                put(Parts(thought, self._text), completion.choices[0].message)
        return is_last

    def take_chunk(self, chunk: ChatCompletionChunk) -> bool:
        """Return whether to pass it on now. A cut turn's ending is held, so that a caller sees one finish reason."""
        self._reader.read(chunk)
        for choice in chunk.choices:
            if self._mover and not choice.index:
                self._keep_thought_apart(self._mover, choice)
        if self._reader.report:
            self._held.append(chunk)
        return not self._held

    def end_stream(self) -> list[ChatCompletionChunk] | None:
        """The held chunks if this turn is the last, and otherwise None."""
        return self._held if self._end_turn() else None

    def out_of_room(self, reason: str) -> NeedsCompaction:
        return NeedsCompaction(f"the conversation needs compacting: {reason}", self._text)

    def _keep_thought_apart(self, mover: ThoughtMover, choice: Choice) -> None:
        """The first turn went to the caller as it came. A later one's inline thought would read as more answer."""
        delta = choice.delta
        is_last = choice.finish_reason is not None
        mover.move(delta, is_last=is_last, cut_in_thought=self._reader.was_cut_in_thought)
        if self._missing_close and not self._reader.report:
            delta.content = self._missing_close + (delta.content or "")
            self._missing_close = ""

    def _end_turn(self) -> bool:
        """Return whether it was the last. If not, the messages now end in a steer."""
        turn = self._reader.turn()
        if self._on_turn:
            self._on_turn(turn)
        for call_id in turn.call_ids:  # some servers use an id again
            self._pending.pop(call_id, None)

        report = turn.report or {}
        decision = self._steering.turn_ended(turn.finish_reason, turn.report)
        if decision is Decision.STEER and not turn.call_ids:
            self._steer(turn, report)
            return False

        self._add_to_answer(turn.text)
        if decision is Decision.COMPACT:
            raise self.out_of_room("the turn ran into the end of the window")
        if decision is Decision.GIVE_UP:
            at_limit = "" if report.get("limit") is None else f" at {report['limit']}"
            raise GaveUp(f"still cut after {MOST_STEERS} steers: {report['cause']}{at_limit}", self._text)
        if decision is Decision.STEER:  # the caller must run the calls first
            self._pending.update(dict.fromkeys(turn.call_ids, PendingSteer(report["steer"], self._steering)))
        return True

    def _add_to_answer(self, text: str) -> None:
        if text.strip():
            self._text += text

    def _steer(self, turn: Turn, report: Json) -> None:
        said = turn.text
        if report["cause"] == Cause.LOOP:  # its steer asks for a new answer, and not for the rest of this one
            said = said[:NOTES_CHARACTERS]
        else:
            self._add_to_answer(said)
        if not said.strip():
            said = notes(turn.thought)
        self._messages += [{"role": "assistant", "content": said}, {"role": "user", "content": report["steer"]}]

        inline = self._reader.inline_parts()
        if not self._is_steered:
            self._missing_close = inline.missing_close
        if inline.thought:
            self._thinks_inline = True
        self._is_steered = True
