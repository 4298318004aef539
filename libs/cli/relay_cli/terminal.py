"""Printing and confirming, for every command. Results go to stdout, and progress to stderr.

Text from a step, an agent or another user may hold escape sequences. Pass such text through
`plain_text` or `one_line`, so that it cannot take over the user's terminal.
"""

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
        """Raise the error for `main`. Rich would exit with 1, the code of a failed step."""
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
"""The control characters that JSON leaves unescaped. A terminal obeys some of them."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            err.print(plain_text(f"warning: {record.getMessage()}"), style="yellow")
        else:
            err.print(plain_text(record.getMessage()))


logger = logging.Logger("relay", logging.INFO)
"""Prints on stderr. Commands pass it to the SDK, for its warnings and progress."""
logger.addHandler(_StderrHandler())


def escape_unencodable_output() -> None:
    """Make stdout escape the characters that the locale cannot encode, as stderr does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def plain_text(text: str) -> str:
    """Return `text` without colours, and with other control characters escaped."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Return `text` as plain text on one line, for a table's cell or a heading."""
    return " ".join(plain_text(text).split())


def write_stdout(text: str) -> None:
    """Write `text` to stdout unchanged. This bypasses Rich, which is slow with megabytes."""
    sys.stdout.write(text)
    sys.stdout.flush()


def plain_json(document: Any, indent: int | None = 2) -> str:
    """Return `document` as JSON, with every character that a terminal would obey escaped."""
    return _RAW_IN_JSON.sub(
        lambda match: f"\\u{ord(match[0]):04x}", jsontext.dump(document, indent)
    )


def print_json(document: Any, indent: int | None = 2) -> None:
    """Print `document` on stdout as JSON, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write(f"{plain_json(document, indent)}\n".encode())
    sys.stdout.buffer.flush()


class Detached(Exception):
    """The user pressed Ctrl-C, and the command has already printed all that it needs to."""


def confirm(question: str, yes: bool) -> None:
    """Ask the user `question`, unless `--yes` was given. Refuse unless the answer is yes."""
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
    """Return an empty table. Its first column names the row, and is never cut short."""
    table = Table(*headings, box=None, pad_edge=False, header_style="dim")
    table.columns[0].no_wrap = True
    return table


def truncate(text: str, length: int) -> str:
    """Return the first `length` characters of `text`, with an ellipsis if any were cut."""
    return f"{text[:length]}…" if len(text) > length else text


def format_duration(duration: float) -> str:
    """Format a number of seconds as `4.2s`, `3m 05s` or `1h 20m`."""
    minutes, rest = divmod(round(duration), 60)
    if not minutes:
        return f"{max(duration, 0):.1f}s"
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"
