"""One call of `create`: the turns that it takes to get an answer. The sync and async clients only do the I/O."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from openai.types.chat import ChatCompletion, ChatCompletionChunk

from litellm_guards.client.errors import GaveUp, NeedsCompaction
from litellm_guards.client.turn import Turn, TurnReader
from litellm_guards.core import Json
from litellm_guards.core.steering import MOST_STEERS, Move, Steering, notes

_ANSWER_HEADER = "x-guards-on-thinking-cut"
_MOST_OWED = 1024


@dataclass(frozen=True)
class Owed:
    """A steer that waits for the results of the whole calls that came before the cut."""

    steer: str
    steering: Steering


class Exchange:
    def __init__(self, request: Json, owed: OrderedDict[str, Owed], on_turn: Callable[[Turn], None] | None) -> None:
        """`owed` is by the id of a tool call, and is shared by all of a client's conversations."""
        self._request = request
        self._owed = owed
        self._on_turn = on_turn
        self._messages = list(request["messages"])
        self._steering = Steering()
        self._text = ""
        self._reader = TurnReader()
        self._held: list[ChatCompletionChunk] = []
        last = self._messages[-1] if self._messages else None
        if isinstance(last, Mapping) and (debt := owed.get(last.get("tool_call_id", ""))):
            self._steering = replace(debt.steering)
            self._messages.append({"role": "user", "content": debt.steer})

    def next_request(self) -> Json:
        self._reader, self._held = TurnReader(), []
        headers = dict(self._request.get("extra_headers") or {})
        if self._steering.asks_for_answer:
            headers = {name: value for name, value in headers.items() if name.lower() != _ANSWER_HEADER}
            headers[_ANSWER_HEADER] = "answer"
        return self._request | {"messages": list(self._messages), "extra_headers": headers}

    def take_completion(self, completion: ChatCompletion) -> bool:
        """Return whether it is the last. The last one is given the text of the cut answers before it."""
        earlier = self._text
        self._reader.read(completion)
        if (is_last := self._end_turn()) and earlier:
            completion.choices[0].message.content = self._text
        return is_last

    def take_chunk(self, chunk: ChatCompletionChunk) -> bool:
        """Return whether to pass it on now. A cut turn's ending is held, so that a caller sees one finish reason."""
        self._reader.read(chunk)
        if self._reader.report:
            self._held.append(chunk)
        return not self._held

    def end_stream(self) -> list[ChatCompletionChunk] | None:
        """The held chunks if this turn is the last, and otherwise None."""
        return self._held if self._end_turn() else None

    def out_of_room(self, reason: str) -> NeedsCompaction:
        return NeedsCompaction(f"the conversation needs compacting: {reason}", self._text)

    def _end_turn(self) -> bool:
        turn = self._reader.turn()
        if self._on_turn:
            self._on_turn(turn)
        self._text += turn.text if turn.text.strip() else ""
        for call_id in turn.call_ids:  # some servers use an id again
            self._owed.pop(call_id, None)
        report = turn.report or {}
        match self._steering.turn_ended(turn.finish_reason, turn.report):
            case Move.COMPACT:
                raise self.out_of_room("the turn ran into the end of the window")
            case Move.GIVE_UP:
                raise GaveUp(
                    f"still cut after {MOST_STEERS} steers: {report['cause']} at {report['limit']}", self._text
                )
            case Move.STEER if turn.call_ids:
                self._owed.update(dict.fromkeys(turn.call_ids, Owed(report["steer"], self._steering)))
                while len(self._owed) > _MOST_OWED:
                    self._owed.popitem(last=False)
            case Move.STEER:
                said = turn.text if turn.text.strip() else notes(turn.thought)
                self._messages += [{"role": "assistant", "content": said}, {"role": "user", "content": report["steer"]}]
                return False
        return True
