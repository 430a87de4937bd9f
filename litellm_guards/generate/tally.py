"""Counts a generation's tokens, and says when they have reached its limit."""

from math import inf

from litellm_guards.core.causes import Cause
from litellm_guards.core.report import Cut, Part
from litellm_guards.generate.delta import Delta
from litellm_guards.generate.events import Finish
from litellm_guards.generate.usage import Usage
from litellm_guards.prepare.bounds import Bounds
from litellm_guards.prepare.limit import NEAR_EMPTY_TOKENS, Limit

_SPARE_DELTAS = 8  # a tool call's header takes deltas that are no tokens
_WORST_ESTIMATE = 4  # no estimate is this many times the truth
_NEAR_THE_EDGE = 64


class Tally:
    def __init__(self, bounds: Bounds, earlier: "Tally | None" = None) -> None:
        """A cut is told in the whole turn's figures, which start from those of the `earlier` generation."""
        self.thinking = 0
        self.output = 0
        self.prompt = bounds.counted_prompt
        self.budget_with_answer = bounds.budget_with_answer()
        """The budget of a thought that will be carried on."""
        self._at_least = 0  # the output, with each estimated delta taken as one token
        self._hidden = 0
        self._is_estimated = False
        self._before: tuple[int, int] = (earlier.turn_thinking, earlier.turn_output) if earlier else (0, 0)
        self._room = bounds.room
        self._bounds = bounds

    @property
    def turn_thinking(self) -> int:
        return self._before[0] + self.thinking

    @property
    def turn_output(self) -> int:
        return self._before[1] + self.output

    @property
    def tokens_left(self) -> float:
        limit = self._bounds.limit
        return (limit.tokens if limit else self._room or self._bounds.live_window or inf) - self.output

    @property
    def limit_left(self) -> Limit | None:
        return self._bounds.limit and Limit(self._bounds.limit.tokens - self.output, self._bounds.limit.cause)

    @property
    def servers_tokens_left(self) -> float:
        """Until the server itself ends the generation."""
        limit = self._bounds.limit
        return min(limit.tokens if limit and self._server_has_limit else inf, self._room or inf) - self.output

    @property
    def _server_has_limit(self) -> bool:
        return bool(self._bounds.limit and self._bounds.limit.sent and not self._bounds.limit_has_slack)

    def add(self, delta: Delta) -> None:
        self.output += delta.tokens
        if delta.is_counted:
            self._at_least += delta.tokens
        elif delta.tokens:
            self._at_least, self._is_estimated = self._at_least + 1, True

    def hide(self, tokens: int, thinking: int) -> None:
        """Take back tokens that the client never sees, and put the thinking back to what it was."""
        self._hidden += tokens
        self.output, self._at_least, self.thinking = self.output - tokens, self._at_least - tokens, thinking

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
        self.output = self._at_least = usage.output - self._hidden
        self._is_estimated = False

    def thought_cut(self, cause: Cause, budget: int | None = None) -> Cut:
        return Cut(cause, self._before[0] + (budget or self.thinking), self.turn_thinking, Part.THOUGHT)

    def cut_while_writing(self, part: Part) -> Cut | None:
        """The server enforces a limit that was sent. We enforce one that wasn't, or that it ignores."""
        limit = self._bounds.limit
        if limit is None or self.output < limit.tokens:
            return None
        if self._server_has_limit:
            is_past = self._at_least > limit.tokens + _SPARE_DELTAS
        else:
            may_estimate = not self._bounds.traits.is_known and part is not Part.CALL
            is_past = may_estimate or self._at_least >= limit.tokens or self.output >= _WORST_ESTIMATE * limit.tokens
        return self._cut(limit.cause, limit.tokens, part) if is_past else None

    def cut_at_finish(self, finish: Finish, part: Part, *, call_is_torn: bool) -> Cut | None:
        """A finish is a cut when it says `length`, or when a call ran into a limit, whatever it says."""
        bounds, limit, usage = self._bounds, self._bounds.limit, finish.usage
        context = usage.prompt + usage.output if usage and usage.prompt is not None else None
        spare = None if bounds.live_window is None or context is None else bounds.live_window - context
        unseen = 0 if bounds.limit_has_slack else self._hidden
        if finish.reason != "length":
            output = unseen + (self.output if call_is_torn else self._at_least)
            at_limit = limit and limit.sent and output >= limit.tokens
            at_edge = spare is not None and spare <= bounds.traits.margin + (_SPARE_DELTAS if call_is_torn else 1)
            if part is not Part.CALL or not (at_limit or at_edge):
                return None
        if limit and (self.output + unseen >= limit.tokens or (limit.sent and context is None)):
            return self._cut(limit.cause, limit.tokens, part)
        # Short of any limit of ours. With room to spare it is the server's own cap, unless our window is stale.
        is_cap = spare is not None and spare > _NEAR_THE_EDGE and self.turn_output > NEAR_EMPTY_TOKENS
        return self._cut(Cause.OUTPUT_CAP if is_cap else Cause.CONTEXT_WINDOW, self.output, part)

    def _cut(self, cause: Cause, limit: int, part: Part) -> Cut:
        return Cut(cause, self._before[1] + limit, self.turn_output, part)
