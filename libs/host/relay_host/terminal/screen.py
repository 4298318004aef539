"""A terminal with nobody in front of it: what it shows, and what it answers."""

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

CSI = "\x1b["
ALTERNATE_SCREEN = 1049
_RESET_AND_CLEAR = f"{CSI}r{CSI}?6l{CSI}4l{CSI}0m\x1b(B{CSI}H{CSI}2J"


def _draw_grid(grid: Grid, settings: Iterable[str]) -> str:
    """`settings` are the sequences that set its modes."""
    parts = [_RESET_AND_CLEAR]
    saved = "".join(_draw_saved_cursor(point.cursor) for point in grid.savepoints)
    if grid.behind is not None:
        parts += [_draw_rows(grid.behind), saved, f"{CSI}?{ALTERNATE_SCREEN}h", _RESET_AND_CLEAR]
    parts.append(_draw_rows(grid.buffer))
    if saved:
        parts += [saved, "\x1b7"]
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
    """As a program counts it: from 1, and from the top margin in origin mode."""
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
    x, last = grid.cursor.x, ""
    if x == grid.columns:  # About to wrap. Only drawing the last character leads there.
        row = grid.buffer[grid.cursor.y]
        x -= 1 if row[x - 1].data else 2
        last = f"{CSI}{style_of(row[x])}m{row[x].data}"
    return f"{CSI}{_cursor_row(grid)};{x + 1}H{last}{CSI}{style_of(grid.cursor.attrs)}m"


MAX_STATUS_REPORTS = 256


class StatusReport(NamedTuple):
    state: str
    """`idle`, `working`, `blocked`, `done` or `error`."""
    kind: str = ""
    """What it is blocked on, such as `permission` or `question`."""
    message: str = ""


class StatusReports:
    """The program's own record has no id. The others are of its parts, such as subagents."""

    def __init__(self) -> None:
        self._records: dict[str, StatusReport] = {}

    def read(self, report: str) -> str | None:
        """Gives the answer to the question whether this terminal takes reports."""
        if report == "?":
            return "\x1b]7501;?\x1b\\"
        fields = dict(field.partition("=")[::2] for field in report[:4096].split(":"))
        id, state = fields.get("id", ""), fields.get("state")
        if state == "clear":
            self._records = {
                other: record
                for other, record in self._records.items()
                if id and not f"{other}/".startswith(f"{id}/")
            }
        elif state and (not id or id in self._records or len(self._records) < MAX_STATUS_REPORTS):
            self._records[id] = StatusReport(
                state, fields.get("kind", ""), _decode_status_message(fields.get("msg", ""))
            )
        return None

    @property
    def own(self) -> StatusReport:
        """Its state is empty until the program has said."""
        return self._records.get("", StatusReport(""))

    @property
    def blocker(self) -> StatusReport | None:
        return next((each for each in self._records.values() if each.state == "blocked"), None)


def _decode_status_message(encoded: str) -> str:
    try:
        text = base64.b64decode(encoded + "==").decode(errors="replace")
    except ValueError:
        return ""
    return "".join(character if character.isprintable() else " " for character in text)


BRACKETED_PASTE = 2004
QUERY_ANSWER = re.compile(
    r"\x1b\[(\??\d+;\d+R|0n|[?>][\d;]*c|\?\d+;\d\$y|8;\d+;\d+t)|\x1b\](1[01]|7501);.*", re.S
)
"""Any terminal's answer to one of the queries that a `Screen` answers."""

_ORIGIN, _WRAP, _CURSOR_SHOWS = 6, 7, 25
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
_FUNCTIONS = {
    **pyte.Stream.csi,
    "S": "scroll_up",
    "T": "scroll_down",
    "`": "cursor_to_column",
    "b": "repeat_character",
}
_FIXED_ANSWERS = {
    f"{CSI}c": f"{CSI}?62;22c",
    f"{CSI}0c": f"{CSI}?62;22c",
    f"{CSI}>c": f"{CSI}>1;10;0c",
    f"{CSI}>0c": f"{CSI}>1;10;0c",
    f"{CSI}5n": f"{CSI}0n",
}
_COLOURS = {"10": "ffff/ffff/ffff", "11": "0000/0000/0000"}


class Screen:
    """pyte keeps the grid. Its parser is not used, since it prints sequences that it lacks."""

    def __init__(self, size: TerminalSize) -> None:
        self.size = size
        self.modes = set(_DEFAULT_MODES)
        """The private modes that are on, such as `BRACKETED_PASTE`."""
        self.statuses = StatusReports()
        self._grid = Grid(size.columns, size.rows)
        self._tokenizer = Tokenizer()
        self._text: str | None = ""

    def feed(self, data: bytes) -> bytes:
        """Take any output, cut anywhere. Gives the answers to the queries in it."""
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
        """Without the spaces at the end of each row, or the empty rows at the bottom."""
        if self._text is None:
            self._text = "\n".join(self._grid.row_texts()).rstrip("\n")
        return self._text

    @property
    def title(self) -> str:
        return self._grid.title

    @property
    def cursor(self) -> tuple[int, int]:
        """Its row and column, from 0."""
        return self._grid.cursor.y, min(self._grid.cursor.x, self.size.columns - 1)

    def resize(self, size: TerminalSize) -> None:
        self.size, self._text = size, None
        self._grid.resize(size.rows, size.columns)

    def snapshot(self) -> bytes:
        """What draws this screen and sets its modes. The output that comes next can follow it."""
        settings = (f"{CSI}?{mode}{'h' if mode in self.modes else 'l'}" for mode in _MODES)
        return _draw_grid(self._grid, settings).encode() + self._tokenizer.unfinished

    def mark(self) -> None:
        """From now on, what is on the screen is old."""
        for rows in (self._grid.buffer, self._grid.behind or {}):
            for row in rows.values():
                row.drawn = 0

    def is_new(self, row: int, index: int) -> bool:
        """Whether that character of that row of `text` was drawn since `mark`."""
        cells = self._grid.buffer[row]
        for column in range(self.size.columns if cells.drawn else 0):
            if (index := index - len(cells[column].data)) < 0:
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
        grid, parameters = self._grid, token["parameters"]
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
                self._control("\x1b7" if token["final"] == "s" else "\x1b8")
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
            if mode == ALTERNATE_SCREEN and on == (grid.behind is None):
                self._control("\x1b7" if on else "\x1b8")
            grid.use_alternate(on)
            mode = ALTERNATE_SCREEN
        elif mode in (_ORIGIN, _WRAP):
            (grid.set_mode if on else grid.reset_mode)(mode, private=True)
        elif mode not in _MODES:
            return
        (self.modes.add if on else self.modes.discard)(mode)

    def _answer(self, query: TerminalToken) -> str | None:
        number = parse_numbers(query["parameters"])[0]
        match query["final"], number:
            case "n", 6:
                return f"{CSI}{query['prefix']}{_cursor_row(self._grid)};{self.cursor[1] + 1}R"
            case "t", 18:
                return f"{CSI}8;{self.size.rows};{self.size.columns}t"
            case "$p", _:
                is_known = number in (*_MODES, ALTERNATE_SCREEN)
                return f"{CSI}?{number};{1 if number in self.modes else 2 if is_known else 0}$y"
        return _FIXED_ANSWERS.get(query[0])

    def _control_string(self, body: str) -> str | None:
        command, _, argument = body.partition(";")
        if command in ("]0", "]2"):
            self._grid.title = "".join(filter(str.isprintable, argument[:1000]))
        elif command == "]7501":
            return self.statuses.read(argument)
        elif command in ("]10", "]11") and argument == "?":
            return f"\x1b{command};rgb:{_COLOURS[command[1:]]}\x1b\\"
        return None
