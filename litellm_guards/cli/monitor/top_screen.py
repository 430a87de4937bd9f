"""What `top` draws. Each line is cut to the terminal's width, and users' text is never read as markup."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions
from rich.text import Text

from litellm_guards.cli.monitor.attempts import alike, by_request
from litellm_guards.cli.monitor.failures import trouble_of
from litellm_guards.cli.monitor.top_table import Column, fitted, table
from litellm_guards.cli.monitor.turn_figures import percent
from litellm_guards.cli.running_proxy import WindowRow
from litellm_guards.rules.outcome import Action, Phase
from litellm_guards.telemetry.record import Failure, Record
from litellm_guards.text import printable

_NEAR_A_BOUND = 0.8
_STYLES = {
    "waiting": "yellow",
    "thinking": "magenta",
    "answering": "cyan",
    "calling": "blue",
    "done": "dim",
    "saved": "green",
    "cut": "yellow",
    "passed": "yellow",
    "left": "dim",
    "refused": "red",
    "failed": "red",
    "timeout": "red",
    "up": "green",
    "down": "bold red",
    "failing": "red",
}
_FAILURES: dict[str | None, str] = {
    Failure.REFUSED: "refused",
    Failure.ERROR: "failed",
    Failure.TIMEOUT: "timeout",
    Failure.DISCONNECTED: "left",
}
_ACTIONS: dict[str, str] = {Action.ANSWERED: "saved", Action.STOPPED: "cut", Action.PASSED: "passed"}


@dataclass(frozen=True)
class Screen:
    """One frame of `top`, from what the proxy last said. Rich draws it, or `top` prints its lines."""

    url: str
    turns: list[Record]
    models: list[WindowRow]
    problem: str | None = None
    """Why the proxy could not be asked. The rest is then what it last said."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield from self.lines(options.max_width, options.height or console.height)

    def lines(self, width: int, height: int | None = None) -> list[Text]:
        """With no height, all of them and no footer."""
        requests = by_request(self.turns)
        running = [attempts for attempts in requests if attempts[-1].is_running]
        ended = [attempts for attempts in reversed(requests) if not attempts[-1].is_running]
        running_turns = [attempts[-1] for attempts in running]

        lines = [self._title(running_turns), Text(), *self._model_lines(running_turns, width, height), Text()]
        room = None if height is None else height - len(lines) - 1
        lines += fitted(_turn_blocks(running + ended, width), room, len(running), "running")
        if self.problem:
            lines = [Text(line.plain, "dim") for line in lines]
            lines[1] = _text(f"Trying again: {self.problem}", "bold red")
        if height:
            lines += [Text() for _ in range(height - len(lines))]
            lines[height - 1 :] = [Text("q quits. To explain a turn: litellm-guards why ID", "dim")]
        for line in lines:
            line.rstrip()
            line.truncate(width, overflow="ellipsis")
        return lines

    def _title(self, running: list[Record]) -> Text:
        counts = Counter(turn.phase for turn in running)
        phases = [_text(f"{counts[phase]} {phase}", _STYLES[phase]) for phase in Phase if counts[phase]]
        if not phases:
            phases = [Text("idle")]
        return Text("  ").join([Text("litellm-guards", "bold"), _text(self.url, "dim"), *phases])

    def _model_lines(self, running: list[Record], width: int, height: int | None) -> list[Text]:
        if not self.models:
            return [Text("No guarded model has a context window to show.", "dim")]
        counts = Counter(turn.deployment for turn in running)
        # Those with an error come first, and then the busy ones.
        models = sorted(self.models, key=lambda model: (not model.error, not counts[model.deployment]))
        columns = [
            Column("MODEL", [_text(model.model, "bold") for model in models], least=12),
            Column("SERVER", [_text(model.server) for model in models], need=1),
            Column("STATE", [_word(_server_state(model)) for model in models]),
            Column("WINDOW", [_text(model.window and f"{model.window:,}") for model in models], is_figure=True),
            Column("RUNNING", [_text(str(counts[model.deployment])) for model in models], is_figure=True, need=2),
        ]
        heading, *rows = table(columns, width)
        blocks = [[row, *_note(model.error, "red")] for model, row in zip(models, rows, strict=True)]
        room = None if height is None else max(height // 3, 3)
        return fitted([[heading], *blocks], room, len(models), "models")


def _server_state(model: WindowRow) -> str:
    if model.down:
        return "down"
    return "failing" if model.error else "up"


def _turn_blocks(requests: list[list[Record]], width: int) -> list[list[Text]]:
    """The heading, and then for each request the row of its last attempt, with the notes under it."""
    if not requests:
        return [[Text("No turns yet.", "dim")]]
    heading, *rows = table(_turn_columns([attempts[-1] for attempts in requests], width), width)
    blocks = [[heading]]
    cures_told: set[str] = set()
    for attempts, row in zip(requests, rows, strict=True):
        blocks.append([row, *_failure_notes(attempts, width, cures_told), *_note(_remarks(attempts[-1]), "dim")])
    return blocks


def _turn_columns(turns: list[Record], width: int) -> list[Column]:
    def each(cell: Callable[[Record], Text]) -> list[Text]:
        return [cell(turn) for turn in turns]

    id_length = 6 if width < 100 else 8
    columns = [
        Column("ID", each(lambda turn: _text((turn.call_id or "")[:id_length], "dim"))),
        Column("MODEL", each(lambda turn: _text(turn.model)), least=7, need=5),
        Column("PHASE", each(_phase), least=len("reading 100%")),
        Column("TIME", each(lambda turn: _text(_duration(turn.seconds))), is_figure=True),
        Column("PROMPT", each(_prompt), is_figure=True, need=2),
        Column("CACHE", each(_cached), is_figure=True, need=1),
        Column("THINKING", each(lambda turn: _against(turn.thinking_tokens, turn.budget)), is_figure=True, need=6),
        Column("OUTPUT", each(lambda turn: _against(turn.output_tokens, turn.limit)), is_figure=True, need=7),
        Column("TOK/S", each(lambda turn: _text(_rate(turn.tokens_per_second))), is_figure=True, need=3),
    ]
    if any(turn.key_alias or turn.team for turn in turns):
        columns.insert(1, Column("KEY", each(lambda turn: _text(turn.key_alias or turn.team)), least=7, need=4))
    return columns


def _phase(turn: Record) -> Text:
    if turn.phase == Phase.WAITING and turn.prompt_progress is not None:
        return _text(f"reading {percent(turn.prompt_progress)}", _STYLES[Phase.WAITING])
    if turn.is_running:
        return _word(turn.phase)
    if turn.finish_reason in _FAILURES:
        return _word(_FAILURES[turn.finish_reason])
    if turn.cuts and not turn.observed:
        return _word(_ACTIONS.get(turn.cuts[-1].action, "done"))
    return _word("done")


def _failure_notes(attempts: list[Record], width: int, cures_told: set[str]) -> list[Text]:
    """Each way in which the request failed, once. A cure stands only under the first request that needs it."""
    lines = []
    for numbers, attempt in alike(attempts):
        trouble = trouble_of(attempt)
        if trouble is None:
            continue
        text = trouble.brief
        if len(numbers) > 1:
            text += f", {len(numbers)} times"
        if not attempts[-1].has_failed:
            lines += _note(f"after {text}", "dim")
        elif trouble.cure in cures_told:
            lines += _note(text, "red")
        else:
            cures_told.add(trouble.cure)
            lines += _wrapped_note(f"{text}. {trouble.cure}.", width, "red")
    return lines


def _remarks(turn: Record) -> str:
    """In the words of the log and the docs."""
    deeds = [cut.cause for cut in turn.cuts]
    if turn.overflow_tokens:
        deeds.append(f"overflow: {turn.overflow_tokens:,} tokens")
    if turn.lifted_from is not None:
        deeds.append(f"limit lifted from {turn.lifted_from}")
    if turn.repaired_messages:
        deeds.append("history repaired")
    if turn.mends:
        deeds.append(f"mended: {', '.join(turn.mends)}")

    remarks = []
    if deeds:
        prefix = "observed: " if turn.observed else ""
        remarks.append(prefix + ", ".join(deeds))
    if turn.server_down and turn.is_running:
        remarks.append("the server is down")
    if turn.cache_miss:
        remarks.append(f"cache miss: {turn.cache_miss}")
    return "; ".join(remarks)


def _prompt(turn: Record) -> Text:
    tokens = turn.prompt_tokens or turn.overflow_tokens
    if not tokens:
        return _text(None)
    return Text(_short(tokens), _style_near(tokens, turn.window))


def _cached(turn: Record) -> Text:
    if turn.cached_share is None:
        return _text(None)
    style = "yellow" if turn.cache_miss else ""
    return Text(percent(turn.cached_share), style)


def _against(tokens: int, bound: int | None) -> Text:
    used = Text(_short(tokens), _style_near(tokens, bound))
    if not bound:
        return used
    return Text.assemble(used, (f"/{_short(bound)}", "dim"))


def _style_near(tokens: int, bound: int | None) -> str:
    if bound and tokens >= _NEAR_A_BOUND * bound:
        return "yellow"
    return ""


def _short(count: float) -> str:
    """At most four characters: 950, 1.2k, 32k."""
    for unit in ("", "k", "M"):
        if count < 999.5:
            decimals = 1 if unit and count < 10 else 0
            return f"{round(count, decimals):g}{unit}"
        count /= 1000
    return f"{count:.0f}G"


def _rate(tokens_per_second: float | None) -> str | None:
    if tokens_per_second is None:
        return None
    return f"{tokens_per_second:.1f}" if tokens_per_second < 9.95 else _short(tokens_per_second)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}"
    if minutes:
        return f"{minutes}m{rest:02}"
    return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"


def _text(text: str | int | None, style: str = "") -> Text:
    return Text(printable(str(text)), style) if text else Text("-", "dim")


def _word(state: str) -> Text:
    return _text(state, _STYLES.get(state, ""))


def _note(text: str | None, style: str) -> list[Text]:
    return [_text(f"  └ {text}", style)] if text else []


def _wrapped_note(text: str, width: int, style: str) -> list[Text]:
    lines = textwrap.wrap(printable(text), max(width, 20), initial_indent="  └ ", subsequent_indent="    ")
    return [Text(line, style) for line in lines]
