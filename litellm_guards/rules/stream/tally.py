"""Counts a generation's tokens, and says when they have reached its limit."""

from math import inf

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.request.limit import NEAR_EMPTY_TOKENS, Limit
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.events import Finish, Usage

_SPARE_DELTAS = 8  # a tool call's header takes deltas that are no tokens
_WORST_ESTIMATE = 4  # no estimate is this many times the truth
_NEAR_THE_EDGE = 64  # tokens from the end of the context window


class Tally:
    """The tokens of one generation. Its `Transcript` adds to it, and the `Generation` asks it for cuts.

    A cut is told in the whole turn's figures, which start from those of the `earlier` generation.
    """

    def __init__(self, bounds: Bounds, earlier: "Tally | None" = None) -> None:
        self.thinking = 0
        self.output = 0
        """All that the model has written, thinking included. It is an estimate where the server gives no count."""
        self.prompt = bounds.counted_prompt
        self.budget_with_answer = bounds.budget_with_answer()
        """The budget of a thought that will be carried on."""
        self._bounds = bounds
        self._room = bounds.room
        self._earlier_thinking: int = earlier.turn_thinking if earlier else 0
        self._earlier_output: int = earlier.turn_output if earlier else 0
        # The output, with each estimated delta taken as one token.
        self._least_output = 0
        self._is_estimated = False
        # Tokens that the server wrote while it ended a thought in place, and that the client never sees.
        self._hidden = 0

    @property
    def turn_thinking(self) -> int:
        return self._earlier_thinking + self.thinking

    @property
    def turn_output(self) -> int:
        return self._earlier_output + self.output

    @property
    def tokens_left(self) -> float:
        limit = self._bounds.limit
        if limit:
            return limit.tokens - self.output
        most = self._room or self._bounds.live_window or inf
        return most - self.output

    @property
    def limit_left(self) -> Limit | None:
        limit = self._bounds.limit
        if limit is None:
            return None
        return Limit(limit.tokens - self.output, limit.cause)

    @property
    def servers_tokens_left(self) -> float:
        """Until the server itself ends the generation."""
        most = self._room or inf
        limit = self._bounds.limit
        if limit and self._server_enforces(limit):
            most = min(most, limit.tokens)
        return most - self.output

    def add(self, delta: Delta) -> None:
        self.output += delta.tokens
        if delta.is_counted:
            self._least_output += delta.tokens
        elif delta.tokens:
            self._least_output += 1
            self._is_estimated = True

    def hide(self, tokens: int, thinking: int) -> None:
        """Take back tokens that the client never sees, and put the thinking back to what it was."""
        self._hidden += tokens
        self.output -= tokens
        self._least_output -= tokens
        self.thinking = thinking

    def learn_prompt(self, tokens: int) -> None:
        self.prompt = tokens
        if self._room is None and self._bounds.live_window:
            self._room = self._bounds.live_window - tokens
            self.budget_with_answer = self._bounds.budget_with_answer(self._room)

    def take_servers_count(self, usage: Usage | None) -> None:
        if usage is None:
            return
        if self._is_estimated and self.output:
            self.thinking = round(self.thinking * usage.output / self.output)
        self.output = usage.output - self._hidden
        self._least_output = self.output
        self._is_estimated = False

    # Cuts

    def thought_cut(self, cause: Cause, budget: int | None = None) -> Cut:
        limit = self._earlier_thinking + (budget or self.thinking)
        return Cut(cause, limit, self.turn_thinking, Part.THOUGHT)

    def cut_while_writing(self, part: Part) -> Cut | None:
        """The server enforces a limit that was sent. We enforce one that wasn't, or that it ignores."""
        limit = self._bounds.limit
        if limit is None or self.output < limit.tokens:
            return None
        if not self._is_surely_past(limit, part):
            return None
        return self._cut(limit.cause, limit.tokens, part)

    def cut_at_finish(self, finish: Finish, part: Part, *, call_is_torn: bool) -> Cut | None:
        """A finish is a cut when it says `length`, or when a call ran into a limit, whatever it says."""
        context = _context_tokens(finish.usage)
        spare = None
        if context is not None and self._bounds.live_window is not None:
            spare = self._bounds.live_window - context

        call_ran_out = part is Part.CALL and self._has_run_out(spare, call_is_torn=call_is_torn)
        if finish.reason != "length" and not call_ran_out:
            return None

        limit = self._bounds.limit
        if limit and self.output + self._hidden_within_limit >= limit.tokens:
            return self._cut(limit.cause, limit.tokens, part)
        # With no count from the server, the limit that it was sent is the likeliest cause.
        if limit and limit.sent and context is None:
            return self._cut(limit.cause, limit.tokens, part)
        # Room to spare points to a cap of the server's own. Next to no output points to a window that we have wrong.
        if spare is not None and spare > _NEAR_THE_EDGE and self.turn_output > NEAR_EMPTY_TOKENS:
            return self._cut(Cause.OUTPUT_CAP, self.output, part)
        return self._cut(Cause.CONTEXT_WINDOW, self.output, part)

    def _server_enforces(self, limit: Limit) -> bool:
        return limit.sent and not self._bounds.limit_has_slack

    def _is_surely_past(self, limit: Limit, part: Part) -> bool:
        """For an `output` that has reached the limit, but may be an estimate."""
        if self._server_enforces(limit):
            return self._least_output > limit.tokens + _SPARE_DELTAS
        # An unknown server may never give a count, so there the estimate has to do. But it never tears a call.
        if not self._bounds.traits.is_known and part is not Part.CALL:
            return True
        return self._least_output >= limit.tokens or self.output >= _WORST_ESTIMATE * limit.tokens

    def _has_run_out(self, spare: int | None, *, call_is_torn: bool) -> bool:
        """Whether the output has reached the server's limit, or the end of a window that has `spare` tokens left."""
        # A call that is not whole points to a cut already, so less proof is needed.
        if call_is_torn:
            output = self.output
            edge = _SPARE_DELTAS
        else:
            output = self._least_output
            edge = 1

        limit = self._bounds.limit
        if limit and limit.sent and output + self._hidden_within_limit >= limit.tokens:
            return True
        return spare is not None and spare <= self._bounds.traits.margin + edge

    @property
    def _hidden_within_limit(self) -> int:
        """The hidden tokens count towards the server's limit, unless that was sent higher to make up for them."""
        return 0 if self._bounds.limit_has_slack else self._hidden

    def _cut(self, cause: Cause, limit: int, part: Part) -> Cut:
        return Cut(cause, self._earlier_output + limit, self.turn_output, part)


def _context_tokens(usage: Usage | None) -> int | None:
    if usage is None or usage.prompt is None:
        return None
    return usage.prompt + usage.output
