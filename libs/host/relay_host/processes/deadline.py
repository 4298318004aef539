"""A timeout that counts only the time in which this process could run.

On macOS the event loop's clock goes on while the machine sleeps, and so does the clock of a paused
virtual machine. On waking, a plain timeout would end work that had no time to progress. Steps,
validators and providers use `Deadline` for their timeouts.
"""

import asyncio
from types import TracebackType
from typing import Self

TICK_SECONDS = 1.0
ASLEEP_SECONDS = 1.0
"""A tick that comes this much too late means that the machine slept, and does not count."""


class Deadline:
    """Like `asyncio.timeout`: when the time is up, the block ends with `TimeoutError`."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._tick: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self.restart(self._seconds)
        return self

    async def __aexit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.restart(None)
        await self._timeout.__aexit__(error_type, error, traceback)

    def expired(self) -> bool:
        """Return whether the time ran out, so that the block was cancelled."""
        return self._timeout.expired()

    def restart(self, seconds: float | None) -> None:
        """Allow `seconds` from now, or unlimited time if None. An expiry cannot be undone."""
        if self._tick:
            self._tick.cancel()
            self._tick = None
        if seconds is None or self._timeout.when() is not None:
            return
        if seconds <= 0:
            self._timeout.reschedule(0)
            return
        loop = asyncio.get_running_loop()
        pause = min(seconds, TICK_SECONDS)
        self._tick = loop.call_later(pause, self._on_tick, seconds, pause, loop.time())

    def _on_tick(self, seconds: float, pause: float, began: float) -> None:
        passed = max(asyncio.get_running_loop().time() - began, pause)
        was_asleep = passed > pause + ASLEEP_SECONDS
        self.restart(seconds if was_asleep else seconds - passed)
