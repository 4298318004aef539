"""The base of the sessions whose CLI has an input box, as those of all four vendors do.

`InputBoxTerminal` keeps Relay from typing into a box that holds other text, and repeats an
interrupt that the CLI has missed. `find_input_box` and `find_dialog` search the rows of a screen.
"""

import asyncio
import re
from abc import abstractmethod
from typing import Literal, NamedTuple

from relay_harness.sessions.pty.base import IDLE, KEY_GAP_SECONDS, ActivityReading, TerminalSession
from relay_harness.sessions.pty.submission import Submission
from relay_proto.agents.values import AgentActivity

BoxContent = Literal["empty", "filled", "shell"]
"""What an input box holds. In `shell` mode, the CLI would run the input as a command."""

STILL_SECONDS = 0.5
"""A screen that has not changed for so long is not in the middle of being drawn."""
RECHECK_SECONDS = 0.05
INTERRUPT_AGAIN_SECONDS = 2.0
SHELL_MODE = ActivityReading(
    "blocked", "Its input box would run a shell command. Esc leaves that mode."
)
UNSENT_TEXT = ActivityReading(
    "blocked", "Its input box holds text that was not sent. Ctrl-C clears it."
)


class InputBoxTerminal(TerminalSession):
    """A terminal session whose input box can be read from the screen."""

    receipt_seconds = 30.0
    """How long to wait for evidence that the CLI took a text.

    The wait is long, because these CLIs delay a first prompt until their MCP servers have started.
    """
    _interrupting: asyncio.Task[None] | None = None

    @property
    @abstractmethod
    def box(self) -> BoxContent | None:
        """What the input box holds, or None if keys would go somewhere else."""

    @property
    @abstractmethod
    def accepts_interrupt(self) -> bool:
        """Whether the CLI has begun to work. Any sooner, the interrupt keys would be lost."""

    @property
    def is_screen_still(self) -> bool:
        """Whether the screen has stopped changing, so that it is not half drawn."""
        return self.has_passed(self.last_active_at + STILL_SECONDS)

    def read_between_turns(self) -> ActivityReading | None:
        """Read the activity from the input box, for a CLI that is not working."""
        box = self.box
        if box == "shell":
            return SHELL_MODE
        if box == "filled" and not (self.submission or self.is_being_typed_in):
            return UNSENT_TEXT if self.is_screen_still else None
        return IDLE if box else None

    def is_in_box(self, submission: Submission) -> bool:
        return self.box == "filled"

    async def run(self) -> int:
        try:
            return await super().run()
        finally:
            self._stop_interrupting()

    async def interrupt(self) -> None:
        """Press the interrupt keys until the turn ends. The keys also decline an open question."""
        if (self.activity == "busy" or self.accepts_interrupt) and not self._interrupting:
            self._interrupting = asyncio.create_task(self._keep_interrupting())

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        if activity != "busy" and not self.accepts_interrupt:
            self._stop_interrupting()
        super().set_activity(activity, reason)

    async def _keep_interrupting(self) -> None:
        while True:
            if self.accepts_interrupt and self.device.is_all_read:
                for key in self.interrupt_keys:
                    self.device.write(key)
                    await asyncio.sleep(KEY_GAP_SECONDS)
                await asyncio.sleep(INTERRUPT_AGAIN_SECONDS)
            await asyncio.sleep(RECHECK_SECONDS)

    def _stop_interrupting(self) -> None:
        if self._interrupting:
            self._interrupting.cancel()
            self._interrupting = None


_INDENT = 2
"""The column at which the text in a box starts, after the prompt character and a space."""
_KEY_HINT = re.compile(r"\b(enter|esc) (to )?(confirm|continue|select|cancel|back|skip)\b", re.I)
_DIVIDER = ("──", "▔▔")
"""How the horizontal line above a dialog starts."""


class InputBox(NamedTuple):
    """An input box on the screen."""

    row: int
    content: BoxContent
    """This is judged by the cursor, since an empty box can show a hint."""


def find_input_box(
    rows: list[str], cursor: tuple[int, int], prompts: tuple[str, ...]
) -> InputBox | None:
    """Find the box that holds the cursor, whose position is a row and a column.

    A box's first row starts with one of the CLI's prompt characters (`prompts`), or with `!` in
    shell mode. Any further rows are indented.
    """
    for row in range(min(cursor[0], len(rows) - 1), -1, -1):
        if rows[row].startswith(prompts):
            return InputBox(row, "empty" if cursor == (row, _INDENT) else "filled")
        if rows[row].startswith("!"):
            return InputBox(row, "shell")
        if rows[row][:_INDENT].strip():
            break
    return None


def find_dialog(rows: list[str]) -> str | None:
    """Return a dialog's question or heading, which may be empty, or None if no dialog shows.

    A dialog is known by the hint at the end of the screen that names the keys to answer it.
    """
    rows = [row.strip() for row in rows if row.strip()]
    if not _KEY_HINT.search(" ".join(rows[-2:])):
        return None
    dividers = [index for index, row in enumerate(rows[:-1]) if row.startswith(_DIVIDER)]
    if dividers:
        rows = rows[dividers[-1] + 1 :]
    padded = [f"{row} " for row in rows]
    questions = [row[: row.index("? ") + 1] for row in padded if "? " in row]
    if questions:
        return questions[-1]
    return rows[0] if dividers else ""
