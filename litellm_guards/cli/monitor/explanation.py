"""A turn in plain sentences: what happened, where its time went, and which setting governs it."""

from litellm_guards.cli.monitor.failures import trouble_of
from litellm_guards.cli.monitor.turn_figures import count, figure, time_taken, tokens_used
from litellm_guards.cli.window_flags import shrinking
from litellm_guards.rules.causes import Cause, facts_of
from litellm_guards.rules.outcome import Action, Part, Phase
from litellm_guards.rules.request.shortening import LARGE_STEP, OLD_RESULTS
from litellm_guards.telemetry.record import (
    DROPPED_TOOLS,
    REPEATED_RESULT,
    TOOL_ORDER,
    CacheMiss,
    Failure,
    Intervention,
    Record,
)

MENDS = {
    "system_message": "a second or late system message, so it was merged or sent as the user's text",
    "developer_role": "the developer role, so it was sent as system",
    "system_role": "any system message, so its text was put before the user's",
    "same_role": "two messages of one role in a row, so they were joined",
    "user_after_result": "a user's message right after a tool's result, so a short reply was put between them",
    "assistant_first": "a history that starts with the assistant, so a short user's message was put first",
    "empty_answer": "an empty assistant message, so it was given a few words",
    "call_ids": "the ids of the tool calls, so they were rewritten in a form that it takes",
    "no_user": "a history with no user's message, so a short one was put first",
    "lone_call": "a tool call with no result, so it was given one that says that it was not run",
    "lone_result": "a tool's result with no call before it, so it was sent as the user's text",
    "several_calls": "several tool calls in one message, so each got a message of its own",
    "arguments": "tool call arguments that are no JSON object, so they were made into one",
    "last_answers": "two assistant messages at the end, so they were joined",
    "no_content": "a message with no content, so it was given an empty one",
    "special_token": "a special token that the history quotes, so spaces were put inside it",
    "media": "an image, a recording or a file in the history, so the model got a note in its place",
    "broken_image": "an image that it can't decode, so the model got a note in its place",
    "effort": "the reasoning effort that was asked for, so the nearest lower one was sent",
    "schema": "a keyword in a tool's schema, so the schema was sent without it",
    "empty_tools": "an empty list of tools, which was left out",
    "limit_name": "the name of the output limit's field, so the other name was used",
    "stream_options": "stream_options, so that was left out",
}
"""Each goes on from "The server refuses"."""
_UNREFUSED_MENDS = {
    REPEATED_RESULT: (
        "The same tool call kept having the same result, so the guard told the model so in that result. The setting "
        "is max_repeats."
    ),
    TOOL_ORDER: (
        "The client sent the same tools in another order, which would cost the server its prompt cache. The guard put "
        "them back in the conversation's first order. No setting but mode governs that."
    ),
    LARGE_STEP: (
        "The request was too long, and the tool results of one step filled over a quarter of the context window. The "
        "guard kept the start and the end of each, and told the model what it left out (the mend large_step). The "
        "setting is mend_requests."
    ),
    OLD_RESULTS: (
        "The request was too long, so the guard cleared its oldest tool results and thoughts, and told the model so "
        "(the mend old_results). The setting is on_overflow."
    ),
    DROPPED_TOOLS: (
        "The request left out its conversation's tools, which would cost the server its prompt cache. The guard put "
        "them back, and allowed no call (the mend dropped_tools). The setting is mend_requests."
    ),
}

CACHE_MISSES: dict[str, str] = {
    CacheMiss.TOOLS: (
        "The tools differed from those of the conversation's last turn. They come first in the prompt, so have the "
        "client keep to one set of them."
    ),
    CacheMiss.SYSTEM: (
        "The system prompt or the thinking options differed from those of the conversation's last turn. Have the "
        "client put what changes, such as the time, in the last message."
    ),
    CacheMiss.HISTORY: (
        "An earlier message differed from what the conversation's last turn had, as after a compaction or an edit. "
        "That is the client's doing, and no setting of the guard changes it."
    ),
    CacheMiss.SERVER: (
        "The prompt had only grown since the conversation's last turn, so the server lost it, or another replica had "
        "it. route_by_window keeps a conversation on one replica. A server keeps more with a setting of its own, "
        "such as llama.cpp's --cache-ram, and the proxy's log names the one for yours."
    ),
}

ENDS: dict[str | None, str] = {
    "stop": "It ended in an answer.",
    "tool_calls": "It ended in a tool call.",
    "length": "It was cut short, and ended with the finish reason length.",
    Failure.REFUSED: (
        "It was refused, because a limit that an operator, a team or a key has set can't be enforced on such a "
        "request. The error and the proxy's log name the setting."
    ),
    Failure.DISCONNECTED: (
        "The client left before it ended: someone cancelled it, or the client's own time-out passed. No setting of "
        "the guard governs that."
    ),
}
PHASES: dict[str, str] = {
    Phase.WAITING: "waiting for the server, which has it in its queue or is reading its prompt",
    Phase.THINKING: "the model is thinking",
    Phase.ANSWERING: "the model is writing its answer",
    Phase.CALLING: "the model is writing a tool call, which the client gets once it is complete",
}
_PARTS: dict[str | None, str] = {Part.THOUGHT: "thinking", Part.ANSWER: "answer", Part.CALL: "tool call"}


def origin(turn: Record) -> str:
    facts = [f"Model {turn.model}"]
    if turn.key_alias:
        facts.append(f"key {turn.key_alias}")
    if turn.team:
        facts.append(f"team {turn.team}")
    if turn.is_running:
        facts.append("running")
    elif turn.time:
        facts.append(f"ended {turn.time.astimezone():%Y-%m-%d %H:%M:%S}")
    return ", ".join(facts)


def paragraphs(turn: Record) -> list[str]:
    end = _end(turn)
    changes = _changes_to_request(turn) + [_cut(cut, turn) for cut in turn.cuts]
    if changes and turn.observed:
        changes.insert(0, "The guard changed nothing, as its mode is observe. This is what it would have done.")
    elif not turn.was_touched and not turn.is_running:
        end += " The guard had no need to step in."
    found = [end, shrunk_window(turn), *changes, time_taken(turn), tokens_used(turn), _cache_miss(turn)]
    return [paragraph for paragraph in found if paragraph]


def shrunk_window(turn: Record) -> str:
    change = shrinking(turn)
    if change is None:
        return ""
    return f"The context window of {turn.model} {change}. An agent that started earlier still plans for the old one."


def _end(turn: Record) -> str:
    if turn.is_running:
        doing = PHASES.get(turn.phase, turn.phase)
        if turn.phase == Phase.WAITING:
            return f"It is still {doing}."
        return f"It is still running: {doing}."
    trouble = trouble_of(turn)
    if trouble:
        return f"It failed. {trouble.sentences}"
    if turn.finish_reason == Failure.REFUSED and turn.overflow_tokens:
        return "It was refused, because its prompt is too long."
    return ENDS.get(turn.finish_reason, f"It ended with the finish reason {turn.finish_reason}.")


def _changes_to_request(turn: Record) -> list[str]:
    changes = [_mend(name) for name in turn.mends]
    if turn.repaired_messages:
        changes.append(
            f"The history had {count(turn.repaired_messages, 'message')} that a cut turn had left unfinished, and "
            "that the server would refuse. The guard repairs those whatever its settings."
        )
    if turn.lifted_from is not None:
        lifted = f"to {turn.limit:,}" if turn.limit else "altogether"
        changes.append(
            f"The client allowed only {count(turn.lifted_from, 'token')} of output, as one does that wrongly takes "
            f"its context window to be full. The guard lifted that limit {lifted}. The setting is lift_starved_limit."
        )
    if turn.overflow_tokens:
        changes.append(
            f"The request needs {turn.overflow_tokens:,} tokens, and the context window has {turn.window or 0:,}. The "
            "guard's error for that makes an agent compact its conversation. For more room, start the server with a "
            "larger window. The settings are context_cap, and min_output_tokens for the room that is kept for a reply."
            " If the client never compacts, on_overflow: trim clears its old tool results instead."
        )
    return changes


def _mend(name: str) -> str:
    if name in _UNREFUSED_MENDS:
        return _UNREFUSED_MENDS[name]
    refused = MENDS.get(name, "the request as it came, so it was changed")
    return f"The server refuses {refused} (the mend {name}). The setting is mend_requests."


def _cut(cut: Intervention, turn: Record) -> str:
    facts = facts_of(cut.cause)
    setting = facts.setting
    what = facts.happened.format(limit=figure(cut.limit), used=figure(cut.used), part=_PARTS.get(cut.cut_in, "output"))
    if turn.is_running and not turn.observed and cut is turn.cuts[-1]:  # its action is not settled yet
        return f"{what} The guard is trying to save the turn ({cut.cause}). {setting}".strip()
    if cut.action == Action.STOPPED and _cuts_thinking(cut):
        setting += " on_thinking_cut decides whether cut thinking is carried on to an answer."
    guard = "The guard would have" if turn.observed else "The guard"
    return f"{what} {guard} {_action(cut)} ({cut.cause}, {cut.action}). {setting}".strip()


def _cuts_thinking(cut: Intervention) -> bool:
    return cut.cut_in == Part.THOUGHT and facts_of(cut.cause).leaves_room_to_answer


def _action(cut: Intervention) -> str:
    """Worded so that it can follow both "The guard" and "The guard would have"."""
    if cut.action == Action.PASSED:
        return "left the turn as it came, since it was no sure fault or no rescue brought anything better"
    if cut.action == Action.ANSWERED:
        return _how_saved(cut)
    if cut.action == Action.STOPPED:
        return _how_stopped(cut)
    return "stepped in"


def _how_saved(cut: Intervention) -> str:
    rescue = facts_of(cut.cause).rescue
    if rescue:
        return rescue
    if _cuts_thinking(cut):
        return "ended the thinking there, and had the model answer"
    return "delivered what there was"


def _how_stopped(cut: Intervention) -> str:
    if cut.cause == Cause.STALL:
        return "closed the connection, and ended the turn with an error"
    if cut.cut_in != Part.CALL:
        return "ended the turn there"
    if cut.cause == Cause.LOOP:
        return "kept the repeats from the client"
    return "ended the turn there, and held back the unfinished call"


def _cache_miss(turn: Record) -> str:
    if not turn.cache_miss:
        return ""
    amount = count(turn.reread_tokens, "token") if turn.reread_tokens else "much"
    lost = f"The server read {amount} of the prompt a second time (the cache miss {turn.cache_miss})."
    return f"{lost} {CACHE_MISSES.get(turn.cache_miss, '')}".strip()
