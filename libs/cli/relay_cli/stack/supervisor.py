"""The process that restarts the local stack's other processes whenever they end.

`relay up` runs it as `python -m relay_cli.stack.supervisor`. It holds nothing that the others need,
so it may die too: the next supervisor adopts them by their records.
"""

import asyncio
import fcntl
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import NoReturn

import nats
import psutil
from nats.js.errors import APIError, ServiceUnavailableError

from relay.home import Home
from relay_cli.stack import ports, processes, programs
from relay_cli.stack.layout import ROOM_TO_RUN, free_bytes
from relay_cli.stack.plan import NATS
from relay_cli.stack.processes import ProcessRecord
from relay_cli.stack.state import Stack
from relay_host.processes.open_files import raise_open_file_limit
from relay_proto import subjects
from relay_proto.errors import StackError

NATS_CHECK_SECONDS = 3
NATS_ANSWER_SECONDS = 3
FINDINGS_TO_RESTART = 2
"""NATS must be found stuck this often in a row, since a busy machine can delay one answer."""

_NO_SUCH_MESSAGE = 2**62
_FAILED_WRITE = re.compile("no space left|quota exceeded")

TICK_SECONDS = 0.5
"""How soon the end of an adopted process is noticed. A child's end is signalled at once."""
TRIM_SECONDS = 5.0
STEADY_SECONDS = 30.0
"""A process that has lasted this long is not in a crash loop."""


def supervise(home: Home) -> None:
    """Keep the stack's processes running and its logs bounded, until the home is deleted."""
    raise_open_file_limit()  # For Postgres and NATS, which inherit it.
    # A SimpleQueue is the one thing through which a signal handler can safely wake this loop.
    exits: SimpleQueue[None] = SimpleQueue()
    signal.signal(signal.SIGCHLD, lambda *_: exits.put(None))
    with home.supervisor_lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Clients hold it briefly, to probe for a supervisor.
        stack = Stack.of(home)
        supervised = [
            SupervisedProcess(stack, name, processes.find(stack.layout, name))
            for name in stack.plan.names
        ]
        if NATS in stack.plan.servers:
            threading.Thread(target=watch_nats, args=(stack,), daemon=True).start()
        trimmed_at = 0.0
        while os.fstat(lock.fileno()).st_nlink:  # That is, while the lock's file exists.
            for entry in supervised:
                entry.keep_running()
            if time.monotonic() - trimmed_at >= TRIM_SECONDS:
                trimmed_at = time.monotonic()
                for log in stack.layout.logs.glob("*.log"):
                    with suppress(OSError):
                        processes.trim_log(log)
            with suppress(Empty):
                exits.get(timeout=TICK_SECONDS)
    # The home has been deleted, and the records with it, so nobody else can find the processes.
    processes.stop({entry.name: entry.process for entry in supervised if entry.process})


@dataclass
class SupervisedProcess:
    """Keeps a process running under one name."""

    stack: Stack
    name: str
    process: psutil.Process | None
    child: subprocess.Popen[bytes] | None = None
    """None for an adopted process, which an earlier supervisor started."""
    started_at: float = 0.0
    restart_at: float = 0.0
    failures: int = 0

    def keep_running(self) -> None:
        """Notice if the process has ended, and start another once its backoff has passed."""
        if self.process and self._has_ended(self.process):
            self._record_exit(self.child.returncode if self.child else None)
        is_due = not self.process and time.monotonic() >= self.restart_at
        if is_due and not self.stack.layout.is_restart_held(self.name):
            self._start()

    def _has_ended(self, process: psutil.Process) -> bool:
        return self.child.poll() is not None if self.child else not processes.is_alive(process)

    def _start(self) -> None:
        layout = self.stack.layout
        self.started_at = time.monotonic()
        try:
            program = programs.prepare(self.stack, self.name)
            self.child = processes.launch(layout, self.name, program, self.failures)
            self.process = psutil.Process(self.child.pid)
        except (OSError, StackError, psutil.Error) as error:
            with suppress(OSError), layout.log_file(self.name).open("a") as log:
                print(f"Cannot start {self.name}: {error}", file=log)
            self._record_exit(exit_code=1)
        else:
            _log(f"{self.name} started as {self.child.pid}")

    def _record_exit(self, exit_code: int | None) -> None:
        now = time.monotonic()
        self.process = None
        self.child = None
        self.failures = count_failures(self.failures, exit_code, now - self.started_at)
        self.restart_at = now + backoff(self.failures)
        _log(f"{self.name} ended" + ("" if exit_code is None else f" with {exit_code}"))
        with suppress(OSError):  # `relay up` reads the count. A full disk must not be fatal.
            if record := ProcessRecord.load(self.stack.layout, self.name):
                counted = record.model_copy(update={"failures": self.failures})
                counted.save(self.stack.layout, self.name)


def count_failures(previous: int, exit_code: int | None, lifetime: float) -> int:
    """Return the number of failures in a row, after an exit.

    A drain, a kill and an exit whose code is unknown are no failures.
    """
    if exit_code in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
        return 0
    return 1 if lifetime >= STEADY_SECONDS else previous + 1


def backoff(failures: int) -> float:
    """Return the seconds to wait: none after two failures, and then 0.5, 1, 2, 4 and at most 5."""
    return 0.0 if failures < 3 else min(5.0, 0.5 * 2.0 ** min(failures - 3, 4))


def watch_nats(stack: Stack) -> NoReturn:
    """Kill the private nats-server whenever a full disk has left it stuck, so that it restarts.

    After a failed write, 2.9 stops answering JetStream's requests, and 2.15 refuses every write to
    that stream. Both stay so when the disk has room again. NATS only carries events that Postgres
    holds, so a restart loses nothing.
    """
    findings = 0
    while True:
        time.sleep(NATS_CHECK_SECONDS)
        # A server that is down, frozen or short of room is left as it is.
        with suppress(OSError, nats.errors.Error, StackError):
            earlier_findings = findings
            findings = 0
            server = processes.find(stack.layout, NATS)
            has_room = free_bytes(stack.layout.nats_store) >= ROOM_TO_RUN
            # Another program on the server's port must not be sent the password.
            has_port = server and ports.is_listening(server, stack.ports[NATS])
            if server and has_port and has_room and asyncio.run(_is_nats_stuck(stack.nats_url)):
                findings = earlier_findings + 1
                if findings >= FINDINGS_TO_RESTART:
                    _log(f"{NATS} cannot store events, and is restarted")
                    processes.kill([server])  # 2.9 does not obey SIGTERM in that state.


async def _is_nats_stuck(url: str) -> bool:
    """Try a write that changes nothing: the deletion of a message that does not exist."""
    client = await nats.connect(
        url,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0,
        error_cb=_ignore_error,
    )
    try:
        jetstream = client.jetstream(timeout=NATS_ANSWER_SECONDS)
        await jetstream.delete_msg(subjects.EVENTS_STREAM, _NO_SUCH_MESSAGE)
    except (TimeoutError, ServiceUnavailableError):
        await client.flush(NATS_ANSWER_SECONDS)  # It raises if the whole server is frozen.
        return True
    except APIError as error:
        return bool(_FAILED_WRITE.search(error.description or ""))
    finally:
        await client.close()
    return False


async def _ignore_error(error: Exception) -> None:
    """Keep nats-py from logging a traceback for each connection that fails."""


def _log(message: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{datetime.now(UTC):%FT%TZ} {message}\n".encode())


if __name__ == "__main__":
    supervise(Home.current())
