"""Runs a program for one attempt of a step, and leaves nothing of it behind."""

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
from relay_host.processes.step_lock import StepLock, Superseded

OnOutput = Callable[[bytes], None]

CHUNK_BYTES = 64 * 1024
"""Read once in each turn of the loop, so that a flood cannot starve other tasks."""
PIPE_BYTES = 1024 * 1024
"""The most that a pipe holds, even if the child enlarges it."""


class OutputPipe:
    def __init__(
        self, pipe: IO[bytes], deliver: OnOutput, on_error: Callable[[Exception], None]
    ) -> None:
        self._pipe, self._deliver, self._on_error = pipe, deliver, on_error
        self._loop = asyncio.get_running_loop()
        self._reading = True
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self._read, CHUNK_BYTES)

    def drain(self) -> None:
        """Deliver what has been written so far. The end may never come: others hold the pipe."""
        if self._reading:
            self._read(PIPE_BYTES)

    def finish(self) -> None:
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


__all__ = ["ChildProcess", "Launcher", "Superseded"]


class ChildProcess:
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
        self._over = asyncio.Event()
        self._exit = exited
        self._exit.add_done_callback(lambda _: self._over.set())
        self._pipes = [
            OutputPipe(popen.stdout, on_stdout, self._fail),
            OutputPipe(popen.stderr, on_stderr, self._fail),
        ]

    async def wait(self) -> int:
        """The exit code of the process itself, or 128 + N if signal N ended it.

        Raises what a callback raised, or `Superseded`. It is safe to cancel, and to call again.
        """
        await self._over.wait()
        for pipe in self._pipes:
            pipe.drain()
        # Whatever the code: a child may answer a higher attempt's TERM by exiting with 0.
        self._check_lock()
        if self._error:
            self._error_raised = True
            raise self._error
        return self._exit.result()

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._over.set()

    def _finish(self) -> None:
        for pipe in self._pipes:
            pipe.finish()


class Launcher:
    """`run_dir` is the run's folder, which all spawners on the host share."""

    def __init__(self, guardian: Guardian, run_dir: Path, step: str, attempt: int) -> None:
        self._guardian, self._run_dir, self._step, self._attempt = guardian, run_dir, step, attempt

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
        """Start `argv`. Leaving the block ends its whole tree and delivers the last output."""
        lock = StepLock(self._run_dir, self._step, self._attempt)
        process = GuardedProcess(self._guardian, lock, cwd)

        def start() -> None:
            with _file_holding(stdin) as source:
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
def _file_holding(data: bytes) -> Iterator[IO[bytes] | int]:
    """Standard input as a nameless file, which unlike a pipe never waits for its reader."""
    if not data:
        yield DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file
