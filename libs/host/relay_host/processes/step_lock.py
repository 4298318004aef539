"""Keeps two attempts of one step, or two incarnations of one agent, from overlapping on a host.

The holder's spawner may be frozen, so nobody waits for the lock: the higher attempt takes it, and
ends the lower attempt's processes. Each attempt first writes its own files in the step's folder and
then reads those of the others, so of any two attempts at least one sees the other. `<attempt>.tree`
says how to find the attempt's processes, and is empty once they have ended. `<attempt>.door` is a
link to its working directory.

A spawner may freeze after it has seen no higher attempt and before it forks. That is why a child
enters its working directory through the link. A higher attempt removes the link before it looks for
processes, so a late fork fails in `chdir` and never runs its program.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import psutil

from relay_host.processes.tree import ProcessTree, stamp_for
from relay_proto.runs.failures import StepFailureError


class Superseded(Exception):
    """A higher attempt of the step has started on this host, so this one has no result."""


class StepLock:
    """One attempt's hold on a step. Its methods block."""

    def __init__(self, run_dir: Path, step: str, attempt: int) -> None:
        name = hashlib.sha256(step.encode(errors="surrogatepass")).hexdigest()[:32]
        self._step = step
        self._attempt = attempt
        self._folder = run_dir.absolute() / "locks" / name
        self._record = self._folder / f"{attempt}.tree"
        self.cwd_link = self._folder / f"{attempt}.door"

    def take(self, mark: str, cwd: Path) -> None:
        """Shut out the lower attempts and end their trees, or raise `Superseded`."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._record.write_bytes(mark.encode())
        self.cwd_link.unlink(missing_ok=True)
        self.cwd_link.symlink_to(cwd.absolute())
        attempts = self._attempts()
        self._raise_if_superseded(attempts)
        for attempt in attempts:
            if attempt < self._attempt:
                self._evict(attempt)

    def note_leader(self, pid: int) -> None:
        """Record the first process, so that a higher attempt finds those that drop the mark."""
        # The step is running by now, and may have removed the run's folder.
        with suppress(FileNotFoundError), self._record.open("r+b", buffering=0) as record:
            record.seek(0, os.SEEK_END)
            record.write(f" {pid} {_process_identity(pid)}".encode())

    def check(self) -> None:
        """Raise `Superseded` if a higher attempt has started on this host."""
        self._raise_if_superseded(self._attempts())

    def release(self) -> None:
        """Note that the processes have ended. The record stays, so no lower attempt can start."""
        with suppress(OSError):
            self.cwd_link.unlink(missing_ok=True)
            os.truncate(self._record, 0)

    def evict(self) -> None:
        """End this attempt's processes, if they are on this host. Another spawner calls this."""
        with suppress(FileNotFoundError):
            self._evict(self._attempt)

    def _raise_if_superseded(self, attempts: list[int]) -> None:
        if (highest := max(attempts, default=self._attempt)) > self._attempt:
            raise Superseded(
                f"Attempt {highest} of step {self._step!r} took over from attempt {self._attempt}."
            )

    def _attempts(self) -> list[int]:
        """Return the attempts that have a record."""
        try:
            names = os.listdir(self._folder)  # noqa: PTH208 (a Path for each costs more than this)
        except FileNotFoundError:
            return []
        return [int(name.removesuffix(".tree")) for name in names if name.endswith(".tree")]

    def _evict(self, attempt: int) -> None:
        record = self._folder / f"{attempt}.tree"
        record.with_suffix(".door").unlink(missing_ok=True)
        match record.read_text().split():
            # A record can outlive a reboot, after which the pid may belong to another process.
            case [mark, pid, identity] if identity == _process_identity(int(pid)) != "":
                sessions = [int(pid)]
            case [mark, *_]:
                sessions = []
            case _:
                return
        if not ProcessTree(lambda other: other == mark, sessions, stamps=[stamp_for(mark)]).end():
            raise StepFailureError(
                f"Attempt {attempt} of this step left a process that cannot be killed. "
                "End it yourself, then resume the run."
            )


def _process_identity(pid: int) -> str:
    """Return what tells a process from any other that has had its pid, or "" if it is gone.

    psutil hashes the pid with the kernel's own start time. Its `create_time()` will not do, because
    that moves when the clock is set, and on macOS after a sleep.
    """
    try:
        return str(hash(psutil.Process(pid)))
    except psutil.Error:
        return ""
