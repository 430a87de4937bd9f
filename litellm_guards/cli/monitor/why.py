"""`litellm-guards why`."""

import shlex
from collections import deque
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from litellm_guards.cli.monitor import explanation
from litellm_guards.cli.monitor.attempts import alike, by_request
from litellm_guards.cli.monitor.turn_file import logged_turns
from litellm_guards.cli.output import AsJson, InputError, exit_on_input_error, show_json
from litellm_guards.cli.running_proxy import Key, NotUp, RunningProxy, Url
from litellm_guards.cli.runs import newest_turn_log
from litellm_guards.telemetry.recent import KEPT
from litellm_guards.telemetry.record import Record
from litellm_guards.text import printable

_MOST_NAMED = 5
_WIDEST = 100
_SEE_DOCTOR = "`litellm-guards doctor` says which models are not guarded, and why"


def why(
    call_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[CALL_ID]",
            help="From `top`, the log or the header x-litellm-call-id. Its start is enough.",
            show_default="the last turn that the guard touched",
        ),
    ] = None,
    url: Url = None,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """Say what happened to a turn, where its time went, and which setting governs it."""
    with exit_on_input_error(as_json):
        turns, source_notes = _turns(url, key)
        if call_id and call_id.strip():
            chosen, notes = _named(turns, call_id)
        else:
            chosen, notes = _last_touched(turns)
    [attempts] = [request for request in by_request(turns) if any(turn is chosen for turn in request)]
    notes += _later_shrinking(turns, attempts) + source_notes
    if as_json:
        rows = [turn.as_json() | {"explanation": explanation.paragraphs(turn)} for turn in attempts]
        show_json({"call_id": chosen.call_id, "attempts": rows, "notes": notes})
    else:
        _show(attempts, notes)


def _show(attempts: list[Record], notes: list[str]) -> None:
    console = Console()
    console.width = min(console.width, _WIDEST)

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)

    say(f"Turn {attempts[-1].call_id or 'with no call id'}", "bold")
    for numbers, turn in alike(attempts):
        if len(attempts) > 1:
            say("")
            say(_heading(numbers, len(attempts)), "bold")
        say(explanation.origin(turn), "dim")
        for paragraph in explanation.paragraphs(turn):
            say("")
            say(paragraph)
    for note in notes:
        say("")
        say(note, "yellow")


def _heading(numbers: list[int], total: int) -> str:
    if len(numbers) == 1:
        return f"LiteLLM's attempt {numbers[0]} of {total}"
    if len(numbers) == total:
        return f"LiteLLM's {total} attempts failed alike, and this is the last"
    return f"LiteLLM's attempts {', '.join(map(str, numbers))} of {total} failed alike, and this is the last"


def _turns(url: str | None, key: str) -> tuple[list[Record], list[str]]:
    """The proxy's turns, or with no proxy those of the last `run` and a note that says so."""
    try:
        return RunningProxy.find(url, key).turns(), []
    except NotUp:
        log = None if url else newest_turn_log()
        if log is None:
            raise
        turns = deque(logged_turns(log), maxlen=KEPT)
        if not turns:
            raise
    return list(turns), [f"No proxy is running, so this is from the last run's turn log: {log}"]


def _named(turns: list[Record], typed: str) -> tuple[Record, list[str]]:
    start = typed.strip().removeprefix("call_id=").lower()
    found = [turn for turn in turns if turn.call_id == typed]
    if not found:
        found = [turn for turn in turns if (turn.call_id or "").lower().startswith(start)]
    if not found:
        raise InputError(
            f"no turn has a call id that starts with {typed!r}. The proxy remembers the last {KEPT:,} turns on guarded "
            f"models since it started, and shows a key that is no admin's only its own. {_SEE_DOCTOR}"
        )
    ids = list(dict.fromkeys(str(turn.call_id) for turn in reversed(found)))
    if len(ids) > 1:
        more = ", ..." if len(ids) > _MOST_NAMED else ""
        raise InputError(f"{len(ids)} call ids start with {typed!r}: {', '.join(ids[:_MOST_NAMED])}{more}")
    requests = len(by_request(found))
    if requests > 1:
        return found[-1], [f"{requests} requests were sent with this call id, and this is the last."]
    return found[-1], []


def _last_touched(turns: list[Record]) -> tuple[Record, list[str]]:
    if not turns:
        raise InputError(f"the proxy has had no turn on a guarded model that this key may see. {_SEE_DOCTOR}")
    touched = [turn for turn in turns if turn.was_touched]
    if not touched:
        return turns[-1], ["The guard has touched none of the turns that it remembers, so this is simply the last."]
    chosen = touched[-1]

    # A mend may be applied to each of an agent's requests, and would hide the turn that someone wonders about.
    troubled = [turn for turn in touched if turn.had_trouble]
    if troubled and troubled[-1].call_id not in (None, chosen.call_id):
        command = f"litellm-guards why {shlex.quote(str(troubled[-1].call_id))}"
        return chosen, [f"For the last turn that was cut, was rescued or failed: {command}"]
    return chosen, []


def _later_shrinking(turns: list[Record], attempts: list[Record]) -> list[str]:
    """A window that has shrunk since the explained turn matters too, though no later turn may have been touched."""
    explained = attempts[-1]
    latest = [turn for turn in turns if turn.deployment == explained.deployment][-1]
    if latest.window_shrunk_from and not explained.window_shrunk_from:
        return [explanation.shrunk_window(latest)]
    return []
