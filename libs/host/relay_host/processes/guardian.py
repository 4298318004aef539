"""Makes sure that a spawner's children do not outlive it, however it ends."""

import os
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

from relay_host.processes.table import MARK_VARIABLE, ProcessTable
from relay_host.processes.threads import run_to_completion
from relay_host.processes.tree import ProcessTree, remove_stamp

RESTART_SECONDS = 0.2
"""Keeps a sweeper that cannot start from being restarted in a tight loop."""


class Guardian:
    """One for each life of a spawner.

    `owner` stays the same across restarts, and no two spawners that run on a host may share it:
    entering ends all that bears the name. A mark is `<owner>.<life>.<launch>`, and a sweeper ends
    only the marks of its own life, so it cannot touch those of the next.

    `new_mark`, `watch` and `forget` may block, so call them from a thread.
    """

    def __init__(self, owner: str) -> None:
        self._owner = f"{owner}."
        self._life = f"{owner}.{secrets.token_hex(6)}."
        self._stamps: dict[int, int] = {}
        """By session, for each launch that is under way."""
        self._sweeper: subprocess.Popen[bytes] | None = None
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        self.table = ProcessTable()
        """Shared by its launches, when they look for their own processes."""

    async def __aenter__(self) -> Self:
        await run_to_completion(ProcessTree(lambda mark: mark.startswith(self._owner)).end)
        return self

    async def __aexit__(self, *_: object) -> None:
        await run_to_completion(self._close)

    def new_mark(self) -> str:
        """The mark for one launch. From now on, whatever carries it is guarded."""
        with self._mutex:
            if self._closed.is_set():
                raise RuntimeError("The guardian has closed. Launch inside its `async with`.")
            self._keep_a_sweeper()
        return self._life + secrets.token_hex(6)

    def watch(self, session: int, stamp: int) -> None:
        """Also guard the processes that drop the mark, but are in `session` or have `stamp`."""
        with self._mutex:
            self._stamps[session] = stamp
            self._tell(session, stamp)

    def forget(self, session: int) -> None:
        """The session has ended, and its number may go to a stranger."""
        with self._mutex:
            self._stamps.pop(session, None)
            self._tell(session)

    def _keep_a_sweeper(self) -> None:
        if self._sweeper and self._sweeper.returncode is None:
            return
        self._hang_up()
        self._sweeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "relay_host.processes.sweeper", self._life],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name != MARK_VARIABLE},
            start_new_session=True,  # A signal to the spawner's group must not take it along.
        )
        remove_stamp(self._sweeper.pid)
        threading.Thread(target=self._replace, args=[self._sweeper], daemon=True).start()
        for session, stamp in self._stamps.items():
            self._tell(session, stamp)

    def _replace(self, sweeper: subprocess.Popen[bytes]) -> None:
        sweeper.wait()
        while not self._closed.wait(RESTART_SECONDS):
            with self._mutex, suppress(OSError):
                if not self._closed.is_set():
                    self._keep_a_sweeper()
                return

    def _tell(self, *numbers: int) -> None:
        if self._sweeper and self._sweeper.stdin:
            with suppress(BrokenPipeError):  # It died. Its replacement is told everything.
                self._sweeper.stdin.write(" ".join(map(str, numbers)).encode() + b"\n")

    def _hang_up(self) -> None:
        sweeper, self._sweeper = self._sweeper, None
        if sweeper and sweeper.stdin:
            sweeper.stdin.close()
            sweeper.wait()

    def _close(self) -> None:
        with self._mutex:
            self._closed.set()
            self._hang_up()
