"""Plans one generation: mends it, measures it and fits it. It plans again from what a refusal tells."""

import asyncio
import copy
import json
from dataclasses import dataclass, replace

from litellm_guards.rules import Json, request
from litellm_guards.rules.moves import Generate
from litellm_guards.rules.request import estimate, history, notes
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.request.fingerprint import tools_in
from litellm_guards.rules.request.limit import (
    Ask,
    Basis,
    Limit,
    Overflow,
    Prompt,
    explains_starving,
    fit,
    may_be_starved,
)
from litellm_guards.rules.request.repeats import note_repeats, stop_note
from litellm_guards.rules.traits import Traits
from litellm_guards.rules.wording import wrap_up
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.runtime.planning.conversation import Conversation
from litellm_guards.runtime.planning.measure import PromptCounter
from litellm_guards.runtime.planning.mender import Mender
from litellm_guards.runtime.planning.plan import Plan
from litellm_guards.runtime.planning.thoughts import ready_to_end_thought, was_in_place_refused
from litellm_guards.servers import Backend, Refusal
from litellm_guards.servers.server import NoAnswer
from litellm_guards.telemetry import log
from litellm_guards.telemetry.record import DROPPED_TOOLS, REPEATED_RESULT, TOOL_ORDER

WINDOW_WAIT_SECONDS = 0.1
"""How long a reply waits for the reading of the window that began with its request."""


@dataclass(frozen=True)
class _Measured:
    """A request, held against the window."""

    window: int | None
    ask: Ask
    """The output that it asks for, with a starved limit lifted."""
    prompt: Prompt | None
    """None where there is no window to hold it against."""
    counter: PromptCounter
    lifted_from: int | None = None
    """The client's own limit, where that was starved."""

    @property
    def counted_prompt(self) -> int | None:
        if self.prompt and self.prompt.basis is Basis.COUNTED:
            return self.prompt.tokens
        return None


class Planner:
    """Turns a client's request into the `Plan` of one generation.

    The transport makes one for a turn's first generation, and `for_later` gives one for each retry. The sender calls
    `plan`, and then `after_overflow` or `after_refusal` each time that the server refuses.
    """

    def __init__(self, attempt: Attempt, body: Json, size: int) -> None:
        """`size` is the request's length in bytes."""
        self._attempt = attempt
        self._deployment = attempt.deployment
        self._settings = attempt.settings
        self._own_mends: list[str] = []
        """The names of the changes that are made before any refusal."""
        self._tools = tools_in(body)

        sent_messages = len(body["messages"])
        body = history.without_empty_end(body)
        self._conversation = Conversation(body, attempt.origin.owner, self._deployment.name)
        messages, repaired = history.repair(body["messages"])
        left_out = sent_messages - len(messages)
        self._repaired = repaired + left_out

        self._stop_note = None
        """The message that stops a model which is stuck on one call."""
        if body.get("tools"):
            waited = self._conversation.seconds_since_reply(attempt.origin.arrived)
            self._stop_note = stop_note(messages, self._settings.max_repeats, waited)
        body = self._with_repeats_noted(body, messages)
        body = self._with_tools_in_order(body)

        self._clients_body = body
        self._clients_size = size
        self._start(None, body, size)

    def _with_repeats_noted(self, body: Json, messages: list[Json]) -> Json:
        noted = note_repeats(messages, self._settings.max_repeats)
        if noted is not messages and _latest_results(noted) != _latest_results(messages):
            self._own_mends.append(REPEATED_RESULT)
        if self._stop_note:
            return body | {"messages": [*noted, self._stop_note], "tool_choice": "none"}
        return body | {"messages": noted}

    def _with_tools_in_order(self, body: Json) -> Json:
        ordered = self._conversation.ordered_tools()
        if not ordered:
            return body
        self._own_mends.append(TOOL_ORDER)
        if not self._attempt.observes:
            self._tools = ordered
        return body | {"tools": ordered}

    def _start(self, later: Generate | None, body: Json, size: int) -> None:
        """Set all that belongs to one generation."""
        self.later = later
        self._body = body
        self._size = size
        self._notes_to_place = later.notes if later else ()
        self._mender = Mender(self._attempt)
        self._refusal: Refusal | None = None
        self._was_in_place_refused = False

    def for_later(self, later: Generate) -> "Planner":
        """The planner of a later generation of this turn."""
        body = self._clients_body | {"messages": [*self._clients_body["messages"], *later.notes]}
        if later.is_steered:
            body = request.without_thinking(body)
        if later.is_sampled and request.sampled(body) != body:
            body = request.sampled(body)
            log.retry_sampled(self._deployment.name)
        if later.reply_schema:
            body = request.held_to(body, later.reply_schema)
        size = self._clients_size + len(json.dumps([later.notes, later.thought]))
        planner = copy.copy(self)
        planner._start(later, body, size)
        return planner

    @property
    def clients_body(self) -> Json:
        """The request before any mend that a refusal has taught."""
        return self._clients_body

    def with_messages(self, messages: list[Json], mends: tuple[str, ...]) -> "Planner":
        """A planner for this turn with another history, which its retries keep."""
        return self._with_changes({"messages": messages}, mends)

    def with_forbidden_tools(self, tools: list[Json]) -> "Planner":
        """A planner for this turn with tools that the model sees and may not call."""
        changes = {"tools": tools, "tool_choice": "none"}
        planner = self._with_changes(changes, (DROPPED_TOOLS,), added_bytes=len(json.dumps(tools)))
        planner._tools = tools
        # If it brings no answer, the request as it came is the better second try.
        planner._settings = self._settings.model_copy(update={"rescue": False})
        return planner

    def _with_changes(self, changes: Json, mends: tuple[str, ...], added_bytes: int = 0) -> "Planner":
        planner = copy.copy(self)
        planner._own_mends = [*self._own_mends, *mends]
        planner._clients_body = self._clients_body | changes
        planner._clients_size = self._clients_size + added_bytes
        planner._start(None, planner._clients_body, planner._clients_size)
        return planner

    async def plan(self) -> Plan:
        """Plan by the last reading of the window, while a new reading may be under way."""
        await self._attempt.read_window(patience=0)
        await self._place_notes()
        plan = await self._plan()

        # A stale window must never be why a request is refused or its limit lifted, so those wait for the reading.
        if plan.overflow or plan.lifted_from is not None:
            corrected = await self.if_window_changed(plan, patience=None)
            if corrected:
                return corrected
        return plan

    async def if_window_changed(self, plan: Plan, patience: float | None = WINDOW_WAIT_SECONDS) -> Plan | None:
        """A new plan, if the reading that is under way shows that this one was made for another window."""
        if self.later or self._refusal:
            return None
        await self._attempt.read_window(patience)
        if plan.reading == self._reading():
            return None
        return await self._plan()

    async def outgoing(self, plan: Plan) -> Json:
        """Raises `NoAnswer` where the server has no way to go on from a thought."""
        if not self.later or self.later.thought is None:
            return plan.outgoing
        return await plan.backend.carried_on(
            self._deployment.server,
            plan.outgoing,
            self.later.thought,
            self._settings.probe_timeout_seconds,
            self._attempt.lessons.quirks,
        )

    # Where a retry's notes go

    async def _place_notes(self) -> None:
        """Put them in the last tool result, where a user's message would make the template rewrite the history."""
        to_place = self._notes_to_place
        self._notes_to_place = ()
        if not any(note["role"] == "user" for note in to_place):
            return
        messages = self._clients_body["messages"]
        steps = notes.steps_at_stake(messages)
        if steps and await self._note_rewrites(steps):
            self._body = self._body | {"messages": notes.in_last_result(messages, to_place)}

    async def _note_rewrites(self, steps: list[Json]) -> bool:
        """With no render to go by, a template is taken to drop old thoughts, as most do."""
        watcher = self._deployment.watcher
        if not watcher.backend.traits.can_render or watcher.hung:
            return notes.have_thoughts(steps)
        plain, noted = notes.trial_requests(self._clients_body, steps)
        try:
            async with asyncio.timeout(self._settings.probe_timeout_seconds):
                is_rewritten = notes.is_loop_rewritten(await self.render(plain), await self.render(noted))
        except (TimeoutError, NoAnswer):
            is_rewritten = None
        if is_rewritten is None:
            return notes.have_thoughts(steps)
        return is_rewritten

    async def render(self, body: Json) -> str:
        """The end of the prompt that the server's chat template makes of this request."""
        mended, _ = self._mender.apply(body)
        return await self._deployment.watcher.backend.prompt_end(self._deployment.server, mended)

    # The steps of a plan

    async def _plan(self) -> Plan:
        reading = self._reading()
        backend = self._deployment.watcher.backend
        traits = self._attempt.traits

        body, mends = self._mender.apply(self._body)
        if self._attempt.wants_no_thought and not self._attempt.observes:
            body = backend.without_thinking(body)
        is_driven = not self._attempt.observes and request.streams_faithfully(body)
        streams = is_driven and _is_streamed(body, traits)

        measured = await self._measure(body)
        fitted = _fit(measured, traits, streams=streams)
        limit = fitted if isinstance(fitted, Limit) else None
        overflow = fitted if isinstance(fitted, Overflow) else None
        bounds = self._bounds(body, measured, limit, traits, is_driven=is_driven)

        body = _with_limit_to_send(body, limit)
        outgoing = _for_server(body, backend, bounds, streams=streams)
        # A mend may also be about a field that has only now been added.
        outgoing, late_mends = self._mender.apply(outgoing)

        plan = Plan(
            body=body,
            outgoing=outgoing,
            is_driven=is_driven,
            backend=backend,
            ask=measured.ask,
            bounds=bounds,
            window=measured.window,
            limit=limit.tokens if limit else None,
            overflow=overflow,
            reading=reading,
            prompt_digest=measured.counter.digest,
            is_from_memory=measured.counter.used_memory,
            lifted_from=measured.lifted_from,
            repaired_messages=self._repaired,
            mends=tuple(dict.fromkeys([*self._own_mends, *mends, *late_mends])),
            owner=self._attempt.origin.owner,
            conversation=self._conversation,
            tools=self._tools,
        )
        if streams and not self._was_in_place_refused:
            plan = ready_to_end_thought(plan, self._attempt.lessons, self._mender.unwanted_fields)
        return self._without_unwanted_fields(plan)

    def _reading(self) -> object:
        """What is known of the server now. A plan that was made under another value is out of date."""
        backend = self._deployment.watcher.backend
        return self._attempt.window.live, backend, backend.traits

    def _window_after(self, refusal: Refusal | None) -> int | None:
        """The window that the refusal names, or else the one that was last read."""
        window = self._attempt.window
        if refusal and refusal.window:
            return window.clamp(refusal.window)
        return window.tokens

    async def _measure(self, body: Json) -> _Measured:
        window = self._window_after(self._refusal)
        ask = self._ask(body)
        with self._attempt.asking() as seconds:
            counter = PromptCounter(self._attempt, body, self._size, seconds, use_memory=not self._refusal)
            if window is None:
                return _Measured(window, ask, None, counter)

            lifted = replace(ask, client_limit=self._deployment.own_limit)
            is_suspect = self._may_be_starved(body)
            known_tokens = self._known_prompt_tokens()
            if known_tokens:
                prompt = Prompt(known_tokens, Basis.COUNTED)
            elif is_suspect:
                prompt = await counter.measure(lifted, window, needs_length=True)
            else:
                prompt = await counter.measure(ask, window)

        if is_suspect and explains_starving(prompt.tokens, window):
            return _Measured(window, lifted, prompt, counter, lifted_from=ask.client_limit)
        return _Measured(window, ask, prompt, counter)

    def _ask(self, body: Json) -> Ask:
        ask = Ask(request.client_limit(body), self._settings.max_output_tokens, self._settings.min_output_tokens)
        if self.later:
            return replace(ask, min_room=1, left=self.later.limit)
        return ask

    def _may_be_starved(self, body: Json) -> bool:
        """Whether the client may have worked its limit out from a stale window."""
        if not (self._settings.lift_starved_limit and self._attempt.window.live):
            return False
        return may_be_starved(
            request.client_limit(body),
            self._deployment.own_limit,
            streamed=bool(body.get("stream")),
            has_tools=bool(body.get("tools")),
        )

    def _known_prompt_tokens(self) -> int | None:
        """The prompt's length, where a refusal or the last generation has told it."""
        if self._refusal and self._refusal.prompt:
            return self._refusal.prompt
        if self.later:
            return self.later.prompt_tokens
        return None

    def _bounds(
        self, body: Json, measured: _Measured, limit: Limit | None, traits: Traits, *, is_driven: bool
    ) -> Bounds:
        if self._attempt.observes:
            if limit:  # the server has the client's own limit, and no other
                limit = replace(limit, sent=limit.tokens == request.client_limit(body))
            bounds = self._all_bounds(measured, limit)
        elif is_driven:
            bounds = self._all_bounds(measured, limit)
        else:
            if limit and not limit.sent:  # the reply passes as it is, so only a limit that the server has can hold
                limit = None
            bounds = Bounds(limit=limit, live_window=self._attempt.window.live)

        bounds = replace(bounds, traits=traits, counted_prompt=measured.counted_prompt)
        if request.demands_call(body):
            bounds = bounds.waiting_for_call()
        if self.later:
            bounds = self.later.within(bounds)
        if measured.window and measured.prompt and bounds.wants_answer and not traits.can_count:
            bounds = replace(bounds, likely_room=measured.counter.likely_room(measured.prompt, measured.window))
        return bounds

    def _all_bounds(self, measured: _Measured, limit: Limit | None) -> Bounds:
        window = measured.window
        room = None
        if window and measured.counted_prompt is not None:
            room = window - measured.counted_prompt
        may_overflow = False
        if window and measured.prompt:
            may_overflow = measured.prompt.may_overflow(window)
        return Bounds(
            settings=self._settings,
            limit=limit,
            budget=self._attempt.budget,
            wants_answer=self._attempt.wants_answer,
            wrap_up=wrap_up(self._body),
            is_stuck=self._stop_note is not None,
            live_window=self._attempt.window.live,
            room=room,
            may_overflow=may_overflow,
        )

    def _without_unwanted_fields(self, plan: Plan) -> Plan:
        """What we add is never why a request fails. But a limit must stay where we can't enforce it on the stream."""
        dropped = self._added_fields(plan) & self._mender.unwanted_fields
        outgoing = {key: value for key, value in plan.outgoing.items() if key not in dropped}
        limit = plan.bounds.limit
        if limit is None or request.client_limit(outgoing) is not None:
            return replace(plan, outgoing=outgoing)
        if not plan.is_driven:
            return plan
        bounds = replace(plan.bounds, limit=replace(limit, sent=False))
        return replace(plan, outgoing=outgoing, bounds=bounds)

    def _added_fields(self, plan: Plan) -> set[str]:
        return plan.outgoing.keys() - self._clients_body.keys()

    # After the server has refused

    async def after_overflow(self, refused: Plan, refusal: Refusal) -> Plan:
        """The server refused for room. The next plan is worth sending, or has an `overflow` for the client."""
        if self._puts_window_in_doubt(refusal):
            await self._deployment.watcher.read_now()
        if self._refusal is not None:
            return self.refuse(refused, refusal)

        self._correct_window(refusal)
        if refused.is_from_memory:  # a remembered count must never be what refuses a request
            self._attempt.lessons.prompts.forget()
        self._refusal = refusal
        plan = await self.plan()
        if plan.overflow:
            return plan
        if plan.bounds.counted_prompt is None or plan.outgoing == refused.outgoing:
            plan = _without_limit(plan)
        if plan.outgoing == refused.outgoing:
            return self.refuse(plan, refusal)
        return plan

    def refuse(self, plan: Plan, refusal: Refusal) -> Plan:
        """The plan, with the server's overflow in our words."""
        self._correct_window(refusal)
        prompt = refusal.prompt or plan.bounds.counted_prompt
        if not prompt:
            prompt = estimate.prompt_tokens(plan.body)
        window = self._window_after(refusal)
        if not window:  # all that we know is that this prompt didn't fit
            window = max(prompt - 1, 1)
        return replace(plan, overflow=plan.ask.overflow(prompt, window))

    def _puts_window_in_doubt(self, refusal: Refusal) -> bool:
        """A smaller window may be a relaunch. Only a probe can show that, and so make it hold for every key."""
        if not refusal.window:
            return True
        live = self._attempt.window.live
        return live is not None and refusal.window < live and not self._deployment.watcher.hung

    def _correct_window(self, refusal: Refusal) -> None:
        if refusal.window:
            self._deployment.correct_window(self._attempt.origin.owner, refusal.window)
            self._attempt.read_window_again()

    async def after_refusal(self, refused: Plan, status: int, error_text: str) -> Plan | None:
        """The server refused for another reason. None where there is nothing left to try."""
        if was_in_place_refused(refused, error_text):
            self._was_in_place_refused = True
            return await self.plan()
        if self._body.get("response_format") is not self._clients_body.get("response_format"):
            # The schema that holds a retry is this turn's alone, so nothing is learned from its refusal.
            self._body = request.held_to(self._body, None)
            self._clients_body = request.held_to(self._clients_body, None)
            return await self.plan()
        if self._mender.try_mend(refused.outgoing, error_text):
            return await self.plan()
        if self._attempt.observes:  # none of our fields was sent
            return None

        added = self._added_fields(refused)
        if self._mender.try_unchanged(added, status, error_text):
            return refused
        if not self._mender.try_without_fields(added, status, error_text):
            return None
        plan = await self.plan()
        if plan.outgoing == refused.outgoing:
            return None
        return plan

    def remember_mends(self) -> None:
        """The server has taken the request, so what made it pass holds for this key's later requests."""
        self._mender.remember()
        lessons = self._attempt.lessons
        if self._was_in_place_refused and lessons.ends_thoughts is not False:
            lessons.ends_thoughts = False
            log.in_place_refused(self._deployment.name)


async def has_room(attempt: Attempt, body: Json, size: int) -> bool:
    """For routing: whether the attempt's deployment would take this chat request, of `size` bytes.

    An estimate is taken high, as a wrong no only sends the request to a deployment with a larger window.
    """
    window = attempt.window.tokens
    if window is None:
        return True
    most_needed = estimate.prompt_bound(body, size) + attempt.settings.min_output_tokens
    if most_needed < window and not estimate.has_media(body["messages"]):
        return True
    plan = await Planner(attempt, body, size).plan()
    return plan.overflow is None and not plan.bounds.may_overflow


def _with_limit_to_send(body: Json, limit: Limit | None) -> Json:
    if limit and limit.sent:
        return request.with_limit(body, limit.tokens)
    return request.with_limit(body, None)


def _fit(measured: _Measured, traits: Traits, *, streams: bool) -> Limit | Overflow | None:
    if not streams:  # we can't end the reply ourselves, so the server has to have the limit
        traits = replace(traits, limit_lifts_cap=False)
    return fit(measured.ask, measured.window, measured.prompt, traits)


def _for_server(body: Json, backend: Backend, bounds: Bounds, *, streams: bool) -> Json:
    if streams:
        body = backend.streamed(body)
    # Under `tool_choice: none` this server would drop the tools, and so its cache. A check keeps any call back.
    if bounds.is_stuck and bounds.settings.rescue and not backend.shows_forbidden_tools:
        return {key: value for key, value in body.items() if key != "tool_choice"}
    return body


def _is_streamed(body: Json, traits: Traits) -> bool:
    """Whether to ask the server for a stream, which we do even where the client didn't."""
    if body.get("stream"):
        return True
    # A whole reply to a prefill may repeat the prefill, and only the server knows in what form.
    return not (traits.echoes_prefill and request.is_prefilled(body))


def _without_limit(plan: Plan) -> Plan:
    """Leave it to the server to take the room that is left. Our limit is then enforced on the stream."""
    limit = plan.bounds.limit
    if limit is None or plan.bounds.traits.needs_limit:
        return plan
    enforced = replace(limit, sent=False) if plan.is_driven else None
    return replace(
        plan,
        body=request.with_limit(plan.body, None),
        outgoing=request.with_limit(plan.outgoing, None),
        bounds=replace(plan.bounds, limit=enforced),
    )


def _latest_results(messages: list[Json]) -> list[Json]:
    return messages[history.start_of_last_run(messages, "tool") :]
