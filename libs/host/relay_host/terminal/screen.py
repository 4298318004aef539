"""Emulates a terminal's screen: what it shows, and what it answers to a program's queries.

A session reads an agent's activity from the screen's text, and from the status that the program
reports with the escape sequence OSC 7501. A person who attaches gets a snapshot, which draws the
same screen on their own terminal.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import pyte
from pyte import charsets, modes
from pyte.screens import Cursor

from relay_host.terminal.escapes import TerminalToken, Tokenizer, parse_numbers
from relay_host.terminal.grid import BLANK, Grid, GridRow, apply_sgr, style_of
from relay_proto.agents.values import TerminalSize

MAX_STATUS_REPORTS = 256

CSI = "\x1b["
"""What a control sequence starts with."""
ALTERNATE_SCREEN = 1049
_SAVE_CURSOR = "\x1b7"
_RESTORE_CURSOR = "\x1b8"
_RESET_AND_CLEAR = f"{CSI}r{CSI}?6l{CSI}4l{CSI}0m\x1b(B{CSI}H{CSI}2J"

BRACKETED_PASTE = 2004
QUERY_ANSWER = re.compile(
    r"\x1b\[(\??\d+;\d+R|0n|[?>][\d;]*c|\?\d+;\d\$y|8;\d+;\d+t)|\x1b\](1[01]|7501);.*", re.S
)
"""Matches any terminal's answer to one of the queries that a `Screen` answers."""

_ORIGIN = 6
_WRAP = 7
_CURSOR_SHOWS = 25
_ALTERNATE_SCREENS = (47, 1047, ALTERNATE_SCREEN)
_KEYS_AND_MOUSE = (1, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016)
_MODES = (_ORIGIN, _WRAP, _CURSOR_SHOWS, *_KEYS_AND_MOUSE, BRACKETED_PASTE)
"""The private modes that a snapshot restores."""
_DEFAULT_MODES = frozenset({_WRAP, _CURSOR_SHOWS})

_CONTROLS = {
    **{key: name for key, name in pyte.Stream.basic.items() if not name.startswith("shift")},
    **{f"\x1b{key}": name for key, name in pyte.Stream.escape.items()},
    "\x1bE": "next_line",
}
"""The method of `Grid` for each control character and short escape sequence."""
_FUNCTIONS = {
    **pyte.Stream.csi,
    "S": "scroll_up",
    "T": "scroll_down",
    "`": "cursor_to_column",
    "b": "repeat_character",
}
"""The method of `Grid` for each final character of a control sequence."""
_FIXED_ANSWERS = {
    f"{CSI}c": f"{CSI}?62;22c",
    f"{CSI}0c": f"{CSI}?62;22c",
    f"{CSI}>c": f"{CSI}>1;10;0c",
    f"{CSI}>0c": f"{CSI}>1;10;0c",
    f"{CSI}5n": f"{CSI}0n",
}
"""The answers to the queries for the terminal's identity and health."""
_COLOURS = {"10": "ffff/ffff/ffff", "11": "0000/0000/0000"}
"""The answers to the queries for the foreground and the background: white on black."""


class ProgramStatus(NamedTuple):
    """What a program has told its terminal that it is doing."""

    state: str
    """`idle`, `working`, `blocked`, `done` or `error`."""
    kind: str = ""
    """What the program is blocked on, such as `permission` or `question`."""
    message: str = ""


class StatusReports:
    """The latest status of a program, which has no id, and of its parts, such as subagents."""

    def __init__(self) -> None:
        self._reports: dict[str, ProgramStatus] = {}

    def read(self, report: str) -> str | None:
        """Take in one report. If it asks whether reports are understood, return the answer."""
        if report == "?":
            return "\x1b]7501;?\x1b\\"
        pairs = (field.partition("=") for field in report[:4096].split(":"))
        fields = {name: value for name, _, value in pairs}
        id = fields.get("id", "")
        state = fields.get("state")
        if state == "clear":  # This clears the id and the ids below it, or with no id, all.
            self._reports = {
                other: kept
                for other, kept in self._reports.items()
                if id and not f"{other}/".startswith(f"{id}/")
            }
        elif state and (not id or id in self._reports or len(self._reports) < MAX_STATUS_REPORTS):
            self._reports[id] = ProgramStatus(
                state, fields.get("kind", ""), _decode_status_message(fields.get("msg", ""))
            )
        return None

    @property
    def own(self) -> ProgramStatus:
        """The program's own status, whose state is empty until the program has reported."""
        return self._reports.get("", ProgramStatus(""))

    @property
    def blocker(self) -> ProgramStatus | None:
        """The status of the program, or of any of its parts, that is blocked."""
        return next(
            (report for report in self._reports.values() if report.state == "blocked"), None
        )


def _decode_status_message(encoded: str) -> str:
    try:
        text = base64.b64decode(encoded + "==").decode(errors="replace")
    except ValueError:
        return ""
    return "".join(character if character.isprintable() else " " for character in text)


class Screen:
    """A program's screen, built from its output.

    pyte keeps the grid. pyte's parser is not used, since it prints the sequences that it does not
    know.
    """

    def __init__(self, size: TerminalSize) -> None:
        self.size = size
        self.modes = set(_DEFAULT_MODES)
        """The private modes that are on, such as `BRACKETED_PASTE`."""
        self.statuses = StatusReports()
        self._grid = Grid(size.columns, size.rows)
        self._tokenizer = Tokenizer()
        self._text: str | None = ""

    def feed(self, data: bytes) -> bytes:
        """Take in output, which may be cut anywhere. Return the answers to the queries in it."""
        self._text = None
        answers = []
        for token in self._tokenizer.feed(data):
            if token.lastgroup == "text":
                self._grid.draw(token[0])
            elif token.lastgroup == "csi":
                answers.append(self._control_sequence(token))
            elif token.lastgroup == "string":
                answers.append(self._control_string(token["body"]))
            else:
                self._control(token[0])
        return "".join(filter(None, answers)).encode()

    def text(self) -> str:
        """Return what shows, without trailing spaces or the empty rows at the bottom."""
        if self._text is None:
            self._text = "\n".join(self._grid.row_texts()).rstrip("\n")
        return self._text

    @property
    def title(self) -> str:
        """The window title that the program has set."""
        return self._grid.title

    @property
    def cursor(self) -> tuple[int, int]:
        """The cursor's row and column, from 0."""
        return self._grid.cursor.y, min(self._grid.cursor.x, self.size.columns - 1)

    def resize(self, size: TerminalSize) -> None:
        """Change the size. Text is not wrapped anew."""
        self.size = size
        self._text = None
        self._grid.resize(size.rows, size.columns)

    def snapshot(self) -> bytes:
        """Return bytes that draw this screen and set its modes. Later output can follow them."""
        settings = (f"{CSI}?{mode}{'h' if mode in self.modes else 'l'}" for mode in _MODES)
        return _draw_grid(self._grid, settings).encode() + self._tokenizer.unfinished

    def mark(self) -> None:
        """Count all that shows now as old, for `is_new`."""
        for rows in (self._grid.buffer, self._grid.main_buffer or {}):
            for row in rows.values():
                row.drawn = 0

    def is_new(self, row: int, index: int) -> bool:
        """Return whether the character at `index` of a row of `text` was drawn since `mark`."""
        cells = self._grid.buffer[row]
        if not cells.drawn:
            return False
        for column in range(self.size.columns):
            index -= len(cells[column].data)
            if index < 0:
                return bool(cells.drawn >> column & 1)
        return False

    def _control(self, control: str) -> None:
        if name := _CONTROLS.get(control):
            getattr(self._grid, name)()
            if name == "reset":
                self.modes = set(_DEFAULT_MODES)
        elif control.startswith("\x1b("):
            self._grid.define_charset(control[2:], "(")

    def _control_sequence(self, token: TerminalToken) -> str | None:
        grid = self._grid
        parameters = token["parameters"]
        match token["prefix"] + token["final"]:
            case "m":
                grid.cursor.attrs = apply_sgr(grid.cursor.attrs, parameters)
            case "?h" | "?l" as function:
                for mode in parse_numbers(parameters):
                    self._set_mode(mode, function == "?h")
            case "h" | "l" if parameters != "4":  # Of these modes only insertion is in use.
                pass
            case "r":
                top, bottom, *_ = *parse_numbers(parameters), 0
                grid.set_margins(top or 1, bottom or grid.lines)
            case "s" | "u" if not parameters:
                self._control(_SAVE_CURSOR if token["final"] == "s" else _RESTORE_CURSOR)
            case "c" | ">c" | "n" | "?n" | "t" | "?$p":
                return self._answer(token)
            case function if function in _FUNCTIONS:
                # pyte raises on too many parameters, and on some that make no sense.
                with suppress(TypeError, AssertionError):
                    getattr(grid, _FUNCTIONS[function])(*parse_numbers(parameters))
        return None

    def _set_mode(self, mode: int, on: bool) -> None:
        grid = self._grid
        if mode in _ALTERNATE_SCREENS:
            if mode == ALTERNATE_SCREEN and on == (grid.main_buffer is None):
                self._control(_SAVE_CURSOR if on else _RESTORE_CURSOR)
            grid.use_alternate(on)
            mode = ALTERNATE_SCREEN
        elif mode in (_ORIGIN, _WRAP):
            change_mode = grid.set_mode if on else grid.reset_mode
            change_mode(mode, private=True)
        elif mode not in _MODES:
            return
        if on:
            self.modes.add(mode)
        else:
            self.modes.discard(mode)

    def _answer(self, query: TerminalToken) -> str | None:
        number = parse_numbers(query["parameters"])[0]
        match query["final"], number:
            case "n", 6:
                return f"{CSI}{query['prefix']}{_cursor_row(self._grid)};{self.cursor[1] + 1}R"
            case "t", 18:
                return f"{CSI}8;{self.size.rows};{self.size.columns}t"
            case "$p", _:
                return f"{CSI}?{number};{self._mode_state(number)}$y"
        return _FIXED_ANSWERS.get(query[0])

    def _mode_state(self, mode: int) -> int:
        """Return 1 for a private mode that is on, 2 for one that is off, and 0 if it is unknown."""
        if mode in self.modes:
            return 1
        return 2 if mode in (*_MODES, ALTERNATE_SCREEN) else 0

    def _control_string(self, body: str) -> str | None:
        command, _, argument = body.partition(";")
        if command in ("]0", "]2"):
            self._grid.title = "".join(filter(str.isprintable, argument[:1000]))
        elif command == "]7501":
            return self.statuses.read(argument)
        elif command in ("]10", "]11") and argument == "?":
            return f"\x1b{command};rgb:{_COLOURS[command[1:]]}\x1b\\"
        return None


def _draw_grid(grid: Grid, settings: Iterable[str]) -> str:
    """Return what draws the grid on a terminal of its size. `settings` set the private modes."""
    parts = [_RESET_AND_CLEAR]
    saved = "".join(_draw_saved_cursor(point.cursor) for point in grid.savepoints)
    if grid.main_buffer is not None:
        parts += [
            _draw_rows(grid.main_buffer),
            saved,
            f"{CSI}?{ALTERNATE_SCREEN}h",
            _RESET_AND_CLEAR,
        ]
    parts.append(_draw_rows(grid.buffer))
    if saved:
        parts += [saved, _SAVE_CURSOR]
    if grid.margins:
        parts.append(f"{CSI}{grid.margins.top + 1};{grid.margins.bottom + 1}r")
    parts += [*settings, _draw_cursor(grid)]
    if modes.IRM in grid.mode:
        parts.append(f"{CSI}4h")
    if grid.g0_charset is charsets.VT100_MAP:
        parts.append("\x1b(0")
    if grid.title:
        parts.append(f"\x1b]2;{grid.title}\x07")
    return "".join(parts)


def _cursor_row(grid: Grid) -> int:
    """Return the cursor's row as a program counts it: from 1, below the margin in origin mode."""
    top = grid.margins.top if grid.margins and modes.DECOM in grid.mode else 0
    return grid.cursor.y - top + 1


def _draw_rows(rows: Mapping[int, GridRow]) -> str:
    parts = []
    for y, row in sorted(rows.items()):
        if row or row.default != BLANK:
            parts.append(f"{CSI}{y + 1}H{CSI}{style_of(row.default)}m{CSI}K")
            for style, cells in groupby(row.cells(), style_of):
                parts += [f"{CSI}{style}m", *(char.data for char in cells)]
    return "".join(parts)


def _draw_saved_cursor(cursor: Cursor) -> str:
    return f"{CSI}{cursor.y + 1};{cursor.x + 1}H{CSI}{style_of(cursor.attrs)}m"


def _draw_cursor(grid: Grid) -> str:
    x = grid.cursor.x
    last = ""
    if x == grid.columns:  # The cursor is about to wrap: redraw the last character.
        row = grid.buffer[grid.cursor.y]
        x -= 1 if row[x - 1].data else 2
        last = f"{CSI}{style_of(row[x])}m{row[x].data}"
    return f"{CSI}{_cursor_row(grid)};{x + 1}H{last}{CSI}{style_of(grid.cursor.attrs)}m"
