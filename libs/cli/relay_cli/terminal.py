"""Printing. Results go to stdout and progress to stderr, and other people's text stays text."""

import re
import sys
from typing import Annotated, Any

from cyclopts import Parameter
from rich.console import Console
from rich.table import Table

from relay_proto import jsontext

JsonFlag = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON document on stdout.")
]

# Markup is off, so that brackets in a message are never read as styles.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """`text` with nothing left in it that a terminal would obey."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_json(document: Any) -> None:
    sys.stdout.write(jsontext.dump(document, indent=2) + "\n")


def table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="dim")
