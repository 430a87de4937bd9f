"""The limits and switches that one generation runs under. The defaults bound nothing."""

from dataclasses import dataclass, field, replace

from litellm_guards.rules.request.limit import STARVED_LIMIT, Limit
from litellm_guards.rules.traits import InPlace, Traits
from litellm_guards.rules.wording import WRAP_UP
from litellm_guards.settings import Settings

_MOST_WORDS = 512
ALL_OFF = Settings(max_silence_seconds=0, max_repeats=0, loop_detection=False, rescue=False)
"""For a generation that the guard only passes on."""


@dataclass(frozen=True)
class Bounds:
    """The planner makes these for each generation, and the `TurnLoop` holds the generation to them."""

    settings: Settings = ALL_OFF
    """The request's. For the output limit and the thinking budget, go by `limit` and `budget`."""
    traits: Traits = field(default_factory=Traits)
    limit: Limit | None = None
    budget: int = 0
    """For thinking, in tokens. 0 is none."""
    wants_answer: bool = False
    """Whether a cut thought should be carried on."""
    wrap_up: str = WRAP_UP
    follows_thought: bool = False
    """Whether the generation goes on from a thought that was ended for it, and so should begin with its answer."""
    is_steered: bool = False
    """Whether the model has been shown its cut thought, and told to answer."""
    in_place: InPlace | None = None
    """How the request has prepared the server to end that thought itself."""
    limit_has_slack: bool = False
    """Whether the limit was sent higher than it is, for the tokens that ending a thought in place takes."""
    words_before_call: int = 0
    """Where the turn needs a call: how many tokens of other text are waited out. Under `tool_choice: required`,
    llama.cpp lets a model write words, but never stop."""
    takes_only_calls: bool = False
    """Whether an earlier answer stands, so that the client gets nothing of this generation but its calls."""
    is_stuck: bool = False
    """Whether the model has repeated one call for so long that it may make no more."""
    live_window: int | None = None
    """The server's own, before `context_cap`."""
    counted_prompt: int | None = None
    room: int | None = None
    """The window less the prompt, where the prompt was counted."""
    likely_room: int | None = None
    """A guess at it, where the prompt was not. It ends a thought in time for an answer, and limits nothing else."""
    may_overflow: bool = False
    """Whether the prompt could not be counted, and by our estimate may not fit."""

    def waiting_for_call(self) -> "Bounds":
        """With half of the limit at most, which leaves room to ask for the call."""
        words = _MOST_WORDS
        if self.limit:
            words = min(words, self.limit.tokens // 2 + 1)
        return replace(self, words_before_call=words)

    def waiting_longer(self) -> "Bounds":
        """For the last try at a call that is demanded. This model may just be a wordy one."""
        return replace(self, words_before_call=8 * _MOST_WORDS)

    @property
    def hides_thought(self) -> bool:
        """Whether the client has had the end of a thought, and gets no more of it."""
        return self.follows_thought or self.is_steered

    def budget_with_answer(self, room: int | None = None) -> int:
        """The budget, lowered until it leaves a quarter of the limit: at least 256 tokens, at most 4,096."""
        room = room or self.room or self.likely_room
        limit = room or 0
        if self.limit and self.limit.tokens:
            limit = min(self.limit.tokens, room or self.limit.tokens)
        if limit <= STARVED_LIMIT:
            return self.budget

        for_answer = max(limit // 4, 256)
        for_answer = min(for_answer, limit // 2, 4096)
        for_thought = limit - for_answer
        if self.budget:
            return min(self.budget, for_thought)
        return for_thought
