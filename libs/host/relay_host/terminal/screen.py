"""A terminal with nobody in front of it: what it shows, and what it answers."""

import re
from contextlib import suppress

import pyte

from relay_host.terminal.cells import restyled
from relay_host.terminal.escapes import Token, Tokenizer, numbers
from relay_host.terminal.grid import Grid
from relay_host.terminal.snapshots import ALTERNATE_SCREEN, CSI, cursor_row, drawing
from relay_host.terminal.status import Statuses
from relay_proto.agents.values import TerminalSize

BRACKETED_PASTE = 2004
ANSWER = re.compile(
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
        self.statuses = Statuses()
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
        return drawing(self._grid, settings).encode() + self._tokenizer.unfinished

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

    def _control_sequence(self, token: Token) -> str | None:
        grid, parameters = self._grid, token["parameters"]
        match token["prefix"] + token["final"]:
            case "m":
                grid.cursor.attrs = restyled(grid.cursor.attrs, parameters)
            case "?h" | "?l" as function:
                for mode in numbers(parameters):
                    self._set_mode(mode, function == "?h")
            case "h" | "l" if parameters != "4":  # Of these modes only insertion is in use.
                pass
            case "r":
                top, bottom, *_ = *numbers(parameters), 0
                grid.set_margins(top or 1, bottom or grid.lines)
            case "s" | "u" if not parameters:
                self._control("\x1b7" if token["final"] == "s" else "\x1b8")
            case "c" | ">c" | "n" | "?n" | "t" | "?$p":
                return self._answer(token)
            case function if function in _FUNCTIONS:
                # pyte raises on too many parameters, and on some that make no sense.
                with suppress(TypeError, AssertionError):
                    getattr(grid, _FUNCTIONS[function])(*numbers(parameters))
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

    def _answer(self, query: Token) -> str | None:
        number = numbers(query["parameters"])[0]
        match query["final"], number:
            case "n", 6:
                return f"{CSI}{query['prefix']}{cursor_row(self._grid)};{self.cursor[1] + 1}R"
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
