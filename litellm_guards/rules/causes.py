"""The one table of causes: each reason for which a turn is cut or rescued, with all that is known of it.

A new cause needs a name in `Cause` and a row in `_FACTS`. The log, the metrics, `report` and `why` then tell of it.
"""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    THINKING_BUDGET = "thinking_budget"
    ANSWER_ROOM = "answer_room"
    LOOP = "loop"
    DEADLINE = "deadline"
    OUTPUT_CAP = "output_cap"
    CONTEXT_WINDOW = "context_window"
    CLIENT_LIMIT = "client_limit"
    EMPTY = "empty"
    LEAKED_CALL = "leaked_call"
    BROKEN_CALL = "broken_call"
    INVALID_CALL = "invalid_call"
    NO_CALL = "no_call"
    CACHE_FULL = "cache_full"
    STALL = "stall"

    @property
    def facts(self) -> "Facts":
        return _FACTS[self]

    @property
    def is_rescue(self) -> bool:
        """Whether the turn died by itself, and not at a limit of ours."""
        return self.facts.rescue is not None


@dataclass(frozen=True)
class Facts:
    happened: str
    """For the user, in `why`. It may name the cut's {limit}, what was {used}, and the {part} that was being written."""
    setting: str = "The setting rescue turns such rescues on or off."
    """For the user: what governs it."""
    rescue: str | None = None
    """For the user: how such a turn is saved, worded to follow both "The guard" and "The guard would have".
    This is what makes a cause a rescue: a limit has None."""
    told_to_model: str | None = None
    """Ends "Your reply was cut off because". None where no message can help: a full window needs compaction."""
    leaves_room_to_answer: bool = False
    """Whether a thought that is cut for this can still be carried on to an answer."""
    spoils_answer: bool = False
    """Whether the words before such a cut are no answer."""
    recurs_unless_sampled: bool = False
    """Whether a retry at temperature 0 would fail in the same way."""


_FACTS = {
    Cause.THINKING_BUDGET: Facts(
        happened="The model used up its thinking budget of {limit} tokens.",
        setting="The setting is max_thinking_tokens. effort_budgets or a budget in the request can lower it.",
        told_to_model="it used up its thinking budget",
        leaves_room_to_answer=True,
    ),
    Cause.ANSWER_ROOM: Facts(
        happened=(
            "After {used} tokens of thinking, the model reached the part of its output limit that is kept for the "
            "answer."
        ),
        setting=(
            "A higher thinking budget would not help. Raise the client's max_tokens, max_output_tokens or the context "
            "window, whichever is lowest."
        ),
        told_to_model="it was about to reach the output limit",
        leaves_room_to_answer=True,
    ),
    Cause.LOOP: Facts(
        happened="The model kept repeating itself in its {part}.",
        setting="The setting is loop_detection for text, and max_repeats for tool calls.",
        told_to_model="it kept repeating itself",
        leaves_room_to_answer=True,
        spoils_answer=True,
        recurs_unless_sampled=True,
    ),
    Cause.DEADLINE: Facts(
        happened="The turn ran out of time in the model's {part}, after {used} of its {limit} seconds.",
        setting="The setting is max_turn_seconds.",
        told_to_model="it ran out of time",
        leaves_room_to_answer=True,
    ),
    Cause.OUTPUT_CAP: Facts(
        happened="The model reached the cap of {limit} output tokens in its {part}.",
        setting=(
            "The setting is max_output_tokens. If that is higher, the cap is the server's own, such as llama.cpp's -n."
        ),
        told_to_model="it reached the output limit",
    ),
    Cause.CONTEXT_WINDOW: Facts(
        happened="The context window filled up in the model's {part}, after {used} tokens of output.",
        setting=(
            "Compact the conversation, or start the server with a larger window. context_cap can hold the window lower."
        ),
    ),
    Cause.CLIENT_LIMIT: Facts(
        happened="The model reached the client's own limit of {limit} output tokens in its {part}.",
        setting="That is max_tokens in the request or in the deployment's litellm_params, and no setting of the guard.",
        told_to_model="it reached the output limit",
    ),
    Cause.EMPTY: Facts(
        happened="The model stopped with no answer and no tool call.",
        rescue="had the model go on, to get an answer",
        recurs_unless_sampled=True,
    ),
    Cause.LEAKED_CALL: Facts(
        happened="The model wrote what looks like a tool call as text, and the server did not parse it.",
        setting=(
            "The setting rescue turns such rescues on or off. If this is frequent, give the server a tool parser that "
            "fits the model."
        ),
        rescue="turned it into a real call, and where there was any doubt the model had the last word",
    ),
    Cause.BROKEN_CALL: Facts(
        happened="The server could not parse the model's tool call.",
        rescue="told the model what went wrong, and had it try again",
    ),
    Cause.INVALID_CALL: Facts(
        happened="The model made a tool call that the declared tools rule out.",
        rescue="repaired the call, or had the model correct it",
    ),
    Cause.NO_CALL: Facts(
        happened="The model made no tool call, though it had announced one or tool_choice demanded one.",
        rescue="asked the model for the call",
        spoils_answer=True,
    ),
    Cause.CACHE_FULL: Facts(
        happened="The server's slots share one KV cache, and ran out of it together. Alone, this request fits.",
        setting=(
            "The setting rescue turns such rescues on or off. If this is frequent, give llama-server a larger -c or "
            "fewer slots with -np."
        ),
        rescue="sent the request again",
    ),
    Cause.STALL: Facts(
        happened="The server sent nothing for {used} seconds, in the middle of the model's {part}.",
        setting="The setting is max_silence_seconds.",
        spoils_answer=True,
    ),
}

RESCUES = tuple(cause for cause in Cause if cause.is_rescue)


def facts_of(name: str) -> Facts:
    """By a name from a turn's record, which a later release may have written."""
    if name in _FACTS:
        return Cause(name).facts
    return Facts("The turn had a fault that this release of the command doesn't know.", setting="")
