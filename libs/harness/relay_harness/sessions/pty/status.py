"""The base of the sessions whose CLI reports its status to the terminal, and logs its turns.

Claude Code and Codex do both. The status says whether the CLI is working, and the log says what
each turn replied and spent.
"""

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
from relay_host.terminal.screen import ProgramStatus
from relay_proto.messages.values import DeliveryReceipt

QUICK_POLL_SECONDS = 0.03
SLOW_POLL_SECONDS = 1.0
"""The log is polled quickly while a receipt or a turn's end is due, and slowly during work."""
OVERDUE_SECONDS = 5.0
"""A turn that is still open when the CLI has been idle for this long was interrupted."""
DIALOG_SECONDS = 3.0
ERASE_GAP_SECONDS = 0.1
_ASKED_IN_A_TURN = ("permission", "question")
_ERASE_LINES = b"\x15" * 8


class StatusTerminal(InputBoxTerminal):
    """A session that is idle once the CLI says so, its box shows, and all turns are reported."""

    vendor: str
    """The CLI's name, for messages."""

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._log_is_due = asyncio.Event()
        self._idle_since: float | None = None
        self._all_turns_reported = False
        self._owns_box = False
        """Any text in the input box is Relay's and not a person's, so it may be erased."""
        self._erase_at = 0.0
        self._blocked_at = 0.0

    @abstractmethod
    def read_log(self) -> list[JsonObject]:
        """Return the new entries of the CLI's log. This is called in a thread."""

    @abstractmethod
    def read_log_entry(self, entry: JsonObject) -> None:
        """Take in one entry that `read_log` returned."""

    @abstractmethod
    def report_ended_turns(self, idle_seconds: float) -> bool:
        """Report the turns that are over. Return whether no turn is left open."""

    def expect_turn(self) -> None:
        """Note that a turn may have begun, so that the log is read again."""
        self._idle_since = None
        self._all_turns_reported = False
        self._log_is_due.set()

    def before_enter(self) -> None:
        self.expect_turn()

    @property
    def rows(self) -> list[str]:
        """The rows of the screen."""
        return self.display.text().split("\n")

    @property
    def is_working(self) -> bool:
        """Whether the CLI reports that it is working."""
        return self.display.statuses.own.state == "working"

    @property
    def accepts_interrupt(self) -> bool:
        blocker = self.display.statuses.blocker
        asks = blocker and blocker.kind in _ASKED_IN_A_TURN and self.has_been_ready
        return (self.is_working or bool(asks and self.shows_dialog)) and not self.submission

    def read_activity(self) -> ActivityReading | None:
        if self.keyboard.line:
            self._owns_box = False
        blocker = self.display.statuses.blocker
        if not blocker:
            self._blocked_at = 0.0
        elif not self._blocked_at:
            self._blocked_at = time.monotonic()
        if blocker or self.is_working:
            if self._idle_since is not None:
                self.expect_turn()
            return self._reading_when_blocked(blocker) if blocker else BUSY
        if not self.box:
            dialog = find_dialog(self.rows)
            return None if dialog is None else self._blocked(dialog)
        return self._reading_when_idle() if self.display.statuses.own.state else None

    def is_in_box(self, submission: Submission) -> bool:
        return not self.is_working and super().is_in_box(submission)

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        if self.takes_input:
            self._owns_box = True
        return await super().submit(text, marker)

    async def interrupt(self) -> None:
        if self.activity == "busy":
            self._owns_box = True
        await super().interrupt()

    async def run_alongside(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds):
                    await self._log_is_due.wait()
            self._log_is_due.clear()
            now = time.monotonic()
            for entry in await asyncio.to_thread(self.read_log):
                self.read_log_entry(entry)
            if self._idle_since is not None and self._idle_since <= now:
                self._all_turns_reported = self.report_ended_turns(now - self._idle_since)
            self.refresh()

    def report_last_turns(self) -> None:
        """Read the log once the process has ended, since a turn that was cut off has spend too."""
        for entry in self.read_log():
            self.read_log_entry(entry)
        self.report_ended_turns(OVERDUE_SECONDS)

    @property
    def _poll_seconds(self) -> float | None:
        if self.submission or (self._idle_since is not None and not self._all_turns_reported):
            return QUICK_POLL_SECONDS
        return None if self._all_turns_reported else SLOW_POLL_SECONDS

    def _blocked(self, question: str | None) -> ActivityReading:
        ending = f": {question}" if question else "."
        return ActivityReading("blocked", f"{self.vendor} shows a dialog{ending}")

    def _reading_when_blocked(self, blocker: ProgramStatus) -> ActivityReading | None:
        """Wait for the dialog, which follows the status. An earlier answer would go in the box."""
        dialog = find_dialog(self.rows)
        if dialog is None and not self.has_passed(self._blocked_at + DIALOG_SECONDS):
            return None
        return self._blocked(blocker.message or dialog)

    def _reading_when_idle(self) -> ActivityReading | None:
        if self._idle_since is None:
            self._idle_since = time.monotonic()
            self._log_is_due.set()
        if self.submission or not self._all_turns_reported:
            return BUSY if self.has_been_ready else ActivityReading("starting")
        if self._owns_box and self.box == "filled":
            self._erase_box()
            return None
        return self.read_between_turns()

    def _erase_box(self) -> None:
        """Erase the prompt that an interrupt has put back, or it would be sent with the next."""
        if self.has_passed(self._erase_at):
            self.device.write(_ERASE_LINES)
            self._erase_at = time.monotonic() + ERASE_GAP_SECONDS
            self.has_passed(self._erase_at)  # This schedules the next check.
