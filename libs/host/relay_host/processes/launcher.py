"""Runs a program for one attempt of a step, streams its output, and leaves nothing behind.

Script steps, providers, validators and git all start their processes through a `Launcher`.
"""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

from relay_host.processes.guarded_process import GuardedProcess
from relay_host.processes.guardian import Guardian
from relay_host.processes.step_lock import StepLock

OnOutput = Callable[[bytes], None]

CHUNK_BYTES = 64 * 1024
"""The most that is read in one turn of the loop, so that a flood cannot starve other tasks."""
PIPE_BYTES = 1024 * 1024
"""The most that a pipe holds, even if the child enlarges it."""


class OutputPipe:
    """Passes what a child writes to a pipe to `deliver`, without blocking the event loop.

    If `deliver` raises, the reading stops and `on_error` gets the exception.
    """

    def __init__(
        self, pipe: IO[bytes], deliver: OnOutput, on_error: Callable[[Exception], None]
    ) -> None:
        self._pipe = pipe
        self._deliver = deliver
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._reading = True
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self._read, CHUNK_BYTES)

    def drain(self) -> None:
        """Deliver what has been written so far.

        This does not wait for the end of the pipe, which other processes may hold open for ever.
        """
        if self._reading:
            self._read(PIPE_BYTES)

    def finish(self) -> None:
        """Deliver what has been written so far, and stop reading."""
        self.drain()
        self._stop()

    def _read(self, size: int) -> None:
        try:
            chunk = os.read(self._pipe.fileno(), size)
        except BlockingIOError:
            return
        if not chunk:
            self._stop()
            return
        try:
            self._deliver(chunk)
        except Exception as error:
            self._stop()
            self._on_error(error)

    def _stop(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._pipe.fileno())


class ChildProcess:
    """A process that `Launcher.launch` has started."""

    def __init__(
        self,
        popen: Popen[bytes],
        exited: asyncio.Future[int],
        check_lock: Callable[[], None],
        on_stdout: OnOutput,
        on_stderr: OnOutput,
    ) -> None:
        assert popen.stdout
        assert popen.stderr
        self.pid = popen.pid
        self._check_lock = check_lock
        self._error: Exception | None = None
        self._error_raised = False
        self._exited_or_failed = asyncio.Event()
        self._exit_code = exited
        self._exit_code.add_done_callback(lambda _: self._exited_or_failed.set())
        self._pipes = [
            OutputPipe(popen.stdout, on_stdout, self._fail),
            OutputPipe(popen.stderr, on_stderr, self._fail),
        ]

    async def wait(self) -> int:
        """Return the exit code of the process itself, or 128 + N if signal N ended it.

        Raise `Superseded` if a higher attempt has started, and pass on what an output callback
        raised. The call is safe to cancel and to repeat.
        """
        await self._exited_or_failed.wait()
        for pipe in self._pipes:
            pipe.drain()
        # Check even after a success: a child may answer a higher attempt's TERM by exiting with 0.
        self._check_lock()
        if self._error:
            self._error_raised = True
            raise self._error
        return self._exit_code.result()

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._exited_or_failed.set()

    def _finish(self) -> None:
        for pipe in self._pipes:
            pipe.finish()


class Launcher:
    """Starts the processes of one attempt of a step.

    `run_dir` is the run's folder. All spawners on the host share it, and it holds the step's lock.
    """

    def __init__(self, guardian: Guardian, run_dir: Path, step: str, attempt: int) -> None:
        self._guardian = guardian
        self._run_dir = run_dir
        self._step = step
        self._attempt = attempt

    @asynccontextmanager
    async def launch(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: bytes = b"",
        pass_fds: Sequence[int] = (),
        on_stdout: OnOutput,
        on_stderr: OnOutput,
    ) -> AsyncIterator[ChildProcess]:
        """Start `argv`. Leaving the block ends its whole tree, and delivers its last output.

        Raise `StepFailureError` if the program cannot start, and `Superseded` if a higher attempt
        has.
        """
        lock = StepLock(self._run_dir, self._step, self._attempt)
        process = GuardedProcess(self._guardian, lock, cwd)

        def start() -> None:
            with _as_stdin(stdin) as source:
                process.spawn(argv, env, stdin=source, stdout=PIPE, stderr=PIPE, pass_fds=pass_fds)

        child = None
        try:
            async with process.running(start) as exited:
                assert process.popen
                child = ChildProcess(process.popen, exited, lock.check, on_stdout, on_stderr)
                yield child
        finally:
            if child:
                child._finish()
            _close_pipes(process)
        if child._error and not child._error_raised:
            raise child._error


def _close_pipes(process: GuardedProcess) -> None:
    if process.popen:
        for pipe in filter(None, [process.popen.stdout, process.popen.stderr]):
            pipe.close()


@contextmanager
def _as_stdin(data: bytes) -> Iterator[IO[bytes] | int]:
    """Provide `data` as a nameless file, which unlike a pipe never waits for its reader."""
    if not data:
        yield DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file
