"""Keeps two attempts of one step, or two lives of one agent, from overlapping on a host.

The holder may be frozen, so nobody waits for it. Each attempt first writes its files in the step's
folder and then reads those of the others, so of any two at least one sees the other:

    <attempt>.tree   how to find its processes; empty once they have ended
    <attempt>.door   a link to its working directory

A spawner may freeze after it has seen no higher attempt and before it forks. That is why a child
enters its working directory through the door. A higher attempt removes the door before it looks
for processes, so a late fork fails in `chdir` and never runs its program.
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
    def __init__(self, run_dir: Path, step: str, attempt: int) -> None:
        name = hashlib.sha256(step.encode(errors="surrogatepass")).hexdigest()[:32]
        self._step, self._attempt = step, attempt
        self._folder = run_dir.absolute() / "locks" / name
        self._record = self._folder / f"{attempt}.tree"
        self.door = self._folder / f"{attempt}.door"

    def take(self, mark: str, cwd: Path) -> None:
        """Shut out the lower attempts and end their trees, or raise `Superseded`."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._record.write_bytes(mark.encode())
        self.door.unlink(missing_ok=True)
        self.door.symlink_to(cwd.absolute())
        attempts = self._attempts()
        self._check(attempts)
        for attempt in attempts:
            if attempt < self._attempt:
                self._evict(attempt)

    def note_leader(self, pid: int) -> None:
        """Lets a higher attempt find the processes that drop the mark."""
        # The step is running by now, and may have removed the run's folder.
        with suppress(FileNotFoundError), self._record.open("r+b", buffering=0) as record:
            record.seek(0, os.SEEK_END)
            record.write(f" {pid} {_identity(pid)}".encode())

    def check(self) -> None:
        self._check(self._attempts())

    def release(self) -> None:
        """The record stays, so that a lower attempt can never start."""
        with suppress(OSError):
            self.door.unlink(missing_ok=True)
            os.truncate(self._record, 0)

    def evict(self) -> None:
        """From another spawner: end this attempt's tree, if it is on this host."""
        with suppress(FileNotFoundError):
            self._evict(self._attempt)

    def _check(self, attempts: list[int]) -> None:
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
            # A record can outlive a reboot, after which the number may be a stranger's.
            case [mark, pid, identity] if identity == _identity(int(pid)) != "":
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


def _identity(pid: int) -> str:
    """Tell this process from any other that has had its pid. Empty if there is none.

    psutil hashes the pid with the kernel's own start time. Its `create_time()` will not do, because
    that moves when the clock is set, and on macOS after a sleep.
    """
    try:
        return str(hash(psutil.Process(pid)))
    except psutil.Error:
        return ""
