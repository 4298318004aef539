"""A terminal whose input box can be read, and which may miss the key that interrupts it."""

import asyncio
from abc import abstractmethod
from typing import Literal

from relay_harness.sessions.pty.base import IDLE, KEY_GAP_SECONDS, Reading, TerminalSession
from relay_harness.sessions.pty.submission import Submission
from relay_proto.agents.values import Activity

Box = Literal["empty", "filled", "shell"]

STILL_SECONDS = 0.5
"""A screen that has not changed for so long is not in the middle of being drawn."""
LOOK_AGAIN_SECONDS, INTERRUPT_AGAIN_SECONDS = 0.05, 2.0
SHELL_MODE = Reading("blocked", "Its input box would run a shell command. Esc leaves that mode.")
LEFT_OVER = Reading("blocked", "Its input box holds text that was not sent. Ctrl-C clears it.")


class BoxedTerminal(TerminalSession):
    receipt_seconds = 30.0
    """These CLIs hold a first prompt until their MCP servers have started."""
    _interrupting: asyncio.Task[None] | None = None

    @property
    @abstractmethod
    def box(self) -> Box | None:
        """None if keys would go elsewhere."""

    @property
    @abstractmethod
    def heeds_an_interrupt(self) -> bool:
        """It has begun to work. Any sooner, the keys would be lost."""

    @property
    def is_still(self) -> bool:
        return self.has_passed(self.stirred_at + STILL_SECONDS)

    def between_turns(self) -> Reading | None:
        box = self.box
        if box == "shell":
            return SHELL_MODE
        if box == "filled" and not (self.submission or self.is_being_typed_in):
            return LEFT_OVER if self.is_still else None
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
        if (self.activity == "busy" or self.heeds_an_interrupt) and not self._interrupting:
            self._interrupting = asyncio.create_task(self._insist())

    def become(self, activity: Activity, reason: str = "") -> None:
        if activity != "busy" and not self.heeds_an_interrupt:
            self._stop_interrupting()
        super().become(activity, reason)

    async def _insist(self) -> None:
        while True:
            if self.heeds_an_interrupt and self.device.is_all_read:
                for key in self.interrupt_keys:
                    self.device.write(key)
                    await asyncio.sleep(KEY_GAP_SECONDS)
                await asyncio.sleep(INTERRUPT_AGAIN_SECONDS)
            await asyncio.sleep(LOOK_AGAIN_SECONDS)

    def _stop_interrupting(self) -> None:
        if self._interrupting:
            self._interrupting.cancel()
            self._interrupting = None
