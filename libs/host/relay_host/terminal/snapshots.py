"""What draws a screen on another terminal of the same size."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from pyte import charsets, modes
from pyte.screens import Cursor

from relay_host.terminal.cells import BLANK, style_of
from relay_host.terminal.grid import Grid, Row

CSI = "\x1b["
ALTERNATE_SCREEN = 1049
_CLEAN = f"{CSI}r{CSI}?6l{CSI}4l{CSI}0m\x1b(B{CSI}H{CSI}2J"


def drawing(grid: Grid, settings: Iterable[str]) -> str:
    """`settings` are the sequences that set its modes."""
    parts = [_CLEAN]
    saved = "".join(_place(point.cursor) for point in grid.savepoints)
    if grid.behind is not None:
        parts += [_rows(grid.behind), saved, f"{CSI}?{ALTERNATE_SCREEN}h", _CLEAN]
    parts.append(_rows(grid.buffer))
    if saved:
        parts += [saved, "\x1b7"]
    if grid.margins:
        parts.append(f"{CSI}{grid.margins.top + 1};{grid.margins.bottom + 1}r")
    parts += [*settings, _cursor(grid)]
    if modes.IRM in grid.mode:
        parts.append(f"{CSI}4h")
    if grid.g0_charset is charsets.VT100_MAP:
        parts.append("\x1b(0")
    if grid.title:
        parts.append(f"\x1b]2;{grid.title}\x07")
    return "".join(parts)


def cursor_row(grid: Grid) -> int:
    """As a program counts it: from 1, and from the top margin in origin mode."""
    top = grid.margins.top if grid.margins and modes.DECOM in grid.mode else 0
    return grid.cursor.y - top + 1


def _rows(rows: Mapping[int, Row]) -> str:
    parts = []
    for y, row in sorted(rows.items()):
        if row or row.default != BLANK:
            parts.append(f"{CSI}{y + 1}H{CSI}{style_of(row.default)}m{CSI}K")
            for style, cells in groupby(row.cells(), style_of):
                parts += [f"{CSI}{style}m", *(char.data for char in cells)]
    return "".join(parts)


def _place(cursor: Cursor) -> str:
    return f"{CSI}{cursor.y + 1};{cursor.x + 1}H{CSI}{style_of(cursor.attrs)}m"


def _cursor(grid: Grid) -> str:
    x, last = grid.cursor.x, ""
    if x == grid.columns:  # About to wrap. Only drawing the last character leads there.
        row = grid.buffer[grid.cursor.y]
        x -= 1 if row[x - 1].data else 2
        last = f"{CSI}{style_of(row[x])}m{row[x].data}"
    return f"{CSI}{cursor_row(grid)};{x + 1}H{last}{CSI}{style_of(grid.cursor.attrs)}m"
