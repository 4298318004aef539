"""Launching real processes, on both event loops."""

import asyncio
import os
import sys
import uuid
from contextlib import suppress
from functools import wraps

import psutil
import pytest
import uvloop

from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher

ENV = {"PATH": os.defpath}
STEP = "waves[3]/../gate ✓"
NEW_SESSION = (
    f"{sys.executable} -c 'import os,sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
)
REPORT = "sh -c 'echo $$; exec sleep 300'"
FAMILY = f"{REPORT} & env -i {REPORT} & {NEW_SESSION} {REPORT} & echo $$; wait"
"""Prints four pids: a plain child, one with no mark, one in another session, and their parent."""


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition):
    async with asyncio.timeout(20):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def sweepers(parent):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if "relay_host.processes.sweeper" in child.cmdline():
                found.append(child)
    return found


class Host:
    """One run's folder, and the launches in it."""

    def __init__(self, guardian, folder):
        self.guardian, self.folder = guardian, folder
        self.out, self.err = bytearray(), bytearray()

    def launch(self, command, attempt=1, step=STEP, **options):
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        defaults = {"cwd": self.folder, "env": ENV}
        defaults |= {"on_stdout": self.out.extend, "on_stderr": self.err.extend}
        launcher = Launcher(self.guardian, self.folder / "run", step, attempt)
        return launcher.launch(argv, **defaults | options)

    async def run(self, command, **options):
        async with self.launch(command, **options) as child:
            return await child.wait()

    async def pids(self, count):
        await until(lambda: self.out.count(b"\n") >= count)
        return [int(word) for word in self.out.split()]


def new_owner():
    return uuid.uuid4().hex


def on_both_loops(test):
    @wraps(test)
    def run(tmp_path, loop_factory):
        async def main():
            async with Guardian(new_owner()) as guardian:
                await test(Host(guardian, tmp_path))

        with asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(main())

    del run.__wrapped__  # pytest would look for the wrapped test's arguments.
    factories = [asyncio.SelectorEventLoop, uvloop.new_event_loop]
    return pytest.mark.parametrize("loop_factory", factories, ids=["asyncio", "uvloop"])(run)
