"""What a `TurnLoop` tells its driver to do. A `Delta` is a move too: give it to the client."""

from dataclasses import dataclass, replace

from litellm_guards.rules import Json
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.request.limit import Limit
from litellm_guards.rules.stream.delta import Delta


@dataclass(frozen=True)
class RenderPrompt:
    """Ask the server how the prompt ends. The next event must be that `PromptEnd`."""

    wait: float
    """Seconds."""
    is_routine: bool = False
    """Whether nothing points to a thought, so that it is enough to know what the template usually does."""


@dataclass(frozen=True)
class EndThought:
    """Tell the server to end the thought in place, and feed `Refused` if it won't."""


@dataclass(frozen=True)
class Generate:
    """Close the running generation, then prepare and send another."""

    limit: Limit | None
    """What is left of the turn's."""
    spent_thinking: int
    notes: tuple[Json, ...] = ()
    """Messages for the end of the history."""
    thought: str | None = None
    """For the model to go on from, as if it had finished it."""
    prompt_tokens: int | None = None
    """Of the new prompt, where the last generation tells that."""
    wrap_up: str | None = None
    """The words that end its thought if that is cut, where they are not the usual ones."""
    reply_schema: Json | None = None
    """A JSON schema that the server's grammar should hold the answer to."""
    delay: float = 0
    """Seconds to wait before it is sent."""
    waits_its_turn: bool = False
    """Turns that ran out of a shared cache together would do so again, unless they go one at a time."""
    retract: bool = False
    """Whether to drop what was released. That is asked only where the client is still waiting for all of it."""
    follows_in_place: bool = False
    """Whether the server was to end the thought in place, and didn't."""
    is_steered: bool = False
    """Whether the notes show the model its thought, so that its thinking is turned off."""
    is_sampled: bool = False
    """Whether a temperature of 0 is left out, since the model would only fail in the same way again."""
    takes_only_calls: bool = False

    def within(self, bounds: Bounds) -> Bounds:
        """This generation is our idea, so it is taken to an answer whatever the client chose."""
        budget = bounds.budget
        # A thought that can't be continued has to end by itself, and so needs a budget of its own.
        if budget and bounds.traits.can_carry_on and not self.is_steered:
            budget = max(budget - self.spent_thinking, 1)
        if self.takes_only_calls:
            bounds = bounds.waiting_longer() if bounds.words_before_call else bounds.waiting_for_call()
        return replace(
            bounds,
            budget=budget,
            wants_answer=True,
            wrap_up=self.wrap_up or bounds.wrap_up,
            follows_thought=self.thought is not None,
            is_steered=self.is_steered,
            takes_only_calls=self.takes_only_calls,
        )


@dataclass(frozen=True)
class End:
    finish_reason: str
    opening: str = ""
    """What a whole reply starts with, and its stream lacked."""


@dataclass(frozen=True)
class Fail:
    error: Exception


Move = Delta | RenderPrompt | EndThought | Generate | End | Fail
