"""The line that sums up a `run` once it has ended."""

from collections import Counter
from collections.abc import Iterable

from litellm_guards.cli.monitor.attempts import by_request
from litellm_guards.cli.monitor.failures import trouble_of
from litellm_guards.cli.monitor.turn_figures import count
from litellm_guards.cli.window_flags import shrinking
from litellm_guards.rules.outcome import Action
from litellm_guards.telemetry.record import Record


def summary(attempts: Iterable[Record]) -> str:
    """The closing line of a `run`. A request that LiteLLM retried is one turn, which went as its last attempt did."""
    turns = [request[-1] for request in by_request(attempts)]
    if not turns:
        return "no turn was recorded"
    events = [*_failures(turns), *_deeds(turns)] or ["none needed the guard"]
    return "; ".join([count(len(turns), "turn"), *events, *_shrunk_window(turns)])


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
