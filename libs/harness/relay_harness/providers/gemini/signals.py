"""What Gemini's title, screen and record of a conversation mean."""

import re
from dataclasses import dataclass, field

from relay_harness.providers.gemini.transcript import spend_in
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, Event
from relay_harness.sessions.base import TurnReport
from relay_harness.sessions.pty.input_box import Box
from relay_proto.agents.values import TurnStatus

READY, ASKING, WORKING = "◇", "✋", ("✦", "⏲")
"""How its title starts."""
NO_REPLY = "[no response text]"

_LIMIT_DIALOG = re.compile(
    r"│ (Usage limit reached|We are currently experiencing high demand).*│[\s●]+(\d)\. Stop\b", re.S
)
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


def key_to_stop_at_limit(screen: str) -> bytes | None:
    """The key that chooses "Stop", if the dialog at the bottom of the screen is about a limit."""
    found = _LIMIT_DIALOG.search(screen.rpartition("╭")[2])
    return found[2].encode() if found else None


@dataclass
class Turn:
    """From the `BeforeAgent` hook until the title is ready again."""

    input: str
    started: str
    has_worked: bool = False
    """The title has said so. It can lag behind the hook."""
    response: str | None = None
    """All its text, from the `AfterAgent` hook, which an interrupt skips."""
    entries: list[Event] = field(default_factory=list)
    """What Gemini has recorded of it so far."""
    has_met_limit: bool = False

    def report(self) -> TurnReport:
        last: dict[str, str] = {}
        for entry in self.entries:
            match entry:
                case {"type": str(kind), "content": str(text), "timestamp": str(at)} if text:
                    if at >= self.started:
                        last[kind] = text
        error = last.get("error")
        if self.response == NO_REPLY:
            error = error or last.get("info")  # Such as a prompt that is too long.
        status: TurnStatus = "failed" if error else "completed" if self.response else "interrupted"
        spend = spend_in(self.entries, self.started)
        return TurnReport(status, self.input, last.get("gemini"), error, spend)
