"""Runs a program for one attempt of a step, and leaves nothing of it behind."""

import asyncio
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO

from relay_harness.processes.guardian import Guardian
from relay_harness.processes.output import OnOutput, OutputPipe
from relay_harness.processes.start_errors import folder_failure, program_failure
from relay_harness.processes.step_lock import StepLock, Superseded
from relay_harness.processes.threads import in_thread, to_the_end
from relay_harness.processes.tree import MARK_VARIABLE, Tree
from relay_proto.failures import StepFailureError

__all__ = ["Child", "Launcher", "Superseded"]


class Child:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        check_lock: Callable[[], None],
        on_stdout: OnOutput,
        on_stderr: OnOutput,
    ) -> None:
        assert process.stdout
        assert process.stderr
        self.pid = process.pid
        self._check_lock = check_lock
        self._error: Exception | None = None
        self._error_raised = False
        self._over = asyncio.Event()
        self._exit = in_thread(process.wait)
        self._exit.add_done_callback(lambda _: self._over.set())
        self._pipes = [
            OutputPipe(process.stdout, on_stdout, self._fail),
            OutputPipe(process.stderr, on_stderr, self._fail),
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
        code = self._exit.result()
        return code if code >= 0 else 128 - code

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
    ) -> AsyncIterator[Child]:
        """Start `argv`. Leaving the block ends its whole tree and delivers the last output."""
        lock = StepLock(self._run_dir, self._step, self._attempt)
        launch = _Launch(self._guardian, lock, cwd)
        child = None
        try:
            # Two calls, so that an attempt cancelled while it evicts another starts nothing.
            await to_the_end(launch.prepare)
            process = await to_the_end(lambda: launch.start(argv, env, stdin, pass_fds))
            child = Child(process, lock.check, on_stdout, on_stderr)
            yield child
        finally:
            try:
                await to_the_end(launch.end)
            finally:
                if child:
                    child._finish()
                launch.close_pipes()
        if child._error and not child._error_raised:
            raise child._error


class _Launch:
    """The blocking half of a launch. `end` undoes as much as was done."""

    def __init__(self, guardian: Guardian, lock: StepLock, cwd: Path) -> None:
        self._guardian, self._lock, self._cwd = guardian, lock, cwd
        self._mark = ""
        self._process: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        with _host_errors():
            self._mark = self._guardian.new_mark()
            self._lock.take(self._mark, self._cwd)

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, pass_fds: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        with _host_errors(), _file_holding(stdin) as source:
            try:
                self._process = subprocess.Popen(
                    argv,
                    cwd=self._lock.door,
                    env={**env, MARK_VARIABLE: self._mark},
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=pass_fds,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                self._lock.check()
                if isinstance(error, OSError) and str(error.filename) == str(self._lock.door):
                    raise folder_failure(error, self._cwd) from None
                raise program_failure(error, argv, self._cwd, env) from None
            self._guardian.watch(self._process.pid)
            self._lock.note_leader(self._process.pid)
        # Between its chdir and its exec a child has no mark, and a higher attempt can miss it.
        self._lock.check()
        return self._process

    def end(self) -> None:
        if process := self._process:
            if not Tree(lambda mark: mark == self._mark, [process.pid]).end():
                return  # What cannot be killed keeps the lock, and stays guarded.
            process.wait()
            self._guardian.forget(process.pid)
        self._lock.release()

    def close_pipes(self) -> None:
        if self._process:
            for pipe in filter(None, [self._process.stdout, self._process.stderr]):
                pipe.close()


@contextmanager
def _file_holding(data: bytes) -> Iterator[IO[bytes] | int]:
    """Standard input as a nameless file, which unlike a pipe never waits for its reader."""
    if not data:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file


@contextmanager
def _host_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepFailureError(
            f"Cannot start a process: {error}. "
            "Check the permissions and the free space on the spawner's host, then resume the run."
        ) from None
