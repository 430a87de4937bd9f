"""One turn: fed events and the time, it answers with a cut or with nothing.

    WAITING ──► THINKING ◄──► ANSWERING ◄──► CALLING
                    │
                    └─ cut with carry_on ──► CARRYING ──► ANSWERING, CALLING

    any state ── Finish, or any other cut ──► ENDED

The rules:

1. The budget and loop detection judge a turn only while it is THINKING. All its thoughts share one budget.
2. A thought is carried on once at most, and only while nothing else has been written. Such a thought is cut early
   enough to leave tokens and time for its answer.
3. A turn that was carried on and thinks again, or ends with nothing, ends by the cut that it already had.
4. The deadline cuts in every state but WAITING: with nothing to keep, that is a time-out and not a cut.
5. The limit is the server's to enforce. The turn enforces one that wasn't sent, or that the server ignores.
6. A finish is a cut when it says `length`, or when a tool call ran into the limit, whatever it says.

An ENDED turn goes on counting what it is fed, and decides nothing more.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from litellm_guards.core.events import Answer, Call, Event, Finish, Thought
from litellm_guards.core.fit import STARVED_LIMIT, Limit
from litellm_guards.core.loops import LoopDetector
from litellm_guards.core.report import Cause, Cut, Part

THINKING_SHARE_OF_DEADLINE = 0.7
_SPARE_DELTAS = 8  # a tool call's header takes deltas that are no tokens


class State(Enum):
    WAITING = auto()
    THINKING = auto()
    CARRYING = auto()
    ANSWERING = auto()
    CALLING = auto()
    ENDED = auto()


@dataclass(frozen=True)
class Bounds:
    limit: Limit | None = None
    budget: int = 0
    seconds: float = 0
    detect_loops: bool = False
    carry_on: bool = False
    live_window: int | None = None

    @property
    def budget_with_answer(self) -> int:
        """The budget, lowered until it leaves an answer a quarter of the limit: at least 256 tokens, at most 4,096."""
        if self.limit is None or self.limit.tokens <= STARVED_LIMIT:
            return self.budget
        limit = self.limit.tokens
        most = limit - min(max(limit // 4, 256), limit // 2, 4096)
        return min(self.budget or most, most)


class Turn:
    def __init__(self, bounds: Bounds, started: float) -> None:
        self.bounds = bounds
        self.state = State.WAITING
        self.thinking = 0
        self.output = 0
        self.answered = False
        """Whether it has written anything but thought."""
        self._started = started
        self._part = Part.THOUGHT
        self._deltas = 0
        self._budget_with_answer = bounds.budget_with_answer
        self._carried: Cut | None = None
        self._loops = LoopDetector() if bounds.detect_loops else None

    @property
    def alarm(self) -> float | None:
        """When silence would end the wait: feed no events then, as a tick."""
        return self._started + self._seconds if self.bounds.seconds else None

    @property
    def tokens_to_cut(self) -> float:
        """How much more the model can write before a cut that can be foreseen."""
        limit = self.bounds.limit
        to_limit = limit.tokens - self.output if limit and not limit.sent else float("inf")
        thinks = self.state is State.THINKING and self._budget
        return min(to_limit, self._budget - self.thinking) if thinks else to_limit

    @property
    def is_writing(self) -> bool:
        return self.state in (State.THINKING, State.ANSWERING, State.CALLING)

    def feed(self, events: Iterable[Event], now: float, *, last: bool = False) -> Cut | None:
        """Take the events of one chunk. It is judged whole, so one that ends a thought is never cut for it.

        `last` says that the server has finished, and that only its `Finish` is still to come.
        """
        cut, output = None, self.output
        for event in events:
            self.output = event.output
            if isinstance(event, Thought):
                self.thinking += event.tokens
            if self.state is not State.ENDED:
                cut = self._take(event)
        self._deltas += self.output > output
        if self.state is State.ENDED or last:
            return cut
        cut = self._judge(now)
        if cut and cut.carry_on:
            self.state, self._carried = State.CARRYING, cut
        elif cut:
            self.state = State.ENDED
        return cut

    def give_up(self) -> Cut:
        """End a turn that could not be carried on."""
        assert self._carried is not None
        self.state = State.ENDED
        return replace(self._carried, carry_on=False)

    def _take(self, event: Event) -> Cut | None:
        carrying = self.state is State.CARRYING
        match event:
            case Finish():
                self.state = State.ENDED
                return self.give_up() if carrying else self._judge_finish(event)
            case Thought(text) if carrying:
                return self.give_up() if text.strip() else None
            case Thought(text):
                self.state, self._part = State.THINKING, Part.THOUGHT
                if self._loops:
                    self._loops.feed(text, self.thinking)
            case Answer(text) if text.strip():
                self.state, self._part, self.answered = State.ANSWERING, Part.ANSWER, True
            case Answer() if self.state in (State.WAITING, State.THINKING):
                self.state, self._part = State.ANSWERING, Part.ANSWER
            case Call():
                self.state, self._part, self.answered = State.CALLING, Part.CALL, True
        return None

    @property
    def _may_carry_on(self) -> bool:
        return self.bounds.carry_on and not self.answered and self._carried is None

    @property
    def _budget(self) -> int:
        return self._budget_with_answer if self._may_carry_on else self.bounds.budget

    @property
    def _seconds(self) -> float:
        early = self.state is State.THINKING and self._may_carry_on
        return self.bounds.seconds * (THINKING_SHARE_OF_DEADLINE if early else 1)

    def _judge(self, now: float) -> Cut | None:
        if self.state is State.WAITING:
            return None
        limit, seconds = self.bounds.limit, self.bounds.seconds
        in_time = not seconds or now < self._started + seconds
        has_room = limit is None or self.output < limit.tokens
        carry_on = self.state is State.THINKING and self._may_carry_on and in_time and has_room
        if self.state is State.THINKING:
            if self._budget and self.thinking >= self._budget:
                return Cut(Cause.THINKING_BUDGET, self._budget, self.thinking, self._part, carry_on)
            if self._loops and self._loops.found:
                return Cut(Cause.LOOP, self.thinking, self.thinking, self._part, carry_on)
        if seconds and now >= self._started + self._seconds:
            return Cut(Cause.DEADLINE, seconds, round(now - self._started, 2), self._part, carry_on)
        # Deltas, since an estimate of the output could be ahead of a server that is doing its job.
        if limit and not has_room and (not limit.sent or self._deltas > limit.tokens + _SPARE_DELTAS):
            return Cut(limit.cause, limit.tokens, self.output, self._part)
        return None

    def _judge_finish(self, finish: Finish) -> Cut | None:
        limit, window = self.bounds.limit, self.bounds.live_window
        at_limit = limit is not None and finish.output >= limit.tokens
        at_edge = window is not None and finish.context is not None and finish.context >= window - 1
        if finish.reason != "length" and not (self._part is Part.CALL and (at_limit or at_edge)):
            return None
        if limit and (at_limit or (limit.sent and finish.context is None)):
            return Cut(limit.cause, limit.tokens, finish.output, self._part)
        # Short of any limit of ours: the window, unless it plainly has room and the server has a cap of its own.
        has_room = window is not None and finish.context is not None and finish.context < window // 2
        cause = Cause.OUTPUT_CAP if has_room and not (limit and limit.sent) else Cause.CONTEXT_WINDOW
        return Cut(cause, finish.output, finish.output, self._part)
