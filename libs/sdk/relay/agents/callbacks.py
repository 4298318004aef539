"""The user's functions. Each may be sync or async, and none can stop anything by failing."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

Callback = Callable[[Any], object]

LAST_CALLS_SECONDS = 5

LOGGER = logging.getLogger("relay")
_serving: ContextVar["CallbackQueue | None"] = ContextVar("serving", default=None)


async def call(callback: Callback | None, value: object) -> None:
    try:
        if callback and isawaitable(outcome := callback(value)):
            await outcome
    except (Exception, asyncio.CancelledError):
        # A callback that awaited something cancelled has failed. Only our own task's end goes on.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        LOGGER.exception("The callback %s failed.", getattr(callback, "__qualname__", callback))


class CallbackQueue:
    """Gives values to a callback in order, one at a time. A slow one delays only itself."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._waiting: deque[object] = deque()
        self._worker: asyncio.Task[None] | None = None

    def put(self, value: object) -> None:
        self._waiting.append(value)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._serve())

    async def drain(self) -> None:
        """Wait until it has been given all. The callback itself may ask, and does not wait."""
        if self._worker and _serving.get() is not self:
            await asyncio.wait([self._worker])

    def forget(self) -> None:
        """A call that is under way goes on."""
        self._waiting.clear()

    def cancel(self) -> None:
        self.forget()
        if self._worker and _serving.get() is not self:
            self._worker.cancel()

    async def _serve(self) -> None:
        _serving.set(self)
        while self._waiting:
            await call(self._callback, self._waiting.popleft())


async def close_queues(*subscribers: CallbackQueue) -> None:
    """Give them a little time for what they have left, and then stop them."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_CALLS_SECONDS):
                for subscriber in subscribers:
                    await subscriber.drain()
    finally:
        for subscriber in subscribers:
            subscriber.cancel()
