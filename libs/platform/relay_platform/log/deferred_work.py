"""Does slow work for deciders, such as validating a value, without blocking the event loop.

A decider is pure and cannot wait, so it asks for such work with `relay_proto.decider.result_of`,
which raises `WorkDeferred`. The runtime then gets the result here, and calls the decider again.
The work is either a computation for a worker process, or a command to send.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from relay_host.processes import workers
from relay_proto.decider import Computation, WorkDeferred
from relay_proto.errors import StillChecking
from relay_proto.streams import Command, Origin

ResultT = TypeVar("ResultT")
Send = Callable[[Origin, Command[Any]], Awaitable[Any]]
"""Sends a command that a decider has deferred, and returns its answer."""

PATIENCE_SECONDS = 2.0
"""How long a request waits for the work before the sender is told to repeat the request.

This is less than the default `Command.timeout_seconds`, so that the sender still gets the answer.
"""
KEPT_SECONDS = 60
"""How long a finished result is kept for the sender to repeat the request."""


class DeferredWork:
    """The deferred work that is under way in one runtime. Repeats of a command share one task.

    `patience` is how many seconds a request waits for the work. None means that there is no limit.
    """

    def __init__(self, send: Send | None = None, patience: float | None = PATIENCE_SECONDS) -> None:
        self.patience = patience
        self._send = send
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    def task_for(self, deferred: WorkDeferred, origin: Origin, owner: str) -> asyncio.Task[Any]:
        """Return the task that does the work, and start it if there is none."""
        if deferred.key not in self._tasks:
            task = asyncio.create_task(self._run(deferred, origin, owner))
            task.add_done_callback(lambda _: self._forget_later(deferred.key, task))
            self._tasks[deferred.key] = task
        return self._tasks[deferred.key]

    def forget(self, key: str, task: asyncio.Task[Any]) -> None:
        """Drop the task's result, unless a newer task has taken its key."""
        if self._tasks.get(key) is task:
            del self._tasks[key]

    def _forget_later(self, key: str, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Retrieved here, or asyncio would log it if no caller asks.
        task.get_loop().call_later(KEPT_SECONDS, self.forget, key, task)

    async def _run(self, deferred: WorkDeferred, origin: Origin, owner: str) -> Any:
        if isinstance(deferred.work, Computation):
            return await workers.compute(owner, deferred.work)
        assert self._send, f"this runtime cannot send {type(deferred.work).__name__}"
        return await self._send(origin, deferred.work)


@dataclass
class DeferredResults:
    """The results of deferred work that one command or query has obtained."""

    work: DeferredWork
    origin: Origin
    owner: str
    """The key of the stream that the work is for. A stream gets one worker at a time."""
    by_key: dict[str, Any] = field(default_factory=dict)
    _tasks: dict[str, asyncio.Task[Any]] = field(default_factory=dict)

    async def obtain(self, deferred: WorkDeferred, seconds: float | None) -> bool:
        """Wait for the work's result. Return whether it came in time, or raise the work's error."""
        task = self.work.task_for(deferred, self.origin, self.owner)
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            return False
        if task.exception():
            self.work.forget(deferred.key, task)
        self.by_key[deferred.key] = task.result()
        self._tasks[deferred.key] = task
        return True

    async def repeat_with_results(self, attempt: Callable[[], Awaitable[ResultT]]) -> ResultT:
        """Repeat `attempt` until it defers nothing, and return its result.

        Raise `StillChecking` if that takes too long. Each result is used for one command only,
        since a validator may read files, and judge the same value differently next time.
        """
        clock = asyncio.get_running_loop().time
        patience = self.work.patience
        began = clock()
        try:
            while True:
                try:
                    return await attempt()
                except WorkDeferred as deferred:
                    remaining = None if patience is None else max(0, began + patience - clock())
                    if not await self.obtain(deferred, remaining):
                        self._tasks.clear()  # Keep the results for the sender's repeat.
                        raise StillChecking("A value is being checked. Send this again.") from None
        finally:
            for key, task in self._tasks.items():
                self.work.forget(key, task)
