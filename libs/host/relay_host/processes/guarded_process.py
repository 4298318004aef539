"""Starts one process under a lock and a guardian, and ends all that it has started.

Both the launcher of steps and the sessions of agents start their processes this way.
"""

import asyncio
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from relay_host.processes.guardian import Guardian
from relay_host.processes.start_errors import folder_failure, host_failure, program_failure
from relay_host.processes.step_lock import StepLock
from relay_host.processes.table import MARK_VARIABLE, pids_from_now_on
from relay_host.processes.threads import run_in_thread, run_to_completion
from relay_host.processes.tree import ProcessTree, stamp_for


class GuardedProcess:
    """One launch of a program. Enter `running` to start it.

    A single thread takes the lock, starts the process and waits for it. If the process leaves
    nothing behind, that thread also releases the lock. This matters because handing work between
    threads is a large part of what a short step costs.
    """

    def __init__(self, guardian: Guardian, lock: StepLock, cwd: Path) -> None:
        self._guardian = guardian
        self._lock = lock
        self._cwd = cwd
        self._mark = ""
        self._tree: ProcessTree | None = None
        self._mutex = threading.Lock()
        self._is_wanted = True
        self._is_released = False
        self.popen: subprocess.Popen[bytes] | None = None

    @asynccontextmanager
    async def running(self, start: Callable[[], None]) -> AsyncIterator[asyncio.Future[int]]:
        """Call `start` in the thread, and end the process's whole tree when the block ends.

        `start` must call `spawn`. The block gets a future of the process's exit code, which is 128
        + N if signal N ended it.
        """
        started: Future[None] = Future()
        started.set_running_or_notify_cancel()
        exited = run_in_thread(partial(self._start_and_wait, start, started))
        try:
            await asyncio.wrap_future(started)
            yield exited
        finally:
            self._is_wanted = False
            if not self._is_released:
                await run_to_completion(self._end_tree)

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        wrapper: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """Start `argv` as the leader of a new session, through `wrapper` if there is one."""
        listing = pids_from_now_on()
        try:
            self.popen = subprocess.Popen(
                [*wrapper, *argv],
                cwd=self._lock.cwd_link,
                env={**env, MARK_VARIABLE: self._mark},
                start_new_session=True,
                **options,
            )
        except (OSError, ValueError) as error:
            self._lock.check()
            if isinstance(error, OSError) and str(error.filename) == str(self._lock.cwd_link):
                raise folder_failure(error, self._cwd) from None
            raise program_failure(error, argv, self._cwd, env) from None
        pid = self.popen.pid
        own_mark = self._mark
        self._tree = ProcessTree(
            lambda mark: mark == own_mark, [pid], listing, self._guardian.table
        )
        stamp = stamp_for(own_mark)
        self._tree.stamp(pid, stamp)
        self._guardian.watch(pid, stamp)
        self._lock.note_leader(pid)
        # Check again: between its chdir and its exec a child has no mark, so a higher attempt that
        # started meanwhile may have missed it.
        self._lock.check()

    def _start_and_wait(self, start: Callable[[], None], started: Future[None]) -> int:
        try:
            with self._mutex:
                self._start(start)
        except Exception as error:
            started.set_exception(host_failure(error) if isinstance(error, OSError) else error)
        else:
            started.set_result(None)
        if not (self.popen and self._tree):
            return 1  # The process never started, so nobody reads its exit code.
        code = self.popen.wait()
        with self._mutex, suppress(OSError):  # After an error, `_end_tree` looks again.
            if not self._is_released and self._tree.is_empty():
                self._release()
        return code if code >= 0 else 128 - code

    def _start(self, start: Callable[[], None]) -> None:
        if self._is_wanted:
            self._mark = self._guardian.new_mark()
            self._lock.take(self._mark, self._cwd)
        # Taking the lock may have meant ending a lower attempt, which can take seconds.
        if self._is_wanted:
            start()

    def _end_tree(self) -> None:
        """End the tree and release the lock. If a process cannot be killed, keep guarding it."""
        with self._mutex:
            if not self._is_released and (not self._tree or self._tree.end()):
                self._release()

    def _release(self) -> None:
        if self.popen:
            self.popen.wait()
            self._guardian.forget(self.popen.pid)
        if self._mark:
            self._lock.release()
        self._is_released = True
