"""Printing. Results go to stdout and progress to stderr, and other people's text stays text."""

import io
import logging
import os
import re
import sys
from typing import Any

from rich.console import Console
from rich.table import Table

from relay_proto import jsontext
from relay_proto.errors import InvalidRequest


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means that a step failed."""
        self.quiet = True
        raise BrokenPipeError


# Markup is off, so that brackets in a message are never read as styles. In a pipe, a table must
# not be squeezed into 80 columns.
out = _Console(
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
    width=None if sys.stdout.isatty() else 1000,
)
err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_RAW_IN_JSON = re.compile("[\x7f-\x9f]")
"""JSON lets these through unescaped, and a terminal obeys some of them."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warns = record.levelno >= logging.WARNING
        err.print(
            plain_text("warning: " * warns + record.getMessage()), style="yellow" if warns else ""
        )


logger = logging.Logger("relay", logging.INFO)
logger.addHandler(_StderrHandler())


def escape_unencodable_output() -> None:
    """What the locale cannot spell is escaped, as Python does on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def plain_text(text: str) -> str:
    """`text` with nothing left in it that a terminal would obey."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return " ".join(plain_text(text).split())


def write_stdout(text: str) -> None:
    """To stdout, as it is. Rich is slow with megabytes."""
    sys.stdout.write(text)
    sys.stdout.flush()


def plain_json(document: Any, indent: int | None = 2) -> str:
    """JSON with nothing in it that a terminal would obey."""
    return _RAW_IN_JSON.sub(lambda m: f"\\u{ord(m[0]):04x}", jsontext.dump(document, indent))


def print_json(document: Any, indent: int | None = 2) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.write(f"{plain_json(document, indent)}\n".encode())
    sys.stdout.buffer.flush()


class Detached(Exception):
    """Ctrl-C, once the command has printed all that it has to."""


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not os.isatty(0):
        raise InvalidRequest(f"{question} There is no terminal to ask on. To agree, add --yes.")
    try:
        answer = err.input(plain_text(f"{question} [y/N] "), markup=False, emoji=False)
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise InvalidRequest("Nothing was changed, since the answer was not yes.")


def new_table(*headings: str) -> Table:
    """The first column names the row, and is never cut short."""
    rows = Table(*headings, box=None, pad_edge=False, header_style="dim")
    rows.columns[0].no_wrap = True
    return rows


def format_duration(duration: float) -> str:
    minutes, rest = divmod(round(duration), 60)
    if not minutes:
        return f"{max(duration, 0):.1f}s"
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"
