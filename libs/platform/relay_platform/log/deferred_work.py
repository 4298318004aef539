"""Does the slow work that rules defer, such as checking a value, away from the event loop.

A rule asks for such work with `relay_proto.decider.result_of`, which raises `WorkDeferred`. The
runtime then gets the result here, and calls the rule again.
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
"""Sends a command that a rule has deferred, and returns its answer."""

PATIENCE_SECONDS = 2.0
"""How long a request waits for the work before its sender is told to repeat it. The bus waits 3."""
KEPT_SECONDS = 60
"""How long a result waits for that repeat."""


class DeferredWork:
    """The deferred work that is under way in one runtime. Repeats of a command share it.

    With a `patience` of None, a request waits for as long as the work takes.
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
    """The key of the stream that the work is for."""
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
