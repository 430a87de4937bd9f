"""Lays out the tables of `top` in the room that the terminal has. Rich's own have no place for a note under a row."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

_FEWEST_COLUMNS = 3


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[Text]
    is_figure: bool = False
    least: int | None = None
    """The width that its text may be cut to. None if it is never cut."""
    need: int = 9
    """Where the terminal is too narrow, the column with the lowest need is left out first."""

    @property
    def width(self) -> int:
        return max(len(self.heading), *(cell.cell_len for cell in self.cells))

    @property
    def narrowest(self) -> int:
        return min(self.least or self.width, self.width)

    def drawn(self, width: int) -> list[Text]:
        cells = [Text(self.heading, "bold"), *self.cells]
        for cell in cells:
            cell.truncate(width, overflow="ellipsis")
            cell.align("right" if self.is_figure else "left", width)
        return cells


def table(columns: Sequence[Column], width: int) -> list[Text]:
    """A heading, and one line for each row."""
    kept = list(columns)
    while len(kept) > _FEWEST_COLUMNS and _span([column.narrowest for column in kept], gap=1) > width:
        kept.remove(min(reversed(kept), key=lambda column: column.need))

    widths = [column.width for column in kept]
    narrowest = [column.narrowest for column in kept]
    gap = 2 if _span(widths, gap=2) <= width else 1
    while _span(widths, gap) > width and widths != narrowest:
        spare = [now - least for now, least in zip(widths, narrowest, strict=True)]
        widths[spare.index(max(spare))] -= 1

    drawn = [column.drawn(size) for column, size in zip(kept, widths, strict=True)]
    return [Text(" " * gap).join(cells) for cells in zip(*drawn, strict=True)]


def _span(widths: list[int], gap: int) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def fitted(blocks: list[list[Text]], height: int | None, wanted: int, what: str) -> list[Text]:
    """The heading, which is the first block, and as many whole rows as fit.

    If one of the first `wanted` rows doesn't fit, the last line says how many are missing.
    """
    heading, *rows = blocks
    if height is None:
        return [line for block in blocks for line in block]
    all_wanted_fit = len(heading) + sum(len(row) for row in rows[:wanted]) <= height
    room = height if all_wanted_fit else height - 1

    lines = list(heading)
    shown = 0
    for row in rows:
        if len(lines) + len(row) > room:
            break
        lines += row
        shown += 1
    if shown < wanted:
        lines.append(Text(f"… and {wanted - shown} more {what}", "dim"))
    return lines
