"""Waiting for a stack to be ready, and explaining why it is not."""

import asyncio
import time

from relay_cli.stack import health as probes
from relay_cli.stack import logs, processes
from relay_cli.stack.plan import SUPERVISOR
from relay_cli.stack.processes import Record
from relay_cli.stack.state import Stack
from relay_proto.errors import StackError

READY_SECONDS = 120.0
"""Long enough for Postgres to recover and the services to migrate, on a loaded machine."""
FAILURES_TO_GIVE_UP = 2


async def wait_until_ready(stack: Stack, names: list[str]) -> None:
    deadline = time.monotonic() + READY_SECONDS
    earlier = {name: _failures(stack, name) for name in names}
    supervised = SUPERVISOR in names
    async with probes.http_client() as http:
        while True:
            cpu_before = time.thread_time()
            answers = await probes.readiness(http, stack, names)
            if not (names := [name for name, ready in answers.items() if not ready]):
                return
            if supervised and not processes.find(stack.layout, SUPERVISOR):
                raise _failure(stack, SUPERVISOR, "ended")
            for name in names:
                failing = _failures(stack, name) - earlier[name] >= FAILURES_TO_GIVE_UP
                if failing or not (supervised or processes.find(stack.layout, name)):
                    raise _failure(stack, name, "cannot start")
            if time.monotonic() > deadline:
                raise _failure(stack, names[0], f"was not ready after {READY_SECONDS:.0f} s")
            # On a busy machine, probing must not take the CPU from what it waits for.
            await asyncio.sleep(min(max(0.1, 10 * (time.thread_time() - cpu_before)), 0.5))


def _failures(stack: Stack, name: str) -> int:
    record = Record.of(stack.layout, name)
    return record.failures if record else 0


def _failure(stack: Stack, name: str, what: str) -> StackError:
    return StackError(
        f"{name} {what}. {logs.quote(stack.layout.log_file(name))}\n"
        "Mend the cause, then run `relay up --restart`."
    )
