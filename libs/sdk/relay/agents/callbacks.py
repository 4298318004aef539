"""Calls the functions that users pass to `AgentRelay`.

Each function may be sync or async, and none can stop anything by failing.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from relay.connection import LOGGER

Callback = Callable[[Any], object]

LAST_CALLS_SECONDS = 5
"""How long closing waits for callbacks that still have values to handle."""

_current_queue: ContextVar["CallbackQueue | None"] = ContextVar("serving", default=None)
"""The queue whose callback is running in this context, so that it never waits for itself."""


async def run_callback(callback: Callback | None, value: object) -> None:
    """Call a callback, if there is one, and log its failure instead of raising it."""
    if not callback:
        return
    try:
        outcome = callback(value)
        if isawaitable(outcome):
            await outcome
    except (Exception, asyncio.CancelledError):
        # A callback that awaited something cancelled has merely failed. The cancellation is passed
        # on only if it is aimed at this task.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        LOGGER.exception("The callback %s failed.", getattr(callback, "__qualname__", callback))


class CallbackQueue:
    """Passes values to one callback, in order and one at a time.

    Each queue has a task of its own, so a slow callback delays only itself.
    """

    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._waiting: deque[object] = deque()
        self._worker: asyncio.Task[None] | None = None

    def put(self, value: object) -> None:
        """Queue a value for the callback, and return at once."""
        self._waiting.append(value)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._serve())

    async def drain(self) -> None:
        """Wait until the callback has had every value. From the callback, return at once."""
        if self._worker and _current_queue.get() is not self:
            await asyncio.wait([self._worker])

    def clear(self) -> None:
        """Drop the values that wait. A call that is under way goes on."""
        self._waiting.clear()

    def cancel(self) -> None:
        """Drop the values that wait, and cancel the call under way, unless it is the caller."""
        self.clear()
        if self._worker and _current_queue.get() is not self:
            self._worker.cancel()

    async def _serve(self) -> None:
        _current_queue.set(self)
        while self._waiting:
            await run_callback(self._callback, self._waiting.popleft())


async def close_queues(*queues: CallbackQueue) -> None:
    """Give the callbacks a little time for the values that they have left, and then stop them."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_CALLS_SECONDS):
                for queue in queues:
                    await queue.drain()
    finally:
        for queue in queues:
            queue.cancel()
