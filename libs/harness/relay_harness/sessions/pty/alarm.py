"""One timer for all the moments that a check waits for, and none when it waits for none."""

import asyncio
import math
import time
from collections.abc import Callable


class Alarm:
    """A check asks `has_passed` of its moments, and then calls `set`."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = self._wanted_at = math.inf

    def has_passed(self, moment: float) -> bool:
        if moment <= time.monotonic():
            return True
        self._wanted_at = min(self._wanted_at, moment)
        return False

    def set(self) -> None:
        """A timer that would ring too early stays, since that is cheaper than a new one."""
        wanted_at, self._wanted_at = self._wanted_at, math.inf
        if wanted_at == math.inf or wanted_at < self._rings_at:
            self.cancel()
        if not self._timer and wanted_at < math.inf:
            self._rings_at, delay = wanted_at, wanted_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self._check()
