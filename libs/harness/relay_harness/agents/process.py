"""An agent's process, which leaves nothing behind."""

import asyncio
import errno
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from relay_harness.agents.base import Launch
from relay_harness.processes.start_errors import (
    folder_failure,
    places_of,
    program_failure,
    script_fault,
)
from relay_harness.processes.step_lock import StepLock
from relay_harness.processes.threads import in_thread, to_the_end
from relay_harness.processes.tree import MARK_VARIABLE, Tree

_TAKE_TERMINAL = ("/bin/sh", "-c", ': <>"$1"; shift; exec "$@"', "relay")
"""The first terminal that a session's leader opens becomes its controlling one. A shell does that
in a millisecond, where a `preexec_fn` would fork the whole spawner, and is unsafe with threads."""


class AgentProcess(NamedTuple):
    popen: subprocess.Popen[bytes]
    exited: asyncio.Future[int]
    """The exit code, or 128 + N if signal N ended it. Shield it to await it."""


def life_lock(folder: Path, life: int) -> StepLock:
    """Whoever has the agent's folder can end a life whose own spawner is frozen."""
    return StepLock(folder, "life", life)


@asynccontextmanager
async def agent_process(
    launch: Launch,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    terminal: int | None = None,
    **streams: Any,
) -> AsyncIterator[AgentProcess]:
    """Start `argv` as the leader of a new session. Leaving the block ends its whole tree.

    `terminal` becomes its controlling terminal, and its three standard streams.
    """
    guardian, lock, mark = launch.guardian, life_lock(launch.folder, launch.life), ""
    popen: subprocess.Popen[bytes] | None = None

    def start() -> None:
        nonlocal mark, popen
        mark = guardian.new_mark()
        lock.take(mark, launch.cwd)
        try:
            command, marked = list(argv), {**env, MARK_VARIABLE: mark}
            if terminal is not None:
                _check_runnable(argv[0], launch.cwd, env)
                command = [*_TAKE_TERMINAL, os.ttyname(terminal), *argv]
                streams.update(stdin=terminal, stdout=terminal, stderr=terminal)
            popen = subprocess.Popen(
                command, cwd=lock.door, env=marked, start_new_session=True, **streams
            )
        except (OSError, ValueError) as error:
            lock.check()
            if isinstance(error, OSError) and str(error.filename) in (
                str(launch.cwd),
                str(lock.door),
            ):
                raise folder_failure(error, launch.cwd) from None
            raise program_failure(error, argv, launch.cwd, env) from None
        guardian.watch(popen.pid)
        lock.note_leader(popen.pid)
        lock.check()

    def wait() -> int:
        assert popen
        return code if (code := popen.wait()) >= 0 else 128 - code

    def end() -> None:
        if popen and Tree(lambda found: found == mark, [popen.pid]).end():
            popen.wait()
            guardian.forget(popen.pid)
            lock.release()

    try:
        await to_the_end(start)
        assert popen
        yield AgentProcess(popen, in_thread(wait))
    finally:
        await to_the_end(end)


def _check_runnable(program: str, cwd: Path, env: Mapping[str, str]) -> None:
    """Raise what starting it would, since from a shell that is only an exit code."""
    cwd.stat()
    found = places_of(program, cwd, env)
    if not any(path.is_file() and os.access(path, os.X_OK) for path in found):
        number = errno.EACCES if found else errno.ENOENT
        raise OSError(number, os.strerror(number))
    if script_fault(program, cwd, env):
        raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))
