"""An agent's process, which leaves nothing behind."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from relay_harness.agents.base import Launch
from relay_harness.processes.start_errors import folder_failure, program_failure
from relay_harness.processes.threads import in_thread, to_the_end
from relay_harness.processes.tree import MARK_VARIABLE, Tree


class AgentProcess(NamedTuple):
    popen: subprocess.Popen[bytes]
    exited: asyncio.Future[int]
    """The exit code, or 128 + N if signal N ended it. Shield it to await it."""


@asynccontextmanager
async def agent_process(
    launch: Launch, argv: Sequence[str], env: Mapping[str, str], **streams: Any
) -> AsyncIterator[AgentProcess]:
    """Start `argv` as the leader of a new session. Leaving the block ends its whole tree."""
    guardian, mark = launch.guardian, ""
    popen: subprocess.Popen[bytes] | None = None

    def start() -> None:
        nonlocal mark, popen
        mark = guardian.new_mark()
        try:
            marked = {**env, MARK_VARIABLE: mark}
            popen = subprocess.Popen(
                argv, cwd=launch.cwd, env=marked, start_new_session=True, **streams
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and str(error.filename) == str(launch.cwd):
                raise folder_failure(error, launch.cwd) from None
            raise program_failure(error, argv, env) from None
        guardian.watch(popen.pid)

    def wait() -> int:
        assert popen
        return code if (code := popen.wait()) >= 0 else 128 - code

    def end() -> None:
        if popen and Tree(lambda found: found == mark, [popen.pid]).end():
            popen.wait()
            guardian.forget(popen.pid)

    try:
        await to_the_end(start)
        assert popen
        yield AgentProcess(popen, in_thread(wait))
    finally:
        await to_the_end(end)
