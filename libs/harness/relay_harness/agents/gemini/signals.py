"""What Gemini's title, screen and record of a conversation mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from relay_harness.agents.base import TurnReport
from relay_harness.agents.boxed import Box
from relay_harness.providers.gemini.transcript import spend_in
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, Event
from relay_proto.agents.terms import TurnStatus

READY, ASKING, WORKING = "◇", "✋", ("✦", "⏲")
"""How its title starts."""
NO_REPLY = "[no response text]"

_FIRST_ROW = re.compile(r" ?([>*!])(?: |$)(.*)")
_PLACEHOLDER = "  Type"
_UNESCAPED_MENTION = re.compile(r"(?<!\\)@")


def without_mentions(text: str) -> str:
    """Gemini inlines the file after any `@`, even in the middle of a word."""
    return _UNESCAPED_MENTION.sub(r"\\@", text)


def box(screen: str, cursor: tuple[int, int]) -> Box | None:
    """Earlier prompts look the same, but the cursor is only ever in the box."""
    row, column = cursor
    if column < 2:
        return None
    for above, line in enumerate(reversed(screen.split("\n")[: row + 1])):
        if first := _FIRST_ROW.fullmatch(line):
            if first[1] == "!":
                return "shell"
            is_at_the_start = not above and column == first.start(2)
            return "empty" if is_at_the_start and first[2].startswith(_PLACEHOLDER) else "filled"
        if line[:2].strip():
            break
    return None


def dialog(screen: str) -> str | None:
    """The reason for a block, from the first words in the frame at the bottom of the screen."""
    *rows, last = screen.split("\n")
    heading = None
    for row in reversed(rows if last.lstrip().startswith("╰") else []):
        if not row.lstrip().startswith("│"):
            break
        heading = " ".join(row.strip("│ ?").split())[:TRACE_CHARACTERS] or heading
    return heading and f"It asks: {heading}"


@dataclass
class Turn:
    """From the `BeforeAgent` hook until the title is ready again."""

    input: str
    started: str
    has_worked: bool = False
    """The title has said so. It can lag behind the hook."""
    response: str | None = None
    """All its text, from the `AfterAgent` hook, which an interrupt skips."""

    def report(self, entries: Sequence[Event]) -> TurnReport:
        last: dict[str, str] = {}
        for entry in entries:
            match entry:
                case {"type": str(kind), "content": str(text), "timestamp": str(at)} if text:
                    if at >= self.started:
                        last[kind] = text
        error = last.get("error")
        if self.response == NO_REPLY:
            error = error or last.get("info")  # Such as a prompt that is too long.
        status: TurnStatus = "failed" if error else "completed" if self.response else "interrupted"
        spend = spend_in(entries, self.started)
        return TurnReport(status, self.input, last.get("gemini"), error, spend)
