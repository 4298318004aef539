"""Runs computations in worker processes, so that a slow one cannot stall an event loop.

The services use this for work whose cost a user controls, such as checking a value against a
schema. A thread would not do: a regular expression holds the interpreter's lock, and cannot be
interrupted.

Each worker runs this module. A worker ends when its parent closes the pipe, and the kernel ends it
when a computation uses up its CPU time, so a parent that is killed leaves none behind.
"""

import asyncio
import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from relay_host.processes.threads import run_in_thread
from relay_proto.decider import Computation, ResultT, WorkDeferred, using_results

MAX_BUSY = 16
MAX_IDLE = 2

_busy_slots = threading.BoundedSemaphore(MAX_BUSY)
_idle_workers: list["_Worker"] = []
_owner_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]
_owner_locks = WeakValueDictionary()


async def evaluate(owner: str, rule: Callable[[], ResultT]) -> ResultT:
    """Call `rule` until it returns, and have a worker do each computation that it defers."""
    results: dict[str, Any] = {}
    while True:
        try:
            with using_results(results):
                return rule()
        except WorkDeferred as deferred:
            if not isinstance(deferred.work, Computation):
                raise
            results[deferred.key] = await compute(owner, deferred.work)


async def compute(owner: str, computation: Computation[ResultT]) -> ResultT:
    """Run a computation in a worker. An owner, such as a run, gets one worker at a time."""
    async with _owner_locks.setdefault((asyncio.get_running_loop(), owner), asyncio.Lock()):
        return await run_in_thread(lambda: _compute(computation))


def _compute(computation: Computation[ResultT]) -> ResultT:
    """Run a computation in a worker, and return `if_too_slow` if it cannot finish.

    A worker that something else has killed is replaced once. A second kill means a lack of memory.
    """
    with _busy_slots:
        for get_worker in (_idle_or_new_worker, _Worker):
            worker = get_worker()
            try:
                result, error = worker.call(computation)
            except (EOFError, OSError, pickle.UnpicklingError):
                code = worker.close()
                if code == -signal.SIGPROF:  # The computation used up its CPU time.
                    break
                if code >= 0:
                    raise OSError(f"A worker process exited with code {code}.") from None
                continue
            _put_back(worker)
            if error:
                raise error
            return result
    return computation.if_too_slow


class _Worker:
    """One worker process, which takes pickled computations on stdin and answers on stdout."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C in a terminal is for the parent.
        )

    def call(self, computation: Computation[ResultT]) -> tuple[ResultT, Exception | None]:
        assert self._process.stdin
        assert self._process.stdout
        pickle.dump(computation, self._process.stdin)
        self._process.stdin.flush()
        result, error = pickle.load(self._process.stdout)
        return result, error

    def close(self) -> int:
        """Close the pipes, wait for the process, and return its exit code."""
        with suppress(OSError), self._process:
            pass
        return self._process.wait()


def _idle_or_new_worker() -> _Worker:
    try:
        return _idle_workers.pop()
    except IndexError:
        return _Worker()


def _put_back(worker: _Worker) -> None:
    if len(_idle_workers) < MAX_IDLE:
        _idle_workers.append(worker)
    else:
        worker.close()


@atexit.register
def _close_idle_workers() -> None:
    while _idle_workers:
        _idle_workers.pop().close()


def _serve() -> None:
    """Be a worker: run computations until the parent closes the pipe."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(_outcome_of(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # An ordinary exit would try to flush the closed pipe again.


def _outcome_of(computation: Computation[Any]) -> tuple[Any, Exception | None]:
    signal.setitimer(signal.ITIMER_PROF, computation.cpu_seconds)
    try:
        return computation.run(), None
    except Exception as error:
        return None, error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _serve()
