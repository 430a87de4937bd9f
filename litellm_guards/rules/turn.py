"""A turn is a loop: prepare a generation, run it, check it, and then reply or go round again.

The turn is fed events and the time, and answers with moves. `_TRANSITIONS`, at the end, says which events it waits for,
and its `Round` says what the running generation is for.

1. All generations share the limit, the thinking budget and the deadline. The client sees one turn.
2. All the calls that the client gets come from one generation, in the model's order.
3. The model is asked twice at most. Carrying on doesn't count, nor does sending the same request again.
4. A later generation that brings nothing better leaves the turn as it would have been without it.
5. A thought that is ended in place looks to the client as if a second request had carried it on.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from math import inf
from typing import Any

from litellm_guards.rules import Json, request
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks import checks_for
from litellm_guards.rules.checks.verdicts import CarryOn, Question, Record, Repair, Resend, Steer, Takes
from litellm_guards.rules.moves import End, EndThought, Fail, Generate, Move, RenderPrompt
from litellm_guards.rules.outcome import Action, Cut, Outcome, Part, Phase, Report
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.rounds import Round
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.stream.events import Broken, Event, Finish, Prepared, PromptCounted, PromptEnd, Refused, Tick
from litellm_guards.rules.stream.fragments import before_loop, with_own_ids
from litellm_guards.rules.stream.generation import Generation, Need
from litellm_guards.rules.stream.in_place import InPlaceWait
from litellm_guards.rules.stream.inline import InlineThoughts
from litellm_guards.rules.stream.tally import Tally
from litellm_guards.rules.stream.timing import Timing
from litellm_guards.rules.wording import LOOP_NOTICE, steer

MOST_QUESTIONS = 2
_WRAP_UP_TOKENS = 48  # with the closing marker
_LONGEST_WAIT_FOR_SLOT = 2  # seconds
_BRIEF_WAIT_FOR_PROMPT = 0.5  # seconds
_PHASES = {Part.THOUGHT: Phase.THINKING, Part.ANSWER: Phase.ANSWERING, Part.CALL: Phase.CALLING}


class State(Enum):
    """What the turn is waiting for."""

    PREPARING = auto()
    GENERATING = auto()
    RENDERING_PROMPT = auto()
    ENDING_THOUGHT = auto()
    ENDED = auto()


class TurnLoop:
    """One request and its reply. The driver, or in observe mode the listener, feeds it and does what it says."""

    def __init__(self, body: Json, started: float = 0, id: str = "", *, only_observes: bool = False) -> None:
        """`body` is the client's request. `id` is random, and goes into the ids that this turn gives to calls."""
        self.state = State.PREPARING
        self.first_token_at: float | None = None
        self._body = body
        self._tools = Tools(body)
        self._started = started
        self._id = id
        self._only_observes = only_observes

        self._round = Round()
        self._asked: list[Question] = []
        # A check's doubt about a turn that is most likely healthy. It is logged, and the client is not told.
        self._doubt: Report | None = None
        # The marker that a whole reply starts with, where the template opened the thought.
        self._opening = ""
        # The last generation's tally, which the next one counts on from.
        self._spent: Tally | None = None
        # In RENDERING_PROMPT: the event that waits for the rendered prompt.
        self._postponed: Event = Tick()
        # In ENDING_THOUGHT: how long the server may take.
        self._in_place: InPlaceWait
        self.generation = self._new_generation(Bounds())

    @property
    def has_begun(self) -> bool:
        """Whether the model has written a token."""
        return self.generation.tally.turn_output > 0

    @property
    def phase(self) -> Phase:
        if self.state is State.PREPARING or self.generation.timing.last_token_at is None:
            return Phase.WAITING
        return _PHASES[self.generation.transcript.part]

    @property
    def is_holding(self) -> bool:
        """Whether the model is at work on something that the client can't have yet."""
        return self._round.takes is Takes.CALLS or self.generation.transcript.is_holding

    @property
    def alarm(self) -> float:
        """When to feed a `Tick`, if nothing else has come."""
        if self.state is State.ENDING_THOUGHT:
            return min(self._in_place.alarm, self.generation.alarm)
        if self.state is State.GENERATING:
            return self.generation.alarm
        return inf

    @property
    def tokens_to_cut(self) -> float:
        """How many tokens may be fed as one delta, with no limit among them."""
        if self.state is State.GENERATING:
            return self.generation.tokens_to_cut
        return 0

    @property
    def report(self) -> Report | None:
        """For the client."""
        return next(reversed(self._round.reports.values()), None)

    @property
    def outcome(self) -> Outcome:
        """For the record, which is also made of a turn that the client has left."""
        reports = [self._doubt] if self._doubt else []
        reports += self._round.reports.values()
        if self._is_rescue_under_way:
            last = reports[-1]
            reports[-1] = replace(last, action=Action.PASSED if last.cut.cause.is_rescue else Action.STOPPED)
        tally = self.generation.tally
        return Outcome.of(tally.turn_thinking, tally.turn_output, reports)

    @property
    def _is_rescue_under_way(self) -> bool:
        if self.state is State.ENDED or self._round.fallback is None:
            return False
        return self._round.takes is Takes.CALLS or not self.generation.transcript.has_answer

    def feed(self, event: Event, now: float = 0) -> list[Move]:
        handle = _TRANSITIONS[self.state].get(type(event))
        return handle(self, event, now) if handle else []

    # Generating

    def _new_generation(self, bounds: Bounds) -> Generation:
        return Generation(bounds, self._body, self._tools, Tally(bounds, self._spent), Timing(bounds, self._started))

    def _begin(self, event: Prepared, now: float) -> list[Move]:
        self.state = State.GENERATING
        self.generation = self._new_generation(event.bounds)
        return []

    def _learn_prompt(self, event: PromptCounted, now: float) -> list[Move]:
        self.generation.tally.learn_prompt(event.tokens)
        return []

    def _generate(self, event: Delta | Finish | Broken | Tick, now: float) -> list[Move]:
        if type(event) is Delta:
            if event.frame and event.frame.is_notice:
                return [] if self._round.fallback else [event]
            if self.first_token_at is None and event.tokens:
                self.first_token_at = now

        generation = self.generation
        need = generation.need_for_prompt(event, now)
        if need:
            self.state = State.RENDERING_PROMPT
            self._postponed = event
            wait = inf if need is Need.DECISIVE else _BRIEF_WAIT_FOR_PROMPT
            return [RenderPrompt(wait, is_routine=need is Need.ROUTINE)]

        moves = self._release(generation.feed(event, now))
        if generation.ended is None:
            return moves
        if self._round.is_continuation and not generation.ended.has_answer:
            return self._fall_back(now)
        return moves + self._check(generation.ended, now, is_running=isinstance(event, Delta | Tick))

    def _learn_prompt_end(self, event: PromptEnd, now: float) -> list[Move]:
        self.state = State.GENERATING
        moves = self._release(self.generation.learn_prompt_end(event.text))
        is_first = self._round.fallback is None
        if is_first and self.generation.bounds.traits.echoes_prefill and not self._body.get("stream"):
            self._opening = self.generation.opening
        return moves + self.feed(self._postponed, now)

    def _count(self, event: Delta | Finish, now: float) -> list[Move]:
        """In observe mode the generation goes on after the turn's verdict."""
        if isinstance(event, Delta):
            self.generation.transcript.add(event)
        else:
            self.generation.tally.take_servers_count(event.usage)
        return []

    def _release(self, deltas: list[Delta]) -> list[Move]:
        return [*self._round.release(deltas, has_answer=self.generation.transcript.has_answer)]

    # Checking

    def _check(self, ended: Ended, now: float, *, is_running: bool) -> list[Move]:
        """`is_running` says that we cut the generation, and the server is still at it."""
        can_go_on = self.generation.tally.tokens_left > 0 and now < self.generation.timing.deadline
        repaired = ended
        repairs: list[Cut] = []
        for check in checks_for(ended, self._round.open_question):
            verdict = check(repaired)
            if verdict is None:
                continue
            cut = _cut_for(verdict.cause, ended)
            if isinstance(verdict, Record):
                self._doubt = Report(cut, Action.PASSED)
            elif isinstance(verdict, Repair):
                repaired = _with_repair(repaired, verdict)
                repairs.append(cut)
            elif isinstance(verdict, CarryOn) and can_go_on:
                return self._carry_on(ended, cut, now, is_running=is_running)
            elif isinstance(verdict, Question) and can_go_on and self._may_ask(verdict, repaired):
                return self._ask(verdict, ended, repaired, cut, is_running=is_running)
            else:
                return self._leave_as_it_came(ended, cut, now)

        if not self._is_better(repaired):
            return self._fall_back(now)
        for cut in repairs:
            self._round.report(cut, Action.ANSWERED)
        return self._reply(repaired)

    def _is_better(self, ended: Ended) -> bool:
        """Whether the client should have this generation, and not the one that it was meant to improve on."""
        if self._round.fallback is None:
            return True
        if self._round.takes is Takes.CALLS:
            return ended.stopped_by_itself and bool(ended.calls)
        if ended.broken:
            return bool(ended.released.strip())  # those words can't be taken back
        return ended.has_answer

    def _leave_as_it_came(self, ended: Ended, cut: Cut, now: float) -> list[Move]:
        """For a generation whose fault could not be put right."""
        if self._round.takes is Takes.CALLS or not self._is_better(ended):
            return self._fall_back(now)
        if cut.cause.is_rescue:
            self._round.report(cut, Action.PASSED)
        return self._reply(ended)

    def _fall_back(self, now: float) -> list[Move]:
        failed = self._round
        fallback = failed.fallback
        assert fallback is not None
        self._round = fallback.round
        if failed.is_continuation and not self.generation.transcript.has_answer:
            # A question may yet bring the answer that going on from the thought did not.
            ended = replace(fallback.ended, can_carry_on=False, was_carried_on=True)
            return self._check(ended, now, is_running=not self.generation.has_finish)
        return self._leave_as_it_came(fallback.ended, fallback.cut, now)

    def _give_up(self, event: Broken, now: float) -> list[Move]:
        """The generation could not even be started."""
        if self._round.fallback:
            return self._fall_back(now)
        return self._close(Fail(event.error))

    # Carrying on from a thought

    def _carry_on(self, ended: Ended, cut: Cut, now: float, *, is_running: bool) -> list[Move]:
        self._round = self._round.carrying_on(ended, cut)
        if self._only_observes:
            return self._close()
        if is_running and self.generation.can_end_in_place(cut):
            return self._end_thought_in_place(now)
        return [self._continuation(is_running=is_running)]

    def _end_thought_in_place(self, now: float) -> list[Move]:
        cut_off = self.generation
        self.state = State.ENDING_THOUGHT
        self._in_place = InPlaceWait(cut_off, now)
        bounds = replace(cut_off.bounds, follows_thought=True)
        self.generation = Generation(bounds, self._body, self._tools, cut_off.tally, cut_off.timing)
        self.generation.transcript.inline = InlineThoughts(cut_off.transcript.inline.open)
        return [EndThought()] if self._in_place.is_on_demand else []

    def _await_answer(self, delta: Delta, now: float) -> list[Move]:
        released = self._in_place.without_gap(self.generation.add(delta, now, may_cut=False))
        has_answer = self.generation.transcript.has_answer
        self._in_place.hide(delta, has_answer=has_answer)
        if has_answer:
            self.state = State.GENERATING
        elif self._in_place.has_taken_too_long(delta.tokens, now):
            return self._carry_on_by_request(delta, now)
        return self._release(released)

    def _carry_on_by_request(self, event: Event, now: float) -> list[Move]:
        """The server did not end the thought in place."""
        if now >= self.generation.timing.deadline:
            return self._fall_back(now)
        continuation = self._continuation(is_running=not isinstance(event, Finish))
        return [replace(continuation, follows_in_place=True)]

    def _continuation(self, *, is_running: bool) -> Generate:
        assert self._round.fallback is not None
        thought = self._round.fallback.ended.thought + self.generation.bounds.wrap_up
        tally = self.generation.tally
        prompt_tokens = tally.prompt + tally.output + _WRAP_UP_TOKENS if tally.prompt else None
        return replace(self._next_generation(is_running=is_running), thought=thought, prompt_tokens=prompt_tokens)

    # Asking again

    def _may_ask(self, question: Question, ended: Ended) -> bool:
        if self._takes(question, ended) is Takes.CALLS and not request.may_call(self._body):
            return False
        alike = [asked for asked in self._asked if type(asked) is type(question) and asked.cause is question.cause]
        if len(alike) >= question.most_times:
            return False
        questions = [asked for asked in self._asked if not isinstance(asked, Resend)]
        return isinstance(question, Resend) or len(questions) < MOST_QUESTIONS

    def _takes(self, question: Question, ended: Ended) -> Takes:
        """Words are never written twice. Only those of a broken generation, that no stream has carried, are dropped."""
        can_retract = ended.broken and not self._body.get("stream")
        if ended.released.strip() and not can_retract:
            return Takes.CALLS
        return question.takes

    def _ask(self, question: Question, ended: Ended, repaired: Ended, cut: Cut, *, is_running: bool) -> list[Move]:
        self._asked.append(question)
        self._round = self._round.asking(question, self._takes(question, repaired), ended, repaired, cut)
        if self._only_observes:
            return self._close()
        retract = self._round.takes is not Takes.CALLS and bool(ended.released.strip())
        if retract:
            self._opening = ""
        retry = self._next_generation(is_running=is_running)
        return [replace(retry, retract=retract, is_steered=isinstance(question, Steer))]

    def _next_generation(self, *, is_running: bool) -> Generate:
        last = self.generation
        self.state = State.PREPARING
        self._spent = last.tally
        delay = 0.0
        if is_running and last.bounds.traits.frees_slot_late:
            # Sent at once, it would find the last one's slot still busy, take another, and lose the KV cache.
            delay = min(3 * last.timing.seconds_per_token, _LONGEST_WAIT_FOR_SLOT)
        question = self._round.open_question
        return Generate(
            limit=last.tally.limit_left,
            spent_thinking=last.tally.turn_thinking,
            notes=self._round.notes,
            wrap_up=question.wrap_up if question else None,
            reply_schema=self._round.reply_schema,
            delay=delay,
            waits_its_turn=any(isinstance(asked, Resend) for asked in self._asked),
            is_sampled=self._round.is_sampled,
            takes_only_calls=self._round.takes is Takes.CALLS,
        )

    # Ending

    def _reply(self, ended: Ended) -> list[Move]:
        text = self._round.text_before_calls if self._round.takes is Takes.CALLS else ended.held
        if ended.cut:
            self._report_cut(ended.cut, ended.finish_reason)
            text += _loop_notice(ended, ended.cut)
        moves: list[Move] = [Delta(content=text)] if text else []
        if ended.broken:
            return moves + self._close(Fail(ended.broken.error))

        calls, loop = before_loop(ended.calls, ended.settings.max_repeats)
        if loop:
            self._round.report(loop, Action.STOPPED)
        if calls:
            calls_with_ids = with_own_ids(calls, self._body["messages"], self._id)
            moves += [Delta(calls=(call,), frame=call.frame) for call in calls_with_ids]
        finish_reason = "tool_calls" if self._round.takes is Takes.CALLS else ended.finish_reason
        return moves + self._close(End(finish_reason, self._opening))

    def _report_cut(self, cut: Cut, finish_reason: str) -> None:
        was_answered = self._round.fallback is not None and not cut.cause.facts.spoils_answer
        action = Action.ANSWERED if was_answered else Action.STOPPED
        self._round.report(cut, action, steer(cut) if finish_reason == "length" else None)

    def _close(self, *last: Move) -> list[Move]:
        self.state = State.ENDED
        return list(last)


def _cut_for(cause: Cause, ended: Ended) -> Cut:
    """What to report of a verdict: the generation's own cut if that is its cause, or else a fault with no figures."""
    if ended.cut and ended.cut.cause is cause:
        return ended.cut
    wrote_nothing = ended.part is Part.THOUGHT and not ended.thought.strip()
    return Cut(cause, None, None, Part.ANSWER if wrote_nothing else ended.part)


def _with_repair(ended: Ended, repair: Repair) -> Ended:
    return replace(
        ended,
        answer=ended.released + repair.text,
        held=repair.text,
        calls=tuple(repair.calls),
        has_answer=True,
        has_made_calls=ended.has_made_calls or bool(repair.calls),
        finish_reason="tool_calls" if repair.calls else "stop",
    )


def _loop_notice(ended: Ended, cut: Cut) -> str:
    """Agents blame a `length` stop on their output limit, or say nothing, so the text itself says why it ends."""
    if cut.cause is not Cause.LOOP or cut.part is Part.THOUGHT or ended.finish_reason != "length":
        return ""
    if request.is_structured(ended.body) or request.has_grammar(ended.body):
        return ""
    return f"\n\n{LOOP_NOTICE}" if ended.answer.strip() else LOOP_NOTICE


_TRANSITIONS: dict[State, dict[type, Callable[[TurnLoop, Any, float], list[Move]]]] = {
    State.PREPARING: {
        Prepared: TurnLoop._begin,
        Broken: TurnLoop._give_up,
    },
    State.GENERATING: {
        Prepared: TurnLoop._begin,
        PromptCounted: TurnLoop._learn_prompt,
        Delta: TurnLoop._generate,
        Finish: TurnLoop._generate,
        Broken: TurnLoop._generate,
        Tick: TurnLoop._generate,
    },
    State.RENDERING_PROMPT: {
        PromptEnd: TurnLoop._learn_prompt_end,
    },
    State.ENDING_THOUGHT: {
        Delta: TurnLoop._await_answer,
        Finish: TurnLoop._carry_on_by_request,
        Broken: TurnLoop._carry_on_by_request,
        Refused: TurnLoop._carry_on_by_request,
        Tick: TurnLoop._carry_on_by_request,
    },
    State.ENDED: {
        Delta: TurnLoop._count,
        Finish: TurnLoop._count,
    },
}
"""For each state, what each event does. Any other event is passed over."""
