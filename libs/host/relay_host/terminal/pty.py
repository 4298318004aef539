"""A pseudo-terminal that never blocks the event loop, whatever its program does.

Each agent of the `pty` runtime has one. A program that floods it is slowed down, so that the
spawner's other agents are not.
"""

import array
import asyncio
import fcntl
import os
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from relay_proto.agents.values import TerminalSize

MIN_READ_BYTES = 64
MAX_READ_BYTES = 4096
READ_SECONDS = 0.002
"""One piece of output is handled in each turn of the loop, and is sized to take this long."""
LOOP_SHARE = 0.25
BURST_SECONDS = 0.2
"""Over any such span, output may take `LOOP_SHARE` of the loop's time. Then the program waits."""
MAX_LEFT_OVER_BYTES = 128 * 1024
"""More than a terminal holds. It bounds the last read, in case something still prints."""

_IUTF8 = 0x4000


class LineSettings(NamedTuple):
    """How the program has asked the kernel to treat its input."""

    is_canonical: bool
    """The kernel gathers whole lines, and cuts long ones."""
    echoes: bool
    enter: bytes
    """The byte that ends a line."""
    sends_signals: bool
    """Ctrl-C is a SIGINT (`ISIG`), and not a key that the program reads."""


class PseudoTerminal:
    """Both ends of a pseudo-terminal, which is open inside a `with` block.

    The program's end is kept open here too, to see whether the program has read its input.
    `on_output` gets what the program printed, or empty bytes when only `discards` may have changed.
    """

    def __init__(self, size: TerminalSize, on_output: Callable[[bytes], None]) -> None:
        self.size = size
        self._on_output = on_output
        self.discards = 0
        """How often the program has thrown away unread input, as many do when they start."""
        self.unwritten = bytearray()
        self.program_end = -1
        self._our_end = -1
        self._read_bytes = MAX_READ_BYTES
        self._resume_at = 0.0
        self._resume_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._our_end, self.program_end = os.openpty()
        os.set_blocking(self._our_end, False)
        attributes = termios.tcgetattr(self.program_end)
        attributes[0] |= _IUTF8
        termios.tcsetattr(self.program_end, termios.TCSANOW, attributes)
        # In packet mode each read starts with a byte that tells of discarded input.
        fcntl.ioctl(self._our_end, termios.TIOCPKT, array.array("i", [1]))
        self.resize(self.size)
        self._start_reading()
        self.write(b"")  # Send what was written before the terminal was open.
        return self

    def __exit__(self, *_: object) -> None:
        if self._resume_timer:
            self._resume_timer.cancel()
        self._loop.remove_reader(self._our_end)
        self._loop.remove_writer(self._our_end)
        os.close(self._our_end)
        os.close(self.program_end)
        self.program_end = -1
        self._our_end = -1

    @property
    def is_open(self) -> bool:
        return self._our_end >= 0

    @property
    def has_output(self) -> bool:
        """Whether output is waiting to be read, so that the screen is behind the program."""
        return _is_readable(self._our_end)

    @property
    def is_all_read(self) -> bool:
        """Whether the program has read, or discarded, all that was written."""
        # Polling first makes the kernel queue what it still has on the way.
        if self.unwritten or _is_readable(self.program_end):
            return False
        waiting = array.array("i", [1])
        with suppress(OSError):
            fcntl.ioctl(self.program_end, termios.FIONREAD, waiting)
        return not waiting[0]

    @property
    def settings(self) -> LineSettings:
        """The current line settings. Raises `OSError` if they cannot be read."""
        try:
            input_flags, _, _, local_flags, *_ = termios.tcgetattr(self._our_end)
        except termios.error as error:
            raise OSError(*error.args) from None
        is_canonical = bool(local_flags & termios.ICANON)
        enter = b"\n" if is_canonical and not input_flags & termios.ICRNL else b"\r"
        return LineSettings(
            is_canonical=is_canonical,
            echoes=bool(local_flags & termios.ECHO),
            enter=enter,
            sends_signals=bool(local_flags & termios.ISIG),
        )

    @property
    def foreground(self) -> int:
        """The process group that gets the input."""
        return os.tcgetpgrp(self._our_end)

    def resize(self, size: TerminalSize) -> None:
        """Set the size, which the kernel announces to the program."""
        self.size = size
        if self.is_open:
            termios.tcsetwinsize(self._our_end, (size.rows, size.columns))

    def write(self, data: bytes) -> None:
        """Queue input for the program. This never blocks, and works before the terminal is open."""
        self.unwritten += data
        if self.is_open and self._write_some():
            self._loop.add_writer(self._our_end, self._write_more)

    def read(self) -> int:
        """Handle one piece of output. Return its size, which is 0 only if none was waiting."""
        try:
            packet = os.read(self._our_end, self._read_bytes + 1)
        except OSError:
            return 0
        if packet and packet[0] & termios.TIOCPKT_FLUSHREAD:
            self.discards += 1
        began = time.thread_time()
        self._on_output(packet[1:])
        self._adapt_to_cost(len(packet), time.thread_time() - began)
        return len(packet)

    async def drain(self) -> None:
        """Handle the output that is left once the program has ended."""
        left = MAX_LEFT_OVER_BYTES
        while left > 0 and (size := self.read()):
            left -= size
            await asyncio.sleep(0)

    def _adapt_to_cost(self, size: int, cpu_seconds: float) -> None:
        """Choose the size and the earliest time of the next read, from what this one cost."""
        if cpu_seconds > READ_SECONDS:
            fitting = size * READ_SECONDS / cpu_seconds
        else:
            fitting = self._read_bytes * 1.5
        self._read_bytes = max(MIN_READ_BYTES, min(int(fitting), MAX_READ_BYTES))
        earliest = time.monotonic() - BURST_SECONDS
        self._resume_at = max(self._resume_at, earliest) + cpu_seconds / LOOP_SHARE

    def _start_reading(self) -> None:
        self._loop.add_reader(self._our_end, self._read_within_share)

    def _read_within_share(self) -> None:
        self.read()
        if (pause := self._resume_at - time.monotonic()) > 0:
            self._loop.remove_reader(self._our_end)
            self._resume_timer = self._loop.call_later(pause, self._start_reading)

    def _write_some(self) -> bool:
        """Write as much as the terminal takes. Return whether more is left."""
        with suppress(OSError):
            del self.unwritten[: os.write(self._our_end, self.unwritten)]
        return bool(self.unwritten)

    def _write_more(self) -> None:
        if not self._write_some():
            self._loop.remove_writer(self._our_end)


def _is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))
