"""Starting processes that outlive their parent, finding them again, and ending them."""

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

_GATE = ["/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "relay"]
"""Holds a child until its parent has recorded it, and ends it if the parent dies first."""


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int


@dataclass(frozen=True)
class Program:
    argv: list[str]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    account: Account | None = None
    """Whom to run as, if not ourselves."""

    def open(self, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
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
    """The last process that was started under a name."""

    pid: int
    birth: str
    """Tells the process from a later one with the same pid."""
    failures: int = 0
    """How many in a row have failed under this name."""

    @staticmethod
    def of(layout: StackLayout, name: str) -> "ProcessRecord | None":
        try:
            return read_model(layout.record_file(name), ProcessRecord)
        except StackError:
            return None  # A damaged record identifies nothing.

    def save(self, layout: StackLayout, name: str) -> None:
        write_private(layout.record_file(name), self.encode())


def launch(
    layout: StackLayout, name: str, program: Program, failures: int = 0
) -> subprocess.Popen[bytes]:
    """Start `program` in its own session. No crash leaves it running and unrecorded."""
    gated = Program([*_GATE, *program.argv], program.cwd, program.env, program.account)
    layout.logs.mkdir(exist_ok=True)
    # It writes straight to its log, since a pipe would break with the supervisor.
    with layout.log_file(name).open("ab") as log:
        child = gated.open(stdin=subprocess.PIPE, stdout=log.fileno())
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
    if record := ProcessRecord.of(layout, name):
        with suppress(psutil.Error):
            process = psutil.Process(record.pid)
            if _is_recorded(process, record) and is_alive(process):
                return process
    return None


def find_all(layout: StackLayout) -> dict[str, psutil.Process]:
    names = sorted(path.stem for path in layout.records.glob("*.json"))
    return {name: process for name in names if (process := find(layout, name))}


def is_alive(process: psutil.Process) -> bool:
    try:
        # The first thread can be a zombie while the others, still ending, hold the sockets.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not ended and process.is_running()
    except psutil.Error:
        return False


def is_frozen(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def stop(processes: Mapping[str, psutil.Process]) -> None:
    """Signals go to each pid and never to its tree: a spawner's guardian must outlive it."""
    for group in stop_order(list(processes)):
        for name in group:
            # SIGINT stops a service or Postgres at once, where SIGTERM alone waits for its work.
            # But a process that is still starting may have inherited a deaf ear for SIGINT.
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
    for process in processes:
        send_signal(process, signal.SIGKILL)
    if stuck := _wait_for_exit(processes):
        raise StackError(
            f"Process {stuck[0].pid} did not end on SIGKILL. See whether its disk still answers."
        )


def _wait_for_exit(processes: list[psutil.Process]) -> list[psutil.Process]:
    # psutil.wait_procs would wait in vain for a zombie whose parent is frozen or never reaps.
    deadline = time.monotonic() + GRACE_SECONDS
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def send_signal(process: psutil.Process, number: signal.Signals) -> None:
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


MAX_LOG_BYTES = 5 * 1024 * 1024


def trim_log(log: Path) -> None:
    """Past the limit, move the end of `log` to `<log>.1`. What is written meanwhile is lost."""
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.with_suffix(".log.1").write_bytes(_read_tail(log, MAX_LOG_BYTES))
        os.truncate(log, 0)  # The writer holds it open to append, so a rename would not do.


def quote_log(log: Path, lines: int = 12) -> str:
    text = _read_tail(log, 8192).decode(errors="replace") if log.exists() else ""
    if not text.strip():
        return f"Its log, {log}, is empty."
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in text.splitlines()[-lines:])])


def _read_tail(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size)
