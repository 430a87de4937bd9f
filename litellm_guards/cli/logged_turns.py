"""The turns of a `run` that has ended, from its turn log."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from litellm_guards.cli.attempts import by_request
from litellm_guards.cli.failures import trouble_of
from litellm_guards.cli.turn_file import TurnFile
from litellm_guards.cli.window_flags import shrinking
from litellm_guards.core.causes import Cause
from litellm_guards.core.report import Action, Part
from litellm_guards.telemetry.record import Intervention, Record


def logged_turns(path: Path) -> Iterator[Record]:
    """One for each attempt."""
    for turn in TurnFile(path):
        if turn.cause and not turn.cuts:
            yield replace(turn, cuts=_cuts_of_older_line(turn))
        else:
            yield turn


def _cuts_of_older_line(turn: Record) -> tuple[Intervention, ...]:
    """Before 0.3.0 a line had a cut's cause and action, and its figures only among those of the turn."""
    last = _with_figures(Intervention(turn.cause or "", turn.action or "", turn.cut_in), turn)
    if not turn.earlier_cause:
        return (last,)
    return _with_figures(Intervention(turn.earlier_cause, turn.earlier_action or ""), turn), last


def _with_figures(cut: Intervention, turn: Record) -> Intervention:
    if cut.cause == Cause.THINKING_BUDGET:
        return replace(cut, cut_in=Part.THOUGHT, limit=turn.budget, used=turn.thinking_tokens)
    if cut.cause == Cause.ANSWER_ROOM:
        return replace(cut, cut_in=Part.THOUGHT, used=turn.thinking_tokens)
    if cut.cause == Cause.DEADLINE:
        return replace(cut, used=turn.seconds)
    if cut.cause in (Cause.OUTPUT_CAP, Cause.CLIENT_LIMIT, Cause.CONTEXT_WINDOW):
        return replace(cut, limit=turn.limit, used=turn.output_tokens)
    return cut


def summary(attempts: Iterable[Record]) -> str:
    """The closing line of a `run`. A request that LiteLLM retried is one turn, which went as its last attempt did."""
    turns = [request[-1] for request in by_request(attempts)]
    if not turns:
        return "no turn was recorded"
    count = "1 turn" if len(turns) == 1 else f"{len(turns)} turns"
    events = [*_failures(turns), *_deeds(turns)] or ["none needed saving"]
    return "; ".join([count, *events, *_shrunk_window(turns)])


def _failures(turns: list[Record]) -> list[str]:
    failed = [turn for turn in turns if turn.has_failed]
    if not failed:
        return []
    trouble = trouble_of(failed[-1])
    if trouble is None:
        return [f"{len(failed)} failed (see `litellm-guards why`)"]
    return [f"{len(failed)} failed (last: {trouble.brief}; see `litellm-guards why`)"]


def _deeds(turns: list[Record]) -> list[str]:
    saved = Counter[str]()
    stopped = Counter[str]()
    mended = Counter[str]()
    for turn in turns:
        if turn.observed:
            continue
        saved.update(cut.cause for cut in turn.cuts if cut.action == Action.ANSWERED and not turn.has_failed)
        stopped.update(cut.cause for cut in turn.cuts if cut.action == Action.STOPPED)
        mended.update(turn.mends)
    deeds = {"saved": saved, "stopped": stopped, "fixed the request in": mended}
    return [f"{verb} {_counted(causes)}" for verb, causes in deeds.items() if causes]


def _counted(causes: Counter[str]) -> str:
    return ", ".join(f"{times} ({cause.replace('_', ' ')})" for cause, times in causes.most_common())


def _shrunk_window(turns: list[Record]) -> list[str]:
    shrunk = [turn for turn in turns if shrinking(turn)]
    if not shrunk:
        return []
    latest = shrunk[-1]
    if latest is turns[-1]:
        return [f"the context window {shrinking(latest)}"]
    return [f"the context window shrank to {latest.window:,} tokens for a while"]
