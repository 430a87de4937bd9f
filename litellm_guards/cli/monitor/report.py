"""`litellm-guards report`."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from litellm_guards.cli.limits import refused_under
from litellm_guards.cli.monitor.log_totals import LogTotals, Rereading, add_up
from litellm_guards.cli.monitor.selection import Selection
from litellm_guards.cli.monitor.tuning import BUDGETS, FEWEST_TURNS, MAX_SHARE_CUT, Lengths, Traffic
from litellm_guards.cli.monitor.turn_figures import count
from litellm_guards.cli.output import AsJson, exit_on_input_error, show, show_json, show_table
from litellm_guards.rules import Json

_PERCENTS = (50, 90, 99)
_EDGES = (0, 125, 250, *BUDGETS, math.inf)
_BAR_WIDTH = 18
_KINDS = ("thinking", "output")
_SETTLED_TURNS = 100  # from here on, a few more long thoughts seldom change the recommendation
_TIME = "a date or a time, such as 2026-12-01T09:00, or an age, such as 90m, 12h or 7d."


def report(
    turn_log: Annotated[Path, typer.Argument(metavar="TURN_LOG", help="The file that GUARDS_TURN_LOG names.")],
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this model. Repeat for more.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="ALIAS", help="Only the key with this alias. Repeat for more.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only turns from then on: {_TIME}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only turns before then.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how long each model thinks and which budget suits it, what it read twice, and what the guard did."""
    with exit_on_input_error(as_json):
        totals = add_up(turn_log, Selection.typed(model or [], key or [], since, until))
    models = [_summary(name, traffic, totals.rereading.get(name)) for name, traffic in sorted(totals.traffic.items())]
    causes = _count_rows(totals.causes, "model", "cause", "action", "mode")
    mends = _count_rows(totals.mends, "model", "mend", "mode")
    if as_json:
        show_json({"models": models, "causes": causes, "mends": mends, "notes": _file_notes(totals)})
        return
    for summary in models:
        _show_summary(summary)
    for title, rows in (("Cuts and rescues", causes), ("Mended requests", mends)):
        if rows:
            show(title, "bold")
            show_table(rows[0], (row.values() for row in rows))
    if any(row["mode"] == "observe" for row in causes + mends):
        show("A row in observe mode is what would have happened.", "dim")
    for note in _file_notes(totals):
        show(note, "yellow")


def _count_rows(counts: Mapping[Any, int], *columns: str) -> list[Json]:
    return [dict(zip(columns, key, strict=True)) | {"turns": turns} for key, turns in sorted(counts.items())]


def _summary(model: str, traffic: Traffic, rereading: Rereading | None) -> Json:
    budget = traffic.recommended()
    return {
        "model": model,
        "turns": traffic.output.total(),
        "thoughts_cut_short": traffic.thoughts_cut_short,
        "thoughts_that_looped": traffic.loops,
        "thoughts_out_of_room": traffic.out_of_room,
        "thinking": _percentiles(traffic.thinking),
        "output": _percentiles(traffic.output),
        "histogram": _histogram(traffic),
        "budgets": [asdict(traffic.effect(budget)) for budget in BUDGETS],
        "recommended_budget": budget,
        "config": budget and f"guards: {{max_thinking_tokens: {budget}}}",
        "config_refuses": budget and refused_under(["max_thinking_tokens"]),
        "read_again": rereading and rereading.as_json(),
        "notes": _notes_on_thinking(traffic) + _notes_on_budget(traffic, budget),
    }


def _percentiles(lengths: Lengths) -> Json:
    return {f"p{percent}": lengths.percentile(percent) for percent in _PERCENTS}


def _histogram(traffic: Traffic) -> list[Json]:
    return [
        {"from": low, "thinking": traffic.thinking.between(low, high), "output": traffic.output.between(low, high)}
        for low, high in pairwise(_EDGES)
    ]


def _notes_on_thinking(traffic: Traffic) -> list[str]:
    notes = []
    turns = traffic.output.total()
    cut = traffic.cut_lengths.total()
    if cut:
        if traffic.cut_by_guard:
            cure = "mode: observe records the full lengths."
        else:
            cure = "It was not the guard that ended them, but an output limit, a failure or a client that left."
        notes.append(
            f"Long thinking is undercounted: {cut} thought(s) ({cut / turns:.1%}) were cut short, the shortest at "
            f"{min(traffic.cut_lengths)} tokens. Figures from there up, and all savings, are lower bounds. {cure}"
        )
    if traffic.out_of_room:
        notes.append(
            f"{traffic.out_of_room} thought(s) ({traffic.out_of_room / turns:.1%}) ran out of room, so a higher budget "
            "would not help them. Raise the client's output limit, max_output_tokens or the context window, whichever "
            "is lowest."
        )
    if traffic.loops:
        notes.append(
            f"{traffic.loops} thought(s) looped. loop_detection ends those, so the budget's figures leave them out."
        )
    return notes


def _notes_on_budget(traffic: Traffic, budget: int | None) -> list[str]:
    """Either why no budget is recommended, or how far to trust the one that is."""
    turns = traffic.useful_turns
    if turns < FEWEST_TURNS:
        which = " that did not loop" if traffic.loops else ""
        return [f"Only {turns} turn(s){which}: a recommendation takes {FEWEST_TURNS}."]
    if budget is None:
        thinking = "other thinking" if traffic.loops else "thinking"
        return [f"This model did no {thinking}, so no budget would change a turn."]

    effect = traffic.effect(budget)
    few = f"{MAX_SHARE_CUT:.0%} of turns or fewer"
    if effect.turns_cut > MAX_SHARE_CUT:
        fits = f"that fits its window of {traffic.window}" if traffic.window else "in the table"
        return [f"No budget {fits} cuts {few}: {budget} cuts {effect.turns_cut:.1%}."]
    if effect.turns_cut + effect.turns_unknown > MAX_SHARE_CUT:
        return [f"This log can't show that {budget} cuts {few}. Try it, and look again."]
    if turns < _SETTLED_TURNS:
        return [f"The recommendation rests on {turns} turns. Start with it, and look again after {_SETTLED_TURNS}."]
    return []


def _file_notes(totals: LogTotals) -> list[str]:
    notes = []
    if totals.torn:
        notes.append(f"Skipped {totals.torn} damaged line(s), the first at line {totals.first_torn}.")
    if totals.without_output:
        notes.append(f"Left out {totals.without_output} turn(s) with no output, such as refusals.")
    if totals.not_selected:
        notes.append(f"Left out {totals.not_selected} turn(s) that the filters don't match.")
    if totals.traffic:
        return notes
    if totals.not_selected:
        return [*notes, "No turn with output matches the filters."]
    return [*notes, "The log has no turns with output yet."]


def _show_summary(summary: Json) -> None:
    show(f"{summary['model']}: {count(summary['turns'], 'turn')}", "bold")
    show_table(["tokens", *summary["output"]], ([kind, *summary[kind].values()] for kind in _KINDS))
    _show_histogram(summary["histogram"])
    _show_budgets(summary["budgets"])
    if summary["read_again"]:
        _show_rereading(summary["read_again"])
    for note in summary["notes"]:
        show(note, "yellow")
    if summary["config"]:
        show(f"Recommended, under its model_info:  {summary['config']}", "green")
        show(f"A budget that you set must hold, so the proxy will then refuse {summary['config_refuses']}.")
    show("")


def _show_histogram(buckets: list[Json]) -> None:
    tallest = max(max(bucket["thinking"], bucket["output"]) for bucket in buckets)
    highest = max(bucket["from"] for bucket in buckets if bucket["thinking"] or bucket["output"])

    def bar(turns: int) -> str:
        blocks = "█" * math.ceil(_BAR_WIDTH * turns / tallest)
        return f"{blocks} {turns}".strip()

    shown = [bucket for bucket in buckets if bucket["from"] <= highest]
    rows = [[bucket["from"], bar(bucket["thinking"]), bar(bucket["output"])] for bucket in shown]
    show_table(["tokens from", *_KINDS], rows)


def _show_budgets(effects: list[Json]) -> None:
    savings_are_bounds = any(effect["turns_unknown"] for effect in effects)
    rows = []
    for effect in effects:
        cut = f"{effect['turns_cut']:.1%}"
        if effect["turns_unknown"]:
            cut += f" to {effect['turns_cut'] + effect['turns_unknown']:.1%}"
        saved = f"{effect['tokens_saved']:.1%}"
        if savings_are_bounds:
            saved += " or more"
        rows.append([effect["budget"], cut, saved])
    show_table(["budget", "turns cut", "output saved"], rows)


def _show_rereading(figures: Json) -> None:
    show(f"The server had {figures['cached_share']:.1%} of the prompt tokens in its cache.")
    if not figures["causes"]:
        show("No prompt was read again.")
        return
    show(
        f"Reading again took {figures['token_share']:.1%} of the prompt tokens, "
        f"and about {figures['time_share']:.1%} of the time."
    )
    show_table(["cache miss", "turns", "tokens read again", "seconds"], (row.values() for row in figures["causes"]))
