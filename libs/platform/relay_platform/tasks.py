"""Work that nobody awaits, and the hints that wake it."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from relay_platform.logging import logger

ResultT = TypeVar("ResultT")


async def wait_for_signal(signal: asyncio.Event, at_most: float) -> bool:
    """Wait for a hint, clear it, and say if it came. It may be lost, so the caller also polls."""
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await signal.wait()
    came = signal.is_set()
    signal.clear()
    return came


class BackgroundTasks:
    """Work that nobody awaits. It is kept from the collector, and its errors are logged."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, ResultT]) -> asyncio.Task[ResultT]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def finished(self) -> None:
        """Returns when those that have been started so far are."""
        if self._running:
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("a task failed", exc_info=error)
