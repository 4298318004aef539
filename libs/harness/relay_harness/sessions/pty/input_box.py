"""A terminal whose input box can be read, and which may miss the key that interrupts it."""

import asyncio
import re
from abc import abstractmethod
from typing import Literal, NamedTuple

from relay_harness.sessions.pty.base import IDLE, KEY_GAP_SECONDS, ActivityReading, TerminalSession
from relay_harness.sessions.pty.submission import Submission
from relay_proto.agents.values import AgentActivity

BoxContent = Literal["empty", "filled", "shell"]

STILL_SECONDS = 0.5
"""A screen that has not changed for so long is not in the middle of being drawn."""
LOOK_AGAIN_SECONDS, INTERRUPT_AGAIN_SECONDS = 0.05, 2.0
SHELL_MODE = ActivityReading(
    "blocked", "Its input box would run a shell command. Esc leaves that mode."
)
UNSENT_TEXT = ActivityReading(
    "blocked", "Its input box holds text that was not sent. Ctrl-C clears it."
)


class InputBoxTerminal(TerminalSession):
    receipt_seconds = 30.0
    """These CLIs hold a first prompt until their MCP servers have started."""
    _interrupting: asyncio.Task[None] | None = None

    @property
    @abstractmethod
    def box(self) -> BoxContent | None:
        """None if keys would go elsewhere."""

    @property
    @abstractmethod
    def accepts_interrupt(self) -> bool:
        """It has begun to work. Any sooner, the keys would be lost."""

    @property
    def is_screen_still(self) -> bool:
        return self.has_passed(self.last_active_at + STILL_SECONDS)

    def read_between_turns(self) -> ActivityReading | None:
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
        """To a question in the middle of a turn, the keys say no."""
        if (self.activity == "busy" or self.accepts_interrupt) and not self._interrupting:
            self._interrupting = asyncio.create_task(self._insist())

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        if activity != "busy" and not self.accepts_interrupt:
            self._stop_interrupting()
        super().set_activity(activity, reason)

    async def _insist(self) -> None:
        while True:
            if self.accepts_interrupt and self.device.is_all_read:
                for key in self.interrupt_keys:
                    self.device.write(key)
                    await asyncio.sleep(KEY_GAP_SECONDS)
                await asyncio.sleep(INTERRUPT_AGAIN_SECONDS)
            await asyncio.sleep(LOOK_AGAIN_SECONDS)

    def _stop_interrupting(self) -> None:
        if self._interrupting:
            self._interrupting.cancel()
            self._interrupting = None


_INDENT = 2
_KEY_HINT = re.compile(r"\b(enter|esc) (to )?(confirm|continue|select|cancel|back|skip)\b", re.I)
_RULE = ("──", "▔▔")


class InputBox(NamedTuple):
    row: int
    content: BoxContent
    """It is judged by the cursor, since an empty box can show a hint."""


def find_input_box(
    rows: list[str], cursor: tuple[int, int], prompts: tuple[str, ...]
) -> InputBox | None:
    """The one that holds the cursor: a row that starts with a prompt, and indented rows below."""
    for row in range(min(cursor[0], len(rows) - 1), -1, -1):
        if rows[row].startswith(prompts):
            return InputBox(row, "empty" if cursor == (row, _INDENT) else "filled")
        if rows[row].startswith("!"):
            return InputBox(row, "shell")
        if rows[row][:_INDENT].strip():
            break
    return None


def find_dialog(rows: list[str]) -> str | None:
    """Its question or heading, if the screen ends in the keys that answer a dialog."""
    rows = [row.strip() for row in rows if row.strip()]
    if not _KEY_HINT.search(" ".join(rows[-2:])):
        return None
    rules = [index for index, row in enumerate(rows[:-1]) if row.startswith(_RULE)]
    if rules:
        rows = rows[rules[-1] + 1 :]
    questions = [row[: row.index("? ") + 1] for row in (f"{r} " for r in rows) if "? " in row]
    return questions[-1] if questions else rows[0] if rules else ""
