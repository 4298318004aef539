"""The form in which a text is typed, so that it arrives whole, and as one input."""

import re
import sys
from pathlib import Path

from relay_harness.sessions.envelopes import CLOSING

MAX_CANONICAL_LINE_BYTES = 4095 if sys.platform == "linux" else 1023
"""The kernel drops the rest of a longer line without a word."""
LINE_BREAK = r" \n "


def keys_for(text: str, is_pasted: bool, is_quoted: bool) -> bytes:
    """Outside a paste a line break would be Enter, and a tab would ask for completion."""
    if is_quoted:
        text = _quoted(text)
    if is_pasted:
        text = f"\x1b[200~{text}\x1b[201~"
    else:
        text = text.replace("\n", LINE_BREAK).replace("\t", r"\t")
    return text.encode(errors="replace")


def pointer(text: str, file: Path) -> str:
    header = text.partition("\n")[0]
    return f"{header}\nToo long to type here. Read all of it in {file}\n{CLOSING}"


def _quoted(text: str) -> str:
    """All after the header as one word. Within quotes fish still reads `\\`, and csh `!`."""
    header, _, rest = text.partition("\n")
    escaped = re.sub(r"['\\!]", r"'\\\g<0>'", rest)
    return f"{header} '{escaped}'"
