"""The process that restarts the others. It holds nothing that they need, so it may die too."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from queue import Empty, SimpleQueue

import psutil

from relay.home import Home
from relay_cli.stack import logs, processes, programs
from relay_cli.stack.nats_watch import watch_nats
from relay_cli.stack.plan import NATS
from relay_cli.stack.processes import Record
from relay_cli.stack.state import Stack
from relay_host.processes.open_files import raise_open_file_limit
from relay_proto.errors import StackError

TICK_SECONDS = 0.5
"""How soon the end of an adopted process is noticed. A child's end is signalled at once."""
TRIM_SECONDS = 5.0
STEADY_SECONDS = 30.0
"""A process that has lasted this long is not in a crash loop."""


def count_failures(before: int, exit_code: int | None, lifetime: float) -> int:
    """Failures in a row, after an exit. A drain, a kill and an unknown end are none."""
    if exit_code in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
        return 0
    return 1 if lifetime >= STEADY_SECONDS else before + 1


def backoff(failures: int) -> float:
    """No wait after the first two failures, then 0.5, 1, 2, 4 and 5 seconds."""
    return 0.0 if failures < 3 else min(5.0, 0.5 * 2.0 ** min(failures - 3, 4))


@dataclass
class Watch:
    """Keeps one name running."""

    stack: Stack
    name: str
    process: psutil.Process | None
    child: subprocess.Popen[bytes] | None = None
    """None for a process that an earlier supervisor started."""
    started: float = 0.0
    due: float = 0.0
    failures: int = 0

    def tend(self) -> None:
        if self.process and self._has_ended(self.process):
            self._note_end(self.child.returncode if self.child else None)
        is_due = not self.process and time.monotonic() >= self.due
        if is_due and not self.stack.layout.is_restart_held(self.name):
            self._start()

    def _has_ended(self, process: psutil.Process) -> bool:
        return self.child.poll() is not None if self.child else not processes.is_alive(process)

    def _start(self) -> None:
        layout = self.stack.layout
        self.started = time.monotonic()
        try:
            program = programs.prepare(self.stack, self.name)
            self.child = processes.launch(layout, self.name, program, self.failures)
            self.process = psutil.Process(self.child.pid)
        except (OSError, StackError, psutil.Error) as error:
            with suppress(OSError), layout.log_file(self.name).open("a") as log:
                print(f"Cannot start {self.name}: {error}", file=log)
            self._note_end(exit_code=1)
        else:
            _log(f"{self.name} started as {self.child.pid}")

    def _note_end(self, exit_code: int | None) -> None:
        now = time.monotonic()
        self.process = self.child = None
        self.failures = count_failures(self.failures, exit_code, now - self.started)
        self.due = now + backoff(self.failures)
        _log(f"{self.name} ended" + ("" if exit_code is None else f" with {exit_code}"))
        with suppress(OSError):  # `relay up` reads the count. A full disk must not end us.
            if record := Record.of(self.stack.layout, self.name):
                counted = record.model_copy(update={"failures": self.failures})
                counted.save(self.stack.layout, self.name)


def supervise(home: Home) -> None:
    raise_open_file_limit()  # For Postgres and NATS, which inherit it.
    # A SimpleQueue is the one thing that a signal handler can safely wake us through.
    exits: SimpleQueue[None] = SimpleQueue()
    signal.signal(signal.SIGCHLD, lambda *_: exits.put(None))
    with home.supervisor_lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Waits out the clients that are probing it.
        stack = Stack.of(home)
        watches = [Watch(stack, n, processes.find(stack.layout, n)) for n in stack.plan.names]
        if NATS in stack.plan.servers:
            threading.Thread(target=watch_nats, args=(stack, _log), daemon=True).start()
        trimmed = 0.0
        while os.fstat(lock.fileno()).st_nlink:
            for watch in watches:
                watch.tend()
            if time.monotonic() - trimmed >= TRIM_SECONDS:
                trimmed = time.monotonic()
                for log in stack.layout.logs.glob("*.log"):
                    with suppress(OSError):
                        logs.trim(log)
            with suppress(Empty):
                exits.get(timeout=TICK_SECONDS)
    # The home has been deleted, and the records with it: nobody else can find these any more.
    processes.stop({watch.name: watch.process for watch in watches if watch.process})


def _log(message: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{datetime.now(UTC):%FT%TZ} {message}\n".encode())


if __name__ == "__main__":
    supervise(Home.current())
