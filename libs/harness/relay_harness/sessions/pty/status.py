"""A terminal session of a CLI that reports its status, and keeps a log of its turns."""

import asyncio
import time
from abc import abstractmethod
from contextlib import suppress

from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import SessionObserver
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.base import BUSY, ActivityReading
from relay_harness.sessions.pty.input_box import InputBoxTerminal, find_dialog
from relay_harness.sessions.pty.submission import Submission
from relay_host.terminal.screen import StatusReport
from relay_proto.messages.values import DeliveryReceipt

QUICK_POLL_SECONDS, SLOW_POLL_SECONDS = 0.03, 1.0
"""For the log: while a receipt or the end of a turn is due, and while the CLI works."""
OVERDUE_SECONDS = 5.0
"""A turn that is still open when the CLI has rested for so long was interrupted."""
DIALOG_SECONDS = 3.0
ERASE_GAP_SECONDS = 0.1
_ASKED_IN_A_TURN = ("permission", "question")
_ERASE_LINES = b"\x15" * 8


class StatusTerminal(InputBoxTerminal):
    """It is idle once the CLI rests, its box shows, and the log has given up the turn's end."""

    vendor: str

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._news = asyncio.Event()
        self._rested_at: float | None = None
        self._is_settled = self._owns_box = False
        self._erase_at = self._blocked_at = 0.0

    @abstractmethod
    def read_log(self) -> list[JsonObject]:
        """The new entries. It is called in a thread."""

    @abstractmethod
    def read_log_entry(self, entry: JsonObject) -> None: ...

    @abstractmethod
    def settle(self, rested_seconds: float) -> bool:
        """Report the turns that are over. Whether none is left."""

    def expect_turn(self) -> None:
        """A turn may have begun."""
        self._rested_at, self._is_settled = None, False
        self._news.set()

    def before_enter(self) -> None:
        self.expect_turn()

    @property
    def rows(self) -> list[str]:
        return self.display.text().split("\n")

    @property
    def is_working(self) -> bool:
        return self.display.statuses.own.state == "working"

    @property
    def accepts_interrupt(self) -> bool:
        blocker = self.display.statuses.blocker
        asks = blocker and blocker.kind in _ASKED_IN_A_TURN and self.has_been_ready
        return (self.is_working or bool(asks and self.shows_dialog)) and not self.submission

    def read_activity(self) -> ActivityReading | None:
        self._owns_box &= not self.keyboard.line
        blocker = self.display.statuses.blocker
        self._blocked_at = (self._blocked_at or time.monotonic()) if blocker else 0.0
        if blocker or self.is_working:
            if self._rested_at is not None:
                self.expect_turn()
            return self._look_at_blocker(blocker) if blocker else BUSY
        if not self.box:
            return None if (dialog := find_dialog(self.rows)) is None else self._blocked(dialog)
        return self._look_at_rest() if self.display.statuses.own.state else None

    def is_in_box(self, submission: Submission) -> bool:
        return not self.is_working and super().is_in_box(submission)

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        self._owns_box |= self.takes_input
        return await super().submit(text, marker)

    async def interrupt(self) -> None:
        self._owns_box |= self.activity == "busy"
        await super().interrupt()

    async def run_alongside(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds):
                    await self._news.wait()
            self._news.clear()
            now = time.monotonic()
            for entry in await asyncio.to_thread(self.read_log):
                self.read_log_entry(entry)
            if self._rested_at is not None and self._rested_at <= now:
                self._is_settled = self.settle(now - self._rested_at)
            self.refresh()

    def report_last_turns(self) -> None:
        """Once the process has ended: a turn that was cut off has spent something too."""
        for entry in self.read_log():
            self.read_log_entry(entry)
        self.settle(OVERDUE_SECONDS)

    @property
    def _poll_seconds(self) -> float | None:
        if self.submission or (self._rested_at is not None and not self._is_settled):
            return QUICK_POLL_SECONDS
        return None if self._is_settled else SLOW_POLL_SECONDS

    def _blocked(self, question: str | None) -> ActivityReading:
        ending = f": {question}" if question else "."
        return ActivityReading("blocked", f"{self.vendor} shows a dialog{ending}")

    def _look_at_blocker(self, blocker: StatusReport) -> ActivityReading | None:
        """The status comes first. An answer that came before the dialog would go into the box."""
        dialog = find_dialog(self.rows)
        if dialog is None and not self.has_passed(self._blocked_at + DIALOG_SECONDS):
            return None
        return self._blocked(blocker.message or dialog)

    def _look_at_rest(self) -> ActivityReading | None:
        if self._rested_at is None:
            self._rested_at = time.monotonic()
            self._news.set()
        if self.submission or not self._is_settled:
            return BUSY if self.has_been_ready else ActivityReading("starting")
        if self._owns_box and self.box == "filled":
            self._erase()
            return None
        return self.read_between_turns()

    def _erase(self) -> None:
        """An interrupt puts the prompt back, and it would go out again with the next one."""
        if self.has_passed(self._erase_at):
            self.device.write(_ERASE_LINES)
            self._erase_at = time.monotonic() + ERASE_GAP_SECONDS
            self.has_passed(self._erase_at)
