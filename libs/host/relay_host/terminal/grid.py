"""The cells of a `Screen`: pyte's grid, with what today's programs need and faster hot paths.

Equal cells are one object, which keeps a screen small and quick. A cell's `bg` holds the SGR
(colour and style) parameters of its background, and its `fg` holds all the others, so that a
snapshot can give back the very colours that the program asked for.
"""

import copy
import re
from collections import defaultdict
from functools import lru_cache
from itertools import repeat
from typing import Any

import pyte
from pyte import charsets, modes
from pyte.screens import Char, Margins, StaticDefaultDict, wcwidth

_PARAMETER = re.compile(r"[345]8;(?:5;\d{1,3}|2(?:;\d{0,3}){3})|[\d:]{1,24}|(?<![^;])(?![^;])")
_FLAGS = {1, 2, 3, 4, 5, 7, 8, 9}
_ENDED_BY = {22: (1, 2), 23: (3,), 24: (4,), 25: (5,), 27: (7,), 28: (8,), 29: (9,)}
_FOREGROUNDS = {*range(30, 39), *range(90, 98)}
_BACKGROUNDS = {*range(40, 49), *range(100, 108)}
_FOREGROUND = 39
_BACKGROUND = 49


@lru_cache(maxsize=16384)
def cell(data: str, fg: str, bg: str) -> Char:
    """Return the shared cell with this text and style."""
    return Char(data, fg, bg)


BLANK = cell(" ", "", "")


def style_of(char: Char) -> str:
    """Return the SGR parameters that set a cell's style, whatever the style was before."""
    return ";".join(filter(None, ["0", char.fg, char.bg]))


def apply_sgr(pen: Char, parameters: str) -> Char:
    """Return the style that results when SGR parameters are applied to the style of `pen`."""
    return _parse_sgr(f"{style_of(pen)};{parameters[:200]}")


@lru_cache(maxsize=4096)
def _parse_sgr(parameters: str) -> Char:
    style: dict[int, str] = {}
    for parameter in _PARAMETER.findall(parameters):
        code = 24 if parameter == "4:0" else int(re.split("[:;]", parameter)[0] or 0)
        if code == 0:
            style.clear()
        elif code in _FLAGS:
            style[code] = parameter
        elif code in _FOREGROUNDS:
            style[_FOREGROUND] = parameter
        elif code in _BACKGROUNDS:
            style[_BACKGROUND] = parameter
        else:
            for ended in _ENDED_BY.get(code, (code,)):
                style.pop(ended, None)
    background = style.pop(_BACKGROUND, "")
    return cell(" ", ";".join(style[code] for code in sorted(style)), background)


MAX_CELL_LENGTH = 8
"""The most characters that one cell holds: a character and its combining marks."""


class GridRow(StaticDefaultDict[int, Char]):
    """One row's cells, by column. The right half of a wide character is a cell with no text."""

    text: str | None = ""
    """The row's text, or None if it is stale. It moves with the row, so scrolling is cheap."""
    drawn = 0
    """A bit for each column that was drawn on since `Screen.mark`."""

    def __init__(self, default: Char = BLANK) -> None:
        self.default = default

    def cells(self) -> list[Char]:
        """Return the cells up to the last one that was set."""
        return list(map(self.__getitem__, range(max(self, default=-1) + 1)))

    def blank_split_characters(self) -> None:
        """Blank what is left of each wide character that was cut in two."""
        for x in sorted(self):
            lacks_left_half = not self[x].data and not self._is_wide(x - 1)
            if lacks_left_half or (self._is_wide(x) and self[x + 1].data):
                self[x] = BLANK

    def _is_wide(self, x: int) -> bool:
        return bool(self[x].data) and wcwidth(self[x].data[0]) == 2


class Grid(pyte.Screen):
    """The rows, cursor and margins of a terminal.

    Most methods override pyte's method of the same name, and carry out one control function.
    """

    default_char = BLANK
    buffer: dict[int, GridRow]  # type: ignore[assignment]
    main_buffer: dict[int, GridRow] | None
    """The rows of the main screen while the alternate screen shows, and otherwise None."""

    def reset(self) -> None:
        self.buffer = defaultdict(GridRow)
        self.main_buffer = None
        self.savepoints.clear()
        super().reset()
        self.cursor.attrs = BLANK

    def row_texts(self) -> list[str]:
        """Return the text of each row, without trailing spaces."""
        self._forget_dirty_texts()
        texts = []
        for y in range(self.lines):
            row = self.buffer[y]
            if row.text is None:
                row.text = "".join([char.data for char in row.cells()]).rstrip(" ")
            texts.append(row.text)
        return texts

    def draw(self, data: str) -> None:
        if self.g0_charset is charsets.VT100_MAP:
            data = data.translate(self.g0_charset)
        cursor = self.cursor
        pen = self.cursor.attrs
        texts = data if data.isascii() else self._cell_texts(data)
        cells = list(map(cell, texts, repeat(pen.fg), repeat(pen.bg)))
        start = 0
        while start < len(cells):
            end = min(len(cells), start + self.columns - cursor.x)
            if end < len(cells) and not cells[end].data:
                end -= 1  # A wide character is not split.
            if end > start:
                self._put(cells[start:end])
                start = end
            elif modes.DECAWM in self.mode:
                self.next_line()
            else:
                start = len(cells) - (1 if cells[-1].data else 2)
                cursor.x = self.columns - (len(cells) - start)

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def index(self) -> None:
        if self.cursor.y == self._region.bottom:
            self.scroll_up()
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        if self.cursor.y == self._region.top:
            self.scroll_down()
        else:
            self.cursor_up()

    def scroll_up(self, count: int = 1) -> None:
        self._scroll(self._region.top, count or 1)

    def scroll_down(self, count: int = 1) -> None:
        self._scroll(self._region.top, -(count or 1))

    def insert_lines(self, count: int | None = None) -> None:
        self._scroll(self.cursor.y, -(count or 1))
        self.carriage_return()

    def delete_lines(self, count: int | None = None) -> None:
        self._scroll(self.cursor.y, count or 1)
        self.carriage_return()

    def insert_characters(self, count: int | None = None) -> None:
        super().insert_characters(count)
        self.buffer[self.cursor.y].pop(self.columns, None)  # pyte keeps one beyond the edge.
        self.buffer[self.cursor.y].blank_split_characters()

    def delete_characters(self, count: int | None = None) -> None:
        super().delete_characters(count)
        self.buffer[self.cursor.y].blank_split_characters()

    def repeat_character(self, count: int = 1) -> None:
        last = self.buffer[self.cursor.y][self.cursor.x - 1]
        self.draw(last.data * min(count or 1, self.columns))

    def erase_characters(self, count: int | None = None) -> None:
        self._erase(self.cursor.x, self.cursor.x + (count or 1))

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        start = 0 if how else self.cursor.x
        end = self.cursor.x + 1 if how == 1 else self.columns
        self._erase(start, end)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        if how > 2:  # The scrollback, of which there is none.
            return
        self.erase_in_line(how)
        blank = cell(" ", "", self.cursor.attrs.bg)
        start = 0 if how else self.cursor.y + 1
        end = self.cursor.y if how == 1 else self.lines
        for y in range(start, end):
            self.buffer[y] = GridRow(blank)

    def cursor_to_line(self, line: int | None = None) -> None:
        self.cursor_position(line, self.cursor.x + 1)  # pyte's own fails in origin mode.

    def save_cursor(self) -> None:
        self.savepoints.clear()  # A terminal has one, where pyte has a stack without end.
        super().save_cursor()

    def restore_cursor(self) -> None:
        kept = [saved._replace(cursor=copy.copy(saved.cursor)) for saved in self.savepoints]
        margins = self.margins
        self.margins = None  # pyte would move it into the margins.
        super().restore_cursor()
        self.savepoints = kept
        self.margins = margins

    def use_alternate(self, wanted: bool) -> None:
        """Switch to an empty alternate screen, or back to the main one."""
        self._forget_dirty_texts()
        if wanted and self.main_buffer is None:
            self.main_buffer = self.buffer
            self.buffer = defaultdict(GridRow)
        elif not wanted and self.main_buffer is not None:
            self.buffer = self.main_buffer
            self.main_buffer = None

    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        """Resize without wrapping text anew. Drop only as many top rows as the cursor needs."""
        lines = lines or self.lines
        columns = columns or self.columns
        if (lines, columns) == (self.lines, self.columns):
            return
        self.margins = None
        if (excess := self.cursor.y + 1 - lines) > 0:
            self.scroll_up(excess)
        for rows in (self.buffer, self.main_buffer or {}):
            for y in range(lines, self.lines):
                rows.pop(y, None)
            for row in rows.values():
                row.text = None
                if not row[columns].data:
                    row[columns - 1] = BLANK
                for x in range(columns, self.columns):
                    row.pop(x, None)
        self.tabstops = set(range(8, columns, 8))
        self.lines = lines
        self.columns = columns
        self.ensure_hbounds()
        self.ensure_vbounds()

    @property
    def _region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def _cell_texts(self, data: str) -> list[str]:
        """Split text by cell. A wide character gets a second, empty cell."""
        texts: list[str] = []
        for character in data:
            if (width := wcwidth(character)) > 0:
                texts.append(character)
                if width > 1:
                    texts.append("")
            elif width == 0 and texts:
                last = -1 if texts[-1] else -2
                texts[last] = (texts[last] + character)[:MAX_CELL_LENGTH]
            elif width == 0 and self.cursor.x:
                self._combine(character)
        return texts

    def _combine(self, mark: str) -> None:
        row = self.buffer[self.cursor.y]
        x = self.cursor.x - 1
        if x and not row[x].data:
            x -= 1
        row[x] = row[x]._replace(data=(row[x].data + mark)[:MAX_CELL_LENGTH])
        row.text = None

    def _put(self, cells: list[Char]) -> None:
        if modes.IRM in self.mode:
            self.insert_characters(len(cells))
        x = self.cursor.x
        row = self._row_to_change(x, x + len(cells))
        row.update(enumerate(cells, x))
        row.drawn |= ((1 << len(cells)) - 1) << x
        self.cursor.x += len(cells)

    def _erase(self, start: int, end: int) -> None:
        end = min(end, self.columns)
        blank = cell(" ", "", self.cursor.attrs.bg)
        row = self._row_to_change(start, end)
        if blank == row.default:
            if row:
                for x in row.keys() & range(start, end):
                    del row[x]
        else:
            row.update(zip(range(start, end), repeat(blank)))

    def _row_to_change(self, start: int, end: int) -> GridRow:
        """Return the cursor's row, after blanking any wide character that the columns would cut."""
        row = self.buffer[self.cursor.y]
        row.text = None
        if start and not row[start].data:
            row[start - 1] = BLANK
        if not row[end].data:
            row[end] = BLANK
        return row

    def _scroll(self, top: int, count: int) -> None:
        """Move the rows from `top` to the bottom margin up, or down if `count` is negative."""
        region = self._region
        if not region.top <= top <= region.bottom:
            return
        self._forget_dirty_texts()
        places = range(top, region.bottom + 1)
        rows = list(map(self.buffer.__getitem__, places))
        new = [GridRow() for _ in places[: abs(count)]]
        moved = rows[count:] + new if count > 0 else new + rows[:count]
        self.buffer.update(zip(places, moved, strict=True))

    def _forget_dirty_texts(self) -> None:
        """Mark the rows that pyte has changed as stale. Call this before any row moves.

        pyte notes those rows by their number.
        """
        while self.dirty:
            self.buffer[self.dirty.pop()].text = None
