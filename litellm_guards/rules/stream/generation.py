"""One generation: it is fed the server's events, releases what the client may have, and says when it has ended.

1. The budget cuts only a thought. One that will be carried on is cut early enough to leave room and time to answer.
2. Content is an answer until something shows that it is a thought.
3. Silence before the first token is no stall. With no token at all, the deadline is a time-out and not a cut.
4. No call is released. The whole ones are in the `Ended`, for the turn to deliver together.
"""

from dataclasses import replace
from enum import Enum, auto
from math import inf

from litellm_guards.rules import Json, families, request
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.stream.delta import Call, Delta
from litellm_guards.rules.stream.ended import BROKEN_OFF, Ended, OutOfTime
from litellm_guards.rules.stream.events import Broken, Finish, Tick
from litellm_guards.rules.stream.fragments import before_loop, loop_cut
from litellm_guards.rules.stream.tally import Tally
from litellm_guards.rules.stream.timing import Timing
from litellm_guards.rules.stream.transcript import Transcript
from litellm_guards.rules.traits import InPlace

_SHORT_ANSWER_TOKENS = 32
_UNCOUNTED_TOKENS = 8  # a server that fails on a call doesn't send the last of its tokens


class Need(Enum):
    """How much it matters whether the template opened a thought, which only the rendered prompt shows."""

    ROUTINE = auto()
    """Nothing points to a thought, but the turn would be an empty one if it were."""
    BRIEF = auto()
    """It changes how the text is reported, which is worth a short wait."""
    DECISIVE = auto()
    """It decides whether the generation is cut."""


class Generation:
    """One response of the server. The `TurnLoop` feeds it, and looks at `ended` after each event."""

    def __init__(self, bounds: Bounds, body: Json, tools: Tools, tally: Tally, timing: Timing) -> None:
        self.bounds = bounds
        self.tally = tally
        self.timing = timing
        self.ended: Ended | None = None
        self.has_finish = False
        """Whether the server has ended it in good order."""
        self.opening = ""
        """The marker with which the template has opened a thought, and which the stream therefore lacks."""
        self._body = body
        self._tools = tools
        # After a prefill, or a thought that was ended for it, there is no new thought to open or to carry on.
        self._starts_afresh = not (request.is_prefilled(body) or bounds.hides_thought)
        can_see_prompt = bounds.traits.can_render and bool(body["messages"])
        may_be_open = self._starts_afresh and can_see_prompt and not request.has_grammar(body)
        self.transcript = Transcript(bounds, body, tools, tally, may_be_open=may_be_open)

    @property
    def alarm(self) -> float:
        return min(self._deadline, self._stalls_at)

    @property
    def tokens_to_cut(self) -> float:
        """How many more the model can surely write. Zero before its first token, or an answer that is awaited."""
        transcript = self.transcript
        if self.timing.last_token_at is None or (self.bounds.hides_thought and not transcript.has_answer):
            return 0
        tokens = self.tally.tokens_left
        is_answering = transcript.has_answer and transcript.part is not Part.THOUGHT and not transcript.bare
        if self._budget and not is_answering:
            maybe_thinking = transcript.bare.tokens if transcript.bare else 0
            tokens = min(tokens, self._budget - self.tally.thinking - maybe_thinking)
        return max(tokens, 0)

    def seconds_to_cut(self, now: float) -> float:
        """How long it will be until a cut that can be foreseen."""
        to_deadline = self._deadline - now
        tokens = self.tokens_to_cut
        if tokens == inf:
            return to_deadline
        return min(tokens * self.timing.seconds_per_token, to_deadline)

    def can_end_in_place(self, cut: Cut) -> bool:
        """That is better than a second request, which would wait in the server's queue again."""
        if self.bounds.in_place is InPlace.AT_BUDGET:
            return cut.cause in (Cause.THINKING_BUDGET, Cause.ANSWER_ROOM)
        return self.bounds.in_place is InPlace.ON_DEMAND

    # Telling an answer from a thought that the template opened

    def need_for_prompt(self, event: Delta | Finish | Broken | Tick, now: float) -> Need | None:
        """Whether the rendered prompt must be seen before this event is taken. None where it decides nothing yet."""
        text = event.content if isinstance(event, Delta) else ""
        bare = self.transcript.bare
        if bare is None:
            is_first_text = self.transcript.may_be_open and isinstance(event, Delta) and not event.thought
            if is_first_text and families.has_bare_close(text):
                return Need.BRIEF
            return None
        if bare.is_closed_by(text):
            return Need.BRIEF

        if isinstance(event, Finish):
            if event.reason == "length":
                return Need.BRIEF
            if bare.tokens >= _SHORT_ANSWER_TOKENS or self.transcript.is_holding:
                return Need.ROUTINE
            return None

        # The generation is about to end whatever it is, so the client should not wait long.
        tokens = event.tokens if isinstance(event, Delta) else 0
        if isinstance(event, Tick) or now >= self.timing.deadline or 0 < tokens >= self.tally.tokens_left:
            return Need.BRIEF
        if not tokens:
            return None
        # Whether it is cut now, and how, turns on what it is.
        is_over_budget = 0 < self._budget <= bare.tokens + tokens
        if is_over_budget or bare.loops.found or now >= self._deadline or self.transcript.has_rambled:
            return Need.DECISIVE
        return None

    def learn_prompt_end(self, text: str) -> list[Delta]:
        self.opening = families.opening_of(text)
        return self.transcript.settle(families.opened_by(text))

    # Events

    def feed(self, event: Delta | Finish | Broken | Tick, now: float) -> list[Delta]:
        """Return what may go to the client."""
        if isinstance(event, Delta):
            return self.add(event, now)
        if isinstance(event, Tick):
            return self._tick(now)
        if isinstance(event, Finish):
            return self._finish(event)
        return self._fail(event)

    def add(self, delta: Delta, now: float, *, may_cut: bool = True) -> list[Delta]:
        if delta.tokens:
            self.timing.add(delta.tokens, now)
        elif now >= self._stalls_at and not (delta.thought or delta.content or delta.calls):
            return self._tick(now)

        transcript = self.transcript
        released = transcript.add(delta)
        if self.ended or not may_cut:
            return released
        if self.bounds.follows_thought and transcript.has_thought and not transcript.has_answer:
            return self._end("length")  # the model would not leave its thought
        if delta.is_last or self.timing.last_token_at is None:
            return released
        cut = self._cut_due(now)
        if cut:
            released += self._end("length", cut)
        return released

    def _tick(self, now: float) -> list[Delta]:
        if now < self.alarm:
            return []
        if self.timing.last_token_at is None:
            error = OutOfTime(f"no token came within max_turn_seconds ({self.bounds.settings.max_turn_seconds:g} s)")
            return self._end("error", broken=Broken(error))
        if now >= self._deadline:
            return self._end("length", self._deadline_cut(now))
        silence = self.bounds.settings.max_silence_seconds
        seconds = round(now - self.timing.last_token_at, 2)
        error = OutOfTime(f"the model's server was silent for {seconds:g} s, past max_silence_seconds ({silence:g} s)")
        return self._end("error", Cut(Cause.STALL, silence, seconds, self.transcript.part), Broken(error))

    def _finish(self, finish: Finish) -> list[Delta]:
        self.has_finish = True
        self.tally.take_servers_count(finish.usage)
        if finish.reason == "repetition":  # the server's own loop detection
            return self._end("length", self._loop_cut())
        cut = self.tally.cut_at_finish(finish, self.transcript.part, call_is_torn=self.transcript.calls.latest_is_torn)
        if cut:
            return self._end("length", cut)
        return self._end(finish.reason)

    def _fail(self, broken: Broken) -> list[Delta]:
        # Such a server also fails on the half of a call that the output limit left. That is a cut, and no error.
        may_be_on_a_call = self.bounds.traits.fails_on_bad_calls and request.may_call(self._body)
        is_at_limit = self.tally.output > 0 and self.tally.tokens_left <= _UNCOUNTED_TOKENS
        if may_be_on_a_call and broken.status == 500 and is_at_limit:
            self.transcript.part = Part.CALL
            self.transcript.calls.move_on()
            return self._finish(Finish("length"))
        return self._end("error", broken=broken)

    # Cutting

    def _cut_due(self, now: float) -> Cut | None:
        transcript = self.transcript
        if transcript.calls.is_looping:
            return loop_cut(self.bounds.settings.max_repeats)
        if transcript.part is Part.THOUGHT and 0 < self._budget <= self.tally.thinking:
            cause = Cause.THINKING_BUDGET if self._budget == self.bounds.budget else Cause.ANSWER_ROOM
            return self.tally.thought_cut(cause, self._budget)
        if transcript.has_rambled and not transcript.bare:
            return Cut(Cause.NO_CALL, None, None, Part.ANSWER)
        if transcript.is_looping:
            return self._loop_cut()
        if now >= self.timing.deadline or (now >= self._deadline and not transcript.bare):
            return self._deadline_cut(now)
        return self.tally.cut_while_writing(transcript.part)

    def _deadline_cut(self, now: float) -> Cut:
        used = round(now - self.timing.started, 2)
        return Cut(Cause.DEADLINE, self.bounds.settings.max_turn_seconds, used, self.transcript.part)

    def _loop_cut(self) -> Cut:
        if self.transcript.part is Part.THOUGHT:
            return self.tally.thought_cut(Cause.LOOP)
        return Cut(Cause.LOOP, None, None, self.transcript.part)

    @property
    def _wants_answer(self) -> bool:
        """Whether an answer would follow a cut thought. Bare content would be that thought, and so is no answer."""
        has_answer = self.transcript.has_answer and not self.transcript.bare
        return self.bounds.wants_answer and self._starts_afresh and not has_answer

    @property
    def _budget(self) -> int:
        """For the thought, as things stand. 0 is none."""
        if self.bounds.follows_thought and not self.transcript.has_answer:
            return 0
        return self.tally.budget_with_answer if self._wants_answer else self.bounds.budget

    @property
    def _deadline(self) -> float:
        """Earlier for a thought that an answer should follow."""
        may_be_thinking = self.transcript.part is Part.THOUGHT or self.transcript.bare
        if self.bounds.settings.max_turn_seconds and may_be_thinking and self._wants_answer:
            return self.timing.thought_deadline
        return self.timing.deadline

    @property
    def _stalls_at(self) -> float:
        may_hide_call = self.bounds.traits.buffers_calls and self._body.get("tools")
        return self.timing.stalls_at(self.tally.tokens_left if may_hide_call else 0)

    # Ending

    def _end(self, reason: str, cut: Cut | None = None, broken: Broken | None = None) -> list[Delta]:
        transcript = self.transcript
        is_whole = not (cut or reason in BROKEN_OFF)
        released, held = transcript.end(is_whole=is_whole)

        calls, loop = before_loop(self._whole_calls(broken, is_whole=is_whole), self.bounds.settings.max_repeats)
        if loop:
            reason = "tool_calls"
            cut = loop
        if reason == "tool_calls" and transcript.calls and not calls:
            reason = "length" if cut else "stop"
        if cut and cut.part is Part.THOUGHT and self.opening:
            cut = replace(cut, is_unmarked=True)

        self.ended = Ended(
            body=self._body,
            tools=self._tools,
            bounds=self.bounds,
            thought=transcript.thought,
            answer=transcript.answer,
            held=held,
            calls=calls,
            part=transcript.part,
            finish_reason=reason,
            cut=cut,
            broken=broken,
            has_answer=transcript.has_answer,
            has_made_calls=bool(transcript.calls),
            has_sent_a_call_as_text=transcript.has_sent_a_call_as_text,
            can_carry_on=self.bounds.traits.can_carry_on and self._starts_afresh,
            wants_answer=self._wants_answer,
            thoughts_end=tuple(transcript.wrapped_up()),
        )
        return released

    def _whole_calls(self, broken: Broken | None, *, is_whole: bool) -> list[Call]:
        # A client that gets an error sends the request again, and would then run these twice.
        if broken:
            return []
        if self.bounds.settings.rescue or self.bounds.is_stuck:
            if self._body.get("tool_choice") == "none":
                return []
            # With no tools declared, a whole reply is left to the checks. A cut one can't be asked for again.
            if not is_whole and not request.takes_calls(self._body):
                return []
        return self.transcript.calls.all() if is_whole else self.transcript.calls.before_the_cut()
