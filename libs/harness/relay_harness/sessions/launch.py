"""Describes one incarnation of an agent, and starts its process so that nothing is left behind.

The spawner builds a `LaunchSpec`, and the sessions of both runtimes pass it to `agent_process`.
"""

import asyncio
import errno
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from relay_host.processes.guarded_process import GuardedProcess
from relay_host.processes.guardian import Guardian
from relay_host.processes.start_errors import (
    folder_failure,
    program_failure,
    program_paths,
    shebang_fault,
)
from relay_host.processes.step_lock import StepLock
from relay_proto.agents.values import TerminalSize
from relay_proto.fields import Billing, PermissionMode

MCP_SERVER = "relay"
"""The name under which an agent knows Relay's MCP server."""
TOKEN_VARIABLE = "RELAY_TOKEN"


@dataclass(frozen=True)
class LaunchSpec:
    """Everything that a session needs to start one incarnation of an agent."""

    command: Sequence[str]
    """The program, with a harness's own arguments. For a vendor, only its name."""
    cwd: Path
    env: Mapping[str, str]
    """The whole environment, with the billing rules applied and the token in `TOKEN_VARIABLE`."""
    folder: Path
    """Private to the agent, and outside its project. It lasts across restarts, and no longer."""
    guardian: Guardian
    incarnation: int = 1
    args: Sequence[str] = ()
    model: str | None = None
    billing: Billing = "subscription"
    permission_mode: PermissionMode | None = None
    trust_cwd: bool = False
    mcp_url: str | None = None
    """Where the agent reaches Relay's tools, if it gets them."""
    instructions: str | None = None
    resume: str | None = None
    """The id of the vendor's conversation to continue, from an earlier incarnation."""
    ready: str | None = None
    """A harness's pattern for the prompt that its program shows when it waits for input."""
    blocked: str | None = None
    """A harness's pattern for its program's dialogs."""
    interrupt: str | None = None
    """The keys that interrupt a harness's program."""
    allow_overage: bool = False
    """A subscription may go on past its limit, paying by the token."""
    size: TerminalSize = field(default_factory=TerminalSize)


_TAKE_TERMINAL = ("/bin/sh", "-c", ': <>"$1"; shift; exec "$@"', "relay")
"""A wrapper that opens the terminal, which makes it the session's controlling terminal.

A shell does that in a millisecond. A `preexec_fn` would fork the whole spawner, and is unsafe with
threads.
"""


class AgentProcess(NamedTuple):
    """An agent's running process."""

    popen: subprocess.Popen[bytes]
    exited: asyncio.Future[int]
    """The exit code, or 128 + N if signal N ended it. Shield it to await it."""


def incarnation_lock(folder: Path, incarnation: int) -> StepLock:
    """Return the lock through which any spawner can end an incarnation whose own is frozen."""
    # Spawners of two releases may share a host, so the lock keeps the name "life".
    return StepLock(folder, "life", incarnation)


@asynccontextmanager
async def agent_process(
    launch: LaunchSpec,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    terminal: int | None = None,
    **streams: Any,
) -> AsyncIterator[AgentProcess]:
    """Start `argv` as the leader of a new session. Leaving the block ends its whole tree.

    `terminal` becomes its controlling terminal, and its three standard streams.
    """
    process = GuardedProcess(
        launch.guardian, incarnation_lock(launch.folder, launch.incarnation), launch.cwd
    )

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
    """Fail as a direct start would. Through the shell wrapper, there would be only an exit code."""
    try:
        cwd.stat()
    except OSError as error:
        raise folder_failure(error, cwd) from None
    try:
        _check_program(argv[0], cwd, env)
    except (OSError, ValueError) as error:
        raise program_failure(error, argv, cwd, env) from None


def _check_program(program: str, cwd: Path, env: Mapping[str, str]) -> None:
    found = program_paths(program, cwd, env)
    if not any(path.is_file() and os.access(path, os.X_OK) for path in found):
        number = errno.EACCES if found else errno.ENOENT
        raise OSError(number, os.strerror(number))
    if shebang_fault(program, cwd, env):
        raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))


_NO_PROXY_VARIABLES = ("NO_PROXY", "no_proxy")


def no_proxy_for(url: str, *envs: Mapping[str, object]) -> dict[str, str]:
    """Build the variables that keep calls to `url`, and so the agent's token, from a proxy.

    They also exempt all that `envs` exempt already. Both spellings get the same list, because
    programs differ in which one they prefer.
    """
    listed = ",".join(str(env.get(name, "")) for env in envs for name in _NO_PROXY_VARIABLES)
    hosts = dict.fromkeys([*listed.replace(",", " ").split(), urlsplit(url).hostname or ""])
    # Some programs understand `*` only when it stands alone.
    return dict.fromkeys(_NO_PROXY_VARIABLES, "*" if "*" in hosts else ",".join(hosts))
