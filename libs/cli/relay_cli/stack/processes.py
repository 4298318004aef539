"""Starts the local stack's processes so that they outlive their parent, finds them, and ends them.

Each process has a record on disk, by which any later command or supervisor finds it, and a log
file, whose size this module also bounds.
"""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from relay_cli.stack.layout import StackLayout, read_model, write_private
from relay_cli.stack.plan import NATS, POSTGRES, stop_order
from relay_host.processes.tree import remove_stamp
from relay_proto.errors import StackError
from relay_proto.model import Model

GRACE_SECONDS = 10.0
"""How long a process gets to end after each signal."""
MAX_LOG_BYTES = 5 * 1024 * 1024

_GATE = ["/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "relay"]
"""A wrapper that holds a child until its parent has recorded it, and ends if the parent dies."""


@dataclass(frozen=True)
class Account:
    """A user of the operating system."""

    uid: int
    gid: int


@dataclass(frozen=True)
class Program:
    """How to start one process."""

    argv: list[str]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    account: Account | None = None
    """The user to run as, if not the current one."""

    def start(self, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        """Start the program in a session of its own, with its stderr going to `stdout` too."""
        process = subprocess.Popen(
            self.argv,
            cwd=self.cwd,
            env=self.env,
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            user=self.account.uid if self.account else None,
            group=self.account.gid if self.account else None,
            extra_groups=[] if self.account else None,
        )
        remove_stamp(process.pid)  # A stack outlives a step that has started it.
        return process


class ProcessRecord(Model):
    """Identifies the last process that was started under a name."""

    pid: int
    birth: str
    """A mark of the start time, which tells the process from a later one with the same pid."""
    failures: int = 0
    """How many processes in a row have failed under this name."""

    @staticmethod
    def load(layout: StackLayout, name: str) -> "ProcessRecord | None":
        """Return the record for `name`, or None if it is missing or damaged."""
        try:
            return read_model(layout.record_file(name), ProcessRecord)
        except StackError:
            return None  # A damaged record identifies nothing.

    def save(self, layout: StackLayout, name: str) -> None:
        """Write this as the record for `name`."""
        write_private(layout.record_file(name), self.encode())


def launch(
    layout: StackLayout, name: str, program: Program, failures: int = 0
) -> subprocess.Popen[bytes]:
    """Start `program` under `name`. No crash can leave the process running but unrecorded."""
    gated = Program([*_GATE, *program.argv], program.cwd, program.env, program.account)
    layout.logs.mkdir(exist_ok=True)
    # The child writes straight to its log, since a pipe would break when the supervisor dies.
    with layout.log_file(name).open("ab") as log:
        child = gated.start(stdin=subprocess.PIPE, stdout=log.fileno())
    assert child.stdin
    try:
        with child.stdin as gate:
            birth = _birth_mark(psutil.Process(child.pid))
            ProcessRecord(pid=child.pid, birth=birth, failures=failures).save(layout, name)
            gate.write(b"\n")
    except OSError:
        child.wait()
        raise
    return child


def find(layout: StackLayout, name: str) -> psutil.Process | None:
    """Return the live process that is recorded under `name`, if there is one."""
    if record := ProcessRecord.load(layout, name):
        with suppress(psutil.Error):
            process = psutil.Process(record.pid)
            if _is_recorded(process, record) and is_alive(process):
                return process
    return None


def find_all(layout: StackLayout) -> dict[str, psutil.Process]:
    """Return the stack's live processes, by name."""
    names = sorted(path.stem for path in layout.records.glob("*.json"))
    return {name: process for name in names if (process := find(layout, name))}


def is_alive(process: psutil.Process) -> bool:
    """Return whether the process is running or frozen. A zombie has ended."""
    try:
        # The first thread can be a zombie while the others, still ending, hold the sockets.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not ended and process.is_running()
    except psutil.Error:
        return False


def is_frozen(process: psutil.Process) -> bool:
    """Return whether a signal such as SIGSTOP has stopped the process."""
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def stop(processes: Mapping[str, psutil.Process]) -> None:
    """Stop the named processes in order, and kill those that outlast the grace period.

    Signals go to each pid and never to its tree, since a spawner's guardian must outlive it.
    """
    for group in stop_order(list(processes)):
        for name in group:
            # SIGINT stops a service or Postgres at once, where SIGTERM alone waits for its work.
            # SIGTERM is sent too, since a process that is still starting may be ignoring SIGINT.
            if name != POSTGRES:
                send_signal(processes[name], signal.SIGTERM)
            if name != NATS:
                send_signal(processes[name], signal.SIGINT)
        for process in processes.values():
            send_signal(
                process, signal.SIGCONT
            )  # This group may need the later ones in order to drain.
        kill(_wait_for_exit([processes[name] for name in group]))


def kill(processes: list[psutil.Process]) -> None:
    """Kill the processes, and wait until they have ended."""
    for process in processes:
        send_signal(process, signal.SIGKILL)
    if stuck := _wait_for_exit(processes):
        raise StackError(
            f"Process {stuck[0].pid} did not end on SIGKILL. See whether its disk still answers."
        )


def _wait_for_exit(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Wait up to the grace period, and return the processes that are still alive."""
    # psutil.wait_procs would wait in vain for a zombie whose parent is frozen or never reaps.
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        processes = list(filter(is_alive, processes))
        if not processes or time.monotonic() >= deadline:
            return processes
        time.sleep(0.02)


def send_signal(process: psutil.Process, number: signal.Signals) -> None:
    """Signal the process, unless it has ended."""
    with suppress(psutil.Error):
        process.send_signal(number)  # psutil refuses if the pid has been reused.


def _is_recorded(process: psutil.Process, record: ProcessRecord) -> bool:
    # Outside Linux, a stack that 0.1.0 started has the second form in its records.
    return record.birth in (_birth_mark(process), f"{process.create_time():.2f}")


def _birth_mark(process: psutil.Process) -> str:
    """Return a value that stays the same for a process, whatever happens to the clock."""
    if not psutil.LINUX:
        # On macOS, `create_time` shifts after a sleep. The hash is of the kernel's own start time.
        return str(hash(process))
    # Linux counts from the boot, whose reported time moves whenever the clock is set.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}+{process.create_time() - psutil.boot_time():.2f}"


def trim_log(log: Path) -> None:
    """If `log` is past the limit, move its end to `<log>.1`. What is written meanwhile is lost."""
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.with_suffix(".log.1").write_bytes(_read_tail(log, MAX_LOG_BYTES))
        os.truncate(log, 0)  # A rename would not do, since the writer holds the file open.


def quote_log(log: Path, lines: int = 12) -> str:
    """Return the last lines of `log`, under a heading, for an error message."""
    text = _read_tail(log, 8192).decode(errors="replace") if log.exists() else ""
    if not text.strip():
        return f"Its log, {log}, is empty."
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in text.splitlines()[-lines:])])


def _read_tail(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size)
