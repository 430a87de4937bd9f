"""Plays a whole turn as a plain list of events, with no server, and stands in for its driver."""

from dataclasses import dataclass, field, replace
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.moves import Generate, RenderPrompt
from litellm_guards.rules.request import demands_call
from litellm_guards.rules.request.bounds import ALL_OFF, Bounds
from litellm_guards.rules.stream.delta import Call, Delta
from litellm_guards.rules.stream.events import Prepared, PromptEnd
from litellm_guards.rules.traits import Traits
from litellm_guards.rules.turn import TurnLoop
from litellm_guards.rules.wording import wrap_up
from litellm_guards.settings import Settings

CARRIES = Traits(can_carry_on=True)


@dataclass
class Played:
    turn: TurnLoop
    thought: str = ""
    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    moves: list[Any] = field(default_factory=list)
    """All but the deltas."""

    @property
    def report(self) -> tuple[str, str, str] | None:
        report = self.turn.outcome.report
        return report and (report.cut.cause, report.action, report.cut.part)

    @property
    def steps(self) -> list[str]:
        """The moves, in a word each."""
        return [_word(move) for move in self.moves]


def _word(move: Any) -> str:
    if isinstance(move, Generate):
        return "ask" if move.thought is None else "carry on"
    return getattr(move, "finish_reason", type(move).__name__)


def play(
    *events: Any, body: Json | None = None, traits: Traits = CARRIES, prompt_end: str = "", **bounds: Any
) -> Played:
    """A number among the events moves the clock to that time. `bounds` are fields of `Bounds`, or settings."""
    request = {"messages": [{"role": "user", "content": "Hi"}], "stream": True} | (body or {})
    played = Played(TurnLoop(request, only_observes=bounds.pop("observes", False)))
    settings = {name: bounds.pop(name) for name in Settings.model_fields if name in bounds}
    first = Bounds(ALL_OFF.model_copy(update=settings), traits=traits, wrap_up=wrap_up(request), **bounds)
    first = first.waiting_for_call() if demands_call(request) else first
    waiting, now = [*reversed(events), Prepared(first)], 0.0
    while waiting:
        if isinstance(event := waiting.pop(), int | float):
            now = event
            continue
        for move in played.turn.feed(event, now):
            if isinstance(move, Delta):
                played.thought += move.thought
                played.text += move.content
                played.calls += [(call.name, call.arguments) for call in move.calls]
                continue
            played.moves.append(move)
            if isinstance(move, RenderPrompt):
                waiting.append(PromptEnd(prompt_end))
            elif isinstance(move, Generate):
                played.text = "" if move.retract else played.text
                waiting.append(Prepared(replace(move.within(first), limit=move.limit, in_place=None)))
    return played


def think(tokens: Any) -> list[Delta]:
    return [Delta(thought=token) for token in tokens]


def say(tokens: Any) -> list[Delta]:
    return [Delta(content=token) for token in tokens]


def call(name: str = "", arguments: str = "", index: int | None = 0, id: str | None = None) -> Delta:
    return Delta(calls=(Call(name, arguments, index, id),))
