"""The form in which a text is typed, so that it arrives whole, and as one input."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path, PurePath

from relay_harness.agents.envelopes import CLOSING

MAX_CANONICAL_LINE_BYTES = 4095 if sys.platform == "linux" else 1023
"""The kernel drops the rest of a longer line without a word."""
LINE_BREAK = r" \n "

_SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "sh", "tcsh", "zsh"}


def bracketed(text: str) -> str:
    return f"\x1b[200~{text}\x1b[201~"


def one_line(text: str) -> str:
    """To a line editor a line break is Enter, and a tab asks for completion."""
    return text.replace("\n", LINE_BREAK).replace("\t", r"\t")


def quoted(text: str) -> str:
    """All after the header as one word, in which no shell expands anything."""
    header, _, rest = text.partition("\n")
    escaped = re.sub(r"['\\!]", r"'\\\g<0>'", rest)
    return f"{header}\n'{escaped}'".replace("\n", " ", 1)


def pointer(text: str, file: Path) -> str:
    header = text.partition("\n")[0]
    return f"{header}\nToo long to type here. Read all of it in {file}\n{CLOSING}"


def is_interactive_shell(argv: Sequence[str]) -> bool:
    """A shell that runs a script, or `-c`, does not take its commands from the terminal."""
    if not argv or PurePath(argv[0]).name.removeprefix("-") not in _SHELLS:
        return False
    return "-i" in argv or all(word.startswith(("-", "+")) for word in argv[1:])
