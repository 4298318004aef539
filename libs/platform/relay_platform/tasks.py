"""Background tasks that nobody awaits, and waiting for a signal with a time limit.

Unlike `outages`, this module imports no server library, so the SDK can use it too.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from relay_platform.logging import logger

ResultT = TypeVar("ResultT")


async def wait_for_signal(signal: asyncio.Event, at_most: float) -> bool:
    """Wait up to `at_most` seconds for the signal, clear it, and return whether it came.

    The hint behind a signal may be lost, so the caller also polls when the time is up.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await signal.wait()
    came = signal.is_set()
    signal.clear()
    return came


class BackgroundTasks:
    """Keeps tasks that nobody awaits from the garbage collector, and logs their errors."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, ResultT]) -> asyncio.Task[ResultT]:
        """Run `work` in a new task."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def finished(self) -> None:
        """Wait until the tasks that have been started so far have finished."""
        if self._running:
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("a task failed", exc_info=error)
