"""Carries a child's output to a callback."""

import asyncio
import os
from collections.abc import Callable
from typing import IO

OnOutput = Callable[[bytes], None]

CHUNK_BYTES = 64 * 1024
"""Read once in each turn of the loop, so that a flood cannot starve other tasks."""
PIPE_BYTES = 1024 * 1024
"""The most that a pipe holds, even if the child enlarges it."""


class OutputPipe:
    def __init__(
        self, pipe: IO[bytes], deliver: OnOutput, on_error: Callable[[Exception], None]
    ) -> None:
        self._pipe, self._deliver, self._on_error = pipe, deliver, on_error
        self._loop = asyncio.get_running_loop()
        self._reading = True
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self._read, CHUNK_BYTES)

    def drain(self) -> None:
        """Deliver what has been written so far. The end may never come: others hold the pipe."""
        if self._reading:
            self._read(PIPE_BYTES)

    def finish(self) -> None:
        self.drain()
        self._stop()

    def _read(self, size: int) -> None:
        try:
            chunk = os.read(self._pipe.fileno(), size)
        except BlockingIOError:
            return
        if not chunk:
            self._stop()
            return
        try:
            self._deliver(chunk)
        except Exception as error:
            self._stop()
            self._on_error(error)

    def _stop(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._pipe.fileno())
