"""Types one text into a terminal, once, and finds out whether the program took it.

`TerminalSession.submit` makes a `Submitter` for each text. The text must arrive whole and as one
input, and its Enter must never answer a dialog. The result is the message's receipt.
"""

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
"""In canonical mode, the kernel silently drops the rest of a longer line."""
LINE_BREAK = r" \n "


def keys_for(text: str, is_pasted: bool, is_quoted: bool) -> bytes:
    """Return the keys that type `text` as one input.

    Outside a paste, line breaks and tabs are spelled out, since they would act as Enter and ask for
    completion. `is_quoted` keeps a shell from running the text.
    """
    if is_quoted:
        text = _quote_for_shell(text)
    if is_pasted:
        text = f"\x1b[200~{text}\x1b[201~"
    else:
        text = text.replace("\n", LINE_BREAK).replace("\t", r"\t")
    return text.encode(errors="replace")


def _file_pointer(text: str, file: Path) -> str:
    """Return a short text with the same header, which sends the agent to `file` for the rest."""
    header = text.partition("\n")[0]
    return f"{header}\nToo long to type here. Read all of it in {file}\n{CLOSING}"


def _quote_for_shell(text: str) -> str:
    r"""Quote all after the header as one word. In quotes, fish still reads `\\`, and csh `!`."""
    header, _, rest = text.partition("\n")
    escaped = re.sub(r"['\\!]", r"'\\\g<0>'", rest)
    return f"{header} '{escaped}'"


SCREEN_SECONDS = 2.0
"""How long Enter waits for a screen that is up to date and recognised."""
FIRST_POLL_SECONDS = 0.001
LAST_POLL_SECONDS = 0.25
"""Nothing signals that a program has read its input, so that is polled, less and less often."""


@dataclass
class Submission:
    """A text that is being delivered, and the evidence so far that the program took it."""

    text: str
    marker: str
    """A string in the text's header that identifies it in the program's output or log."""
    was_read: bool = False
    """The program has read all of it and its Enter, and has discarded no input meanwhile."""
    was_printed: bool = False
    """The marker was in the output while the kernel's echo was off."""


class SubmissionTarget(Protocol):
    """What a `Submitter` needs of a `TerminalSession`, where each member is described."""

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
    """Delivers one text, and resolves `receipt` when the result is known.

    The constructor types the text. If it raises `OSError`, none of the text was typed.
    """

    def __init__(self, target: SubmissionTarget, text: str, marker: str) -> None:
        self.submission = Submission(text, marker)
        self.is_stuck = False
        self.is_over = False
        self.holds_keys = True
        """A person's keys must wait, or they would land between the text and its Enter."""
        self.receipt: asyncio.Future[DeliveryReceipt] = asyncio.Future()
        self._target = target
        self._device = target.device
        self._settings = target.device.settings
        self._discards = target.device.discards
        self._deadline = time.monotonic() + target.receipt_seconds
        self._is_entered = False
        self._recent_output = b""
        self._woken: asyncio.Future[None] | None = None
        keys = self._keys_to_type()
        if self._settings.is_canonical:  # The program gets nothing of a line before its end.
            self._press_enter(keys)
        else:
            self._device.write(keys)
        self._task = asyncio.create_task(self._enter_and_confirm())

    def scan_output(self, output: bytes) -> None:
        """Look for the marker in output, unless the kernel's echo may have put it there."""
        if self._settings.echoes or self.submission.was_printed:
            return
        marker = self.submission.marker.encode()
        recent = self._recent_output + output
        self.submission.was_printed = marker in recent and not self._device.settings.echoes
        self._recent_output = recent[-len(marker) :]

    def wake(self) -> None:
        """Check the awaited condition again, since the session has changed."""
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def stop(self) -> None:
        """Give the receipt now, because the process has ended, perhaps from what it read."""
        self._task.cancel()
        try:
            self._check_input_was_read()
            self._give_receipt(self._is_entered and self._is_taken())
        finally:
            self._give_receipt(False)

    def _keys_to_type(self) -> bytes:
        text = self.submission.text
        is_canonical = self._settings.is_canonical
        is_pasted = not is_canonical and BRACKETED_PASTE in self._target.display.modes
        is_quoted = self._target.may_reach_a_shell()
        keys = keys_for(text, is_pasted, is_quoted)
        # A shell behind `ssh` has a terminal of its own, and a cut line would lose its last quote.
        may_be_cut = is_canonical or (is_quoted and not is_pasted)
        if not may_be_cut or len(keys) <= MAX_CANONICAL_LINE_BYTES:
            return keys
        data = text.encode(errors="replace")
        file = self._target.launch.folder / f"message-{sha256(data).hexdigest()[:16]}.txt"
        file.write_bytes(data)
        return keys_for(_file_pointer(text, file), is_pasted, is_quoted)

    async def _enter_and_confirm(self) -> None:
        try:
            if self._is_entered or await self._enter_after_the_paste():
                self._give_receipt(await self._confirm())
        finally:
            self._give_receipt(False)
            self.is_over = True
            self.holds_keys = False
            self._target.refresh()

    async def _enter_after_the_paste(self) -> bool:
        await self._wait_until_read()
        if self._target.enter_delay:
            await asyncio.sleep(self._target.enter_delay)
        if not await self._is_safe_to_press_enter():
            return False
        self._press_enter()
        self._target.refresh()
        return True

    async def _confirm(self) -> bool:
        """Wait for evidence that the text was taken. Press Enter once more if it is still there."""
        await self._wait_until_read()
        if await self._wait_until(
            self._is_taken, min(self._target.enter_again_seconds, self._time_left)
        ):
            return True
        if (
            self._time_left > 0
            and await self._is_safe_to_press_enter()
            and self._needs_another_enter()
        ):
            self._device.write(self._settings.enter)
        return await self._wait_until(self._is_taken, self._time_left)

    def _needs_another_enter(self) -> bool:
        return not self._is_taken() and self._target.is_in_box(self.submission)

    async def _is_safe_to_press_enter(self) -> bool:
        """Wait for a current screen, and return whether it is recognised and shows no dialog."""
        target = self._target
        await self._wait_until(
            lambda: target.shows_dialog or (target.is_recognised and not self._device.has_output),
            SCREEN_SECONDS,
        )
        return target.is_recognised and not target.shows_dialog

    def _press_enter(self, line: bytes = b"") -> None:
        self._target.before_enter()
        self._device.write(line + self._settings.enter)
        self._is_entered = True
        self.holds_keys = False

    async def _wait_until_read(self) -> None:
        """Wait until the program has read its input.

        Past the deadline the receipt is given, but the wait goes on, so that nothing is typed on
        top of the text.
        """
        if not await self._wait_until(
            self._check_input_was_read, self._time_left, FIRST_POLL_SECONDS
        ):
            self._give_receipt(False)
            self.is_stuck = True
            self.holds_keys = False
            self._target.refresh()
            await self._wait_until(self._check_input_was_read, math.inf, LAST_POLL_SECONDS)
            self.is_stuck = False

    def _check_input_was_read(self) -> bool:
        if not self._device.is_all_read:
            return False
        if self._is_entered:
            self._device.read()  # The kernel reports discarded input before any output.
            self.submission.was_read = self._device.discards == self._discards
        return True

    def _is_taken(self) -> bool:
        return self._target.has_taken(self.submission)

    async def _wait_until(
        self, condition: Callable[[], bool], seconds: float, poll: float = math.inf
    ) -> bool:
        """Wait up to `seconds` for `condition`, checking at each refresh and each `poll`."""
        loop = asyncio.get_running_loop()
        deadline = time.monotonic() + seconds
        while not condition():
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

    def _give_receipt(self, is_taken: bool) -> None:
        if not self.receipt.done():
            self.receipt.set_result("confirmed" if is_taken else "unconfirmed")
