"""The user's terminal, lent to an agent's program, and put back as it was."""

import os
import re
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select

from relay_host.terminal.escapes import Tokenizer
from relay_proto.agents.values import TerminalSize

STDIN, STDOUT = 0, 1
DETACH_KEY = "Ctrl-]"
_DETACH = re.compile(rb"\x1d|\x1b\[93(:\d*)*;(5|69|133|197)(:1)?u|\x1b\[27;5;93~")
"""Also as kitty's and xterm's protocols send it, which the program may have turned on."""

_SAVE_TITLE = b"\x1b[22;0t"
_RESET = b"".join(
    [
        b"\x18",  # Ends a sequence that was cut off.
        b"\x1b[<99u\x1b[?1049l\x1b[<99u\x1b[>4;0m",  # Each of the two screens has its own keys.
        *(b"\x1b[?%dl" % mode for mode in (1, 6, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016)),
        b"\x1b[?2004l\x1b[?2026l\x1b[?2031l\x1b[?2048l\x1b[?7h\x1b[?25h",
        b"\x1b>\x1b(B\x1b[4l\x1b[r\x1b[0m\x1b[0 q\x1b[23;0t",
        b"\x1b[999H\r\n",
    ]
)


@contextmanager
def raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(STDIN)
    try:
        tty.setraw(STDIN, termios.TCSADRAIN)
        # What was on the screen scrolls into the history, where a snapshot cannot erase it.
        show(_SAVE_TITLE + b"\r\n" * size().rows)
        yield
    finally:
        with suppress(OSError, termios.error):  # The terminal may be gone.
            show(_RESET)
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, before)


def size() -> TerminalSize:
    """As near as an agent's terminal can be. One that tells none gets the default."""
    columns, rows = os.get_terminal_size(STDOUT)
    if not (rows and columns):
        return TerminalSize()
    return TerminalSize(rows=min(max(rows, 2), 500), columns=min(max(columns, 10), 1000))


def show(data: bytes) -> None:
    while data:
        select([], [STDOUT], [])  # Another program may have left it non-blocking.
        data = data[os.write(STDOUT, data) :]


def split_at_detach(keys: bytes) -> tuple[bytes, bool]:
    """The keys that are for the agent, and whether the detach key followed them."""
    found = _DETACH.search(keys)
    return (keys[: found.start()], True) if found else (keys, False)


def with_hint(snapshot: bytes, columns: int) -> bytes:
    """The detach key is named in the top right corner, until the program draws over it."""
    hint, tokenizer = f" {DETACH_KEY} detaches ", Tokenizer()
    tokenizer.feed(snapshot)
    if tokenizer.unfinished or columns <= len(hint):
        return snapshot
    return snapshot + f"\x1b7\x1b[1;{columns - len(hint)}H\x1b[0;7m{hint}\x1b8".encode()
