"""Types one text into a terminal, once, and finds out whether the program took it."""

import asyncio
import math
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from relay_harness.sessions.envelopes import CLOSING
from relay_harness.sessions.launch import LaunchSpec
from relay_host.terminal.pty import PseudoTerminal
from relay_host.terminal.screen import BRACKETED_PASTE, Screen
from relay_proto.messages.values import DeliveryReceipt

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


def _file_pointer(text: str, file: Path) -> str:
    header = text.partition("\n")[0]
    return f"{header}\nToo long to type here. Read all of it in {file}\n{CLOSING}"


def _quoted(text: str) -> str:
    """All after the header as one word. Within quotes fish still reads `\\`, and csh `!`."""
    header, _, rest = text.partition("\n")
    escaped = re.sub(r"['\\!]", r"'\\\g<0>'", rest)
    return f"{header} '{escaped}'"


SCREEN_SECONDS = 2.0
"""How long Enter waits for a screen that is up to date, and known."""
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.001, 0.25
"""Nothing signals that a program has read its input, so that is asked, less and less often."""


@dataclass
class Submission:
    text: str
    marker: str
    was_read: bool = False
    """The program has read all of it and its Enter, and has discarded no input meanwhile."""
    was_printed: bool = False
    """The marker was in the output while the kernel's echo was off."""


class SubmissionTarget(Protocol):
    """What a typist needs of a `TerminalSession`."""

    launch: LaunchSpec
    device: PseudoTerminal
    display: Screen
    enter_delay: float
    enter_again_seconds: float
    receipt_seconds: float
    shows_dialog: bool

    @property
    def is_recognised(self) -> bool: ...
    def has_taken(self, submission: Submission) -> bool: ...
    def is_in_box(self, submission: Submission) -> bool: ...
    def may_reach_a_shell(self) -> bool: ...
    def before_enter(self) -> None: ...
    def refresh(self) -> None: ...


class Submitter:
    """Making one types the text. `OSError` means that none of it was typed."""

    def __init__(self, to: SubmissionTarget, text: str, marker: str) -> None:
        self.submission = Submission(text, marker)
        self.is_stuck = self.is_over = False
        self.holds_keys = True
        """A person's keys wait, or they would land between the text and its Enter."""
        self.receipt: asyncio.Future[DeliveryReceipt] = asyncio.Future()
        self._to, self._device = to, to.device
        self._settings, self._discards = to.device.settings, to.device.discards
        self._deadline = time.monotonic() + to.receipt_seconds
        self._is_entered = False
        self._heard = b""
        self._woken: asyncio.Future[None] | None = None
        keys = self._keys()
        if self._settings.is_canonical:  # The program gets nothing of a line before its end.
            self._enter(keys)
        else:
            self._device.write(keys)
        self._task = asyncio.create_task(self._see_it_through())

    def scan_output(self, output: bytes) -> None:
        if self._settings.echoes or self.submission.was_printed:
            return
        marker, heard = self.submission.marker.encode(), self._heard + output
        self.submission.was_printed = marker in heard and not self._device.settings.echoes
        self._heard = heard[-len(marker) :]

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def stop(self) -> None:
        """The process has ended, perhaps because of what it read."""
        self._task.cancel()
        try:
            self._note_reading()
            self._settle(self._is_entered and self._is_taken())
        finally:
            self._settle(False)

    def _keys(self) -> bytes:
        text, is_canonical = self.submission.text, self._settings.is_canonical
        is_pasted = not is_canonical and BRACKETED_PASTE in self._to.display.modes
        is_quoted = self._to.may_reach_a_shell()
        keys = keys_for(text, is_pasted, is_quoted)
        # A shell behind `ssh` has a terminal of its own, and a cut line would lose its last quote.
        may_be_cut = is_canonical or (is_quoted and not is_pasted)
        if not may_be_cut or len(keys) <= MAX_CANONICAL_LINE_BYTES:
            return keys
        data = text.encode(errors="replace")
        file = self._to.launch.folder / f"message-{sha256(data).hexdigest()[:16]}.txt"
        file.write_bytes(data)
        return keys_for(_file_pointer(text, file), is_pasted, is_quoted)

    async def _see_it_through(self) -> None:
        try:
            if self._is_entered or await self._enter_after_the_paste():
                self._settle(await self._confirm())
        finally:
            self._settle(False)
            self.is_over, self.holds_keys = True, False
            self._to.refresh()

    async def _enter_after_the_paste(self) -> bool:
        await self._until_read()
        if self._to.enter_delay:
            await asyncio.sleep(self._to.enter_delay)
        if not await self._shows_its_box():
            return False
        self._enter()
        self._to.refresh()
        return True

    async def _confirm(self) -> bool:
        await self._until_read()
        if await self._until(self._is_taken, min(self._to.enter_again_seconds, self._time_left)):
            return True
        if self._time_left > 0 and await self._shows_its_box() and self._needs_another_enter():
            self._device.write(self._settings.enter)
        return await self._until(self._is_taken, self._time_left)

    def _needs_another_enter(self) -> bool:
        return not self._is_taken() and self._to.is_in_box(self.submission)

    async def _shows_its_box(self) -> bool:
        """Enter would answer a dialog, and a screen that is not known may be one."""
        to = self._to
        await self._until(
            lambda: to.shows_dialog or (to.is_recognised and not self._device.has_output),
            SCREEN_SECONDS,
        )
        return to.is_recognised and not to.shows_dialog

    def _enter(self, line: bytes = b"") -> None:
        self._to.before_enter()
        self._device.write(line + self._settings.enter)
        self._is_entered, self.holds_keys = True, False

    async def _until_read(self) -> None:
        """Past the deadline the receipt is given, but nothing more is typed on top of the text."""
        if not await self._until(self._note_reading, self._time_left, FIRST_POLL_SECONDS):
            self._settle(False)
            self.is_stuck, self.holds_keys = True, False
            self._to.refresh()
            await self._until(self._note_reading, math.inf, LAST_POLL_SECONDS)
            self.is_stuck = False

    def _note_reading(self) -> bool:
        if not self._device.is_all_read:
            return False
        if self._is_entered:
            self._device.read()  # Word of a discard comes before any output.
            self.submission.was_read = self._device.discards == self._discards
        return True

    def _is_taken(self) -> bool:
        return self._to.has_taken(self.submission)

    async def _until(
        self, holds: Callable[[], bool], seconds: float, poll: float = math.inf
    ) -> bool:
        """`holds` is asked whenever the session is refreshed, and after `poll` seconds."""
        loop, deadline = asyncio.get_running_loop(), time.monotonic() + seconds
        while not holds():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._woken = loop.create_future()
            timer = loop.call_later(min(left, poll), self.wake)
            try:
                await self._woken
            finally:
                timer.cancel()
            if poll < LAST_POLL_SECONDS:
                poll *= 1.5
        return True

    @property
    def _time_left(self) -> float:
        return self._deadline - time.monotonic()

    def _settle(self, is_taken: bool) -> None:
        if not self.receipt.done():
            self.receipt.set_result("confirmed" if is_taken else "unconfirmed")
