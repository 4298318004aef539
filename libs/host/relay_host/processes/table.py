"""Reads the host's processes for `ProcessTree`, at a cost that does not grow with their number.

Two things keep it cheap. Linux hands out pids in order, so a launch need look only at the pids that
were handed out since it began. And on every system, launches share what they have read.

On macOS, or when the pids may have come full circle, every process is listed. What has been read of
a process is shared for 10 s.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

MARK_VARIABLE = "RELAY_PROCESS_MARK"
"""The environment variable that names the launch which a process belongs to."""
MAX_PROBED_PIDS = 1024
"""Up to this many new pids are probed one by one. For more, listing all pids is quicker."""
REMEMBER_SECONDS = 10.0
"""Short enough that a pid is not used again in a session of the same number."""

GONE_OR_FOREIGN = (psutil.Error, ProcessLookupError, PermissionError)

PidListing = Callable[[], Iterable[int]]
"""A function that returns the pids of the living processes that could belong to a tree."""


class ProcessOrigin(NamedTuple):
    """The facts that tell which launch a process belongs to."""

    parent: int
    mark: str | None
    """Empty if the process has none. None during an exec, which hides the environment."""


class ProcessTable:
    """A short-lived cache of origins, so that trees that end together read each process once.

    Hold `lock` for a whole scan. Threads that scan side by side would repeat each other's reads.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._origins: dict[tuple[int, int], ProcessOrigin] = {}
        self._expires_at = 0.0

    def origin(self, pid: int, session: int) -> ProcessOrigin:
        """Return a process's parent and mark. Raise a `psutil.Error` if the process is gone."""
        if (now := time.monotonic()) > self._expires_at:
            self._origins.clear()
            self._expires_at = now + REMEMBER_SECONDS
        origin = self._origins.get((pid, session))
        if not origin:
            process = psutil.Process(pid)
            origin = ProcessOrigin(process.ppid(), _mark_of(process))
            if origin.mark is not None:
                self._origins[pid, session] = origin
        return origin


def all_pids() -> Iterable[int]:
    """List every process of the host."""
    return psutil.pids()


def pids_from_now_on() -> PidListing:
    """Return a listing that leaves out the processes that exist already, if the system can."""
    try:
        return _NewPids().list
    except OSError:
        return all_pids


class _NewPids:
    """The pids that Linux has handed out since this object was made. Some may be threads'."""

    def __init__(self) -> None:
        self._forks = _forks_since_boot()
        self._after = _last_pid()
        self._pid_max = int(_read("/proc/sys/kernel/pid_max"))

    def list(self) -> Iterable[int]:
        if _forks_since_boot() - self._forks > self._pid_max // 2:
            return all_pids()  # The numbers may have come full circle.
        living: list[int] = []
        probed = self._after
        # A process may fork and exit before it is probed, so go on until no pid is newer.
        while (last := _last_pid()) != probed:
            if not probed < last <= self._after + MAX_PROBED_PIDS:
                return self._new_among(all_pids())
            living += filter(_exists, range(probed + 1, last + 1))
            probed = last
        return living

    def _new_among(self, pids: Iterable[int]) -> Iterable[int]:
        """Keep the new pids, allowing for the numbers to start again when they reach `pid_max`."""
        span = (_last_pid() - self._after) % self._pid_max
        return [pid for pid in pids if 0 < (pid - self._after) % self._pid_max <= span]


def _mark_of(process: psutil.Process) -> str | None:
    with suppress(psutil.AccessDenied, psutil.ZombieProcess):
        if environment := process.environ():
            return environment.get(MARK_VARIABLE, "")
        # An exec hides both the environment and the command line. If the command line is back, the
        # exec is over, and a second read of the environment can be trusted.
        return process.environ().get(MARK_VARIABLE, "") if process.cmdline() else None
    return ""


def _exists(pid: int) -> bool:
    try:
        os.getsid(pid)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _last_pid() -> int:
    return int(_read("/proc/sys/kernel/ns_last_pid"))


def _forks_since_boot() -> int:
    return int(_read("/proc/stat").partition(b"\nprocesses ")[2].partition(b"\n")[0])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the read)
        return file.read()
