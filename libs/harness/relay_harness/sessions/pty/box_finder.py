"""Finds the box that a CLI takes its input in, and the dialog that shows in its place."""

import re
from typing import NamedTuple

from relay_harness.sessions.pty.input_box import Box

_INDENT = 2
_KEY_HINT = re.compile(r"\b(enter|esc) (to )?(confirm|continue|select|cancel|back|skip)\b", re.I)
_RULE = ("──", "▔▔")


class InputBox(NamedTuple):
    row: int
    content: Box
    """It is judged by the cursor, since an empty box can show a hint."""


def box_at(rows: list[str], cursor: tuple[int, int], prompts: tuple[str, ...]) -> InputBox | None:
    """The one that holds the cursor: a row that starts with a prompt, and indented rows below."""
    for row in range(min(cursor[0], len(rows) - 1), -1, -1):
        if rows[row].startswith(prompts):
            return InputBox(row, "empty" if cursor == (row, _INDENT) else "filled")
        if rows[row].startswith("!"):
            return InputBox(row, "shell")
        if rows[row][:_INDENT].strip():
            break
    return None


def dialog_on(rows: list[str]) -> str | None:
    """Its question or heading, if the screen ends in the keys that answer a dialog."""
    rows = [row.strip() for row in rows if row.strip()]
    if not _KEY_HINT.search(" ".join(rows[-2:])):
        return None
    rules = [index for index, row in enumerate(rows[:-1]) if row.startswith(_RULE)]
    if rules:
        rows = rows[rules[-1] + 1 :]
    questions = [row[: row.index("? ") + 1] for row in (f"{r} " for r in rows) if "? " in row]
    return questions[-1] if questions else rows[0] if rules else ""
