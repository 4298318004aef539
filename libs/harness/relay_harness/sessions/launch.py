"""An agent's process, which leaves nothing behind."""

import asyncio
import errno
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from relay_harness.sessions.base import Launch
from relay_host.processes.guarded_process import GuardedProcess
from relay_host.processes.start_errors import (
    folder_failure,
    places_of,
    program_failure,
    script_fault,
)
from relay_host.processes.step_lock import StepLock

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
    process = GuardedProcess(launch.guardian, life_lock(launch.folder, launch.life), launch.cwd)

    def start() -> None:
        if terminal is None:
            process.spawn(argv, env, **streams)
            return
        _check_runnable(argv, launch.cwd, env)
        wrapper = [*_TAKE_TERMINAL, os.ttyname(terminal)]
        process.spawn(argv, env, wrapper, stdin=terminal, stdout=terminal, stderr=terminal)

    async with process.running(start) as exited:
        assert process.popen
        yield AgentProcess(process.popen, exited)


def _check_runnable(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
    """Fail as a direct start would, since from a shell that is only an exit code."""
    try:
        cwd.stat()
    except OSError as error:
        raise folder_failure(error, cwd) from None
    try:
        _check_program(argv[0], cwd, env)
    except (OSError, ValueError) as error:
        raise program_failure(error, argv, cwd, env) from None


def _check_program(program: str, cwd: Path, env: Mapping[str, str]) -> None:
    found = places_of(program, cwd, env)
    if not any(path.is_file() and os.access(path, os.X_OK) for path in found):
        number = errno.EACCES if found else errno.ENOENT
        raise OSError(number, os.strerror(number))
    if script_fault(program, cwd, env):
        raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))
