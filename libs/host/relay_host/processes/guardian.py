"""Makes sure that a spawner's children do not outlive it, however the spawner ends.

Each launch gets a mark, which its processes carry in their environment. The guardian keeps a small
child process, the sweeper (`sweeper.py`), on a pipe. When the spawner dies, the pipe closes, and
the sweeper ends every process of the spawner's launches. A run in the caller's process has a
guardian too.
"""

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
    """Guards the launches of one spawner process. Use it with `async with`.

    `owner` stays the same across restarts, and two spawners on one host must not share it, because
    entering ends every process whose mark has that owner. A mark is `<owner>.<guardian>.<launch>`.
    A sweeper ends only the marks of its own guardian, so it cannot touch the children of a spawner
    that has restarted.

    `new_mark`, `watch` and `forget` may block, so call them from a thread.
    """

    def __init__(self, owner: str) -> None:
        self._owner_prefix = f"{owner}."
        self._mark_prefix = f"{owner}.{secrets.token_hex(6)}."
        self._stamps_by_session: dict[int, int] = {}
        """Has an entry for each launch that is under way."""
        self._sweeper: subprocess.Popen[bytes] | None = None
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        self.table = ProcessTable()
        """Shared by all launches, so that they do not each read the same processes."""

    async def __aenter__(self) -> Self:
        await run_to_completion(ProcessTree(lambda mark: mark.startswith(self._owner_prefix)).end)
        return self

    async def __aexit__(self, *_: object) -> None:
        await run_to_completion(self._close)

    def new_mark(self) -> str:
        """Return the mark for a new launch. Any process that carries it is guarded from now on."""
        with self._mutex:
            if self._closed.is_set():
                raise RuntimeError("The guardian has closed. Launch inside its `async with`.")
            self._ensure_sweeper()
        return self._mark_prefix + secrets.token_hex(6)

    def watch(self, session: int, stamp: int) -> None:
        """Also guard the processes that drop the mark, but are in `session` or have `stamp`."""
        with self._mutex:
            self._stamps_by_session[session] = stamp
            self._send_to_sweeper(session, stamp)

    def forget(self, session: int) -> None:
        """Stop guarding a session that has ended, since its number may be used again."""
        with self._mutex:
            self._stamps_by_session.pop(session, None)
            self._send_to_sweeper(session)

    def _ensure_sweeper(self) -> None:
        if self._sweeper and self._sweeper.returncode is None:
            return
        self._stop_sweeper()
        self._sweeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "relay_host.processes.sweeper", self._mark_prefix],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name != MARK_VARIABLE},
            start_new_session=True,  # A signal to the spawner's group must not end the sweeper.
        )
        remove_stamp(self._sweeper.pid)
        threading.Thread(
            target=self._restart_when_exited, args=[self._sweeper], daemon=True
        ).start()
        for session, stamp in self._stamps_by_session.items():
            self._send_to_sweeper(session, stamp)

    def _restart_when_exited(self, sweeper: subprocess.Popen[bytes]) -> None:
        sweeper.wait()
        while not self._closed.wait(RESTART_SECONDS):
            with self._mutex, suppress(OSError):
                if not self._closed.is_set():
                    self._ensure_sweeper()
                return

    def _send_to_sweeper(self, *numbers: int) -> None:
        if self._sweeper and self._sweeper.stdin:
            with suppress(BrokenPipeError):  # The sweeper died. Its replacement gets every launch.
                self._sweeper.stdin.write(" ".join(map(str, numbers)).encode() + b"\n")

    def _stop_sweeper(self) -> None:
        """Close the sweeper's pipe, and wait while it ends whatever is left."""
        sweeper = self._sweeper
        self._sweeper = None
        if sweeper and sweeper.stdin:
            sweeper.stdin.close()
            sweeper.wait()

    def _close(self) -> None:
        with self._mutex:
            self._closed.set()
            self._stop_sweeper()
