"""Reads the host's processes at a cost that does not grow with their number.

Two things keep it cheap. Linux hands out pids in order, so a launch need look only at those that
were handed out since it began. And on every system, launches share what they have read.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

MARK_VARIABLE = "RELAY_PROCESS_MARK"
MAX_PROBED_PIDS = 1024
"""Up to so many pids are tried one by one. For more, a listing of the host's is quicker."""
REMEMBER_SECONDS = 10.0
"""Short enough that a pid does not come round again, in a session of the same number."""

GONE_OR_FOREIGN = (psutil.Error, ProcessLookupError, PermissionError)

PidListing = Callable[[], Iterable[int]]
"""Gives the pids of the living processes that could belong to a tree."""


class ProcessOrigin(NamedTuple):
    """What tells whose a process is."""

    parent: int
    mark: str | None
    """Empty if it has none. None in the middle of an exec, which hides the environment."""


class ProcessTable:
    """Remembers origins for a short while, so that many trees that end together read each once.

    Hold `lock` for a whole scan. Threads that scan side by side would repeat each other's reads.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._origins: dict[tuple[int, int], ProcessOrigin] = {}
        self._expires_at = 0.0

    def origin(self, pid: int, session: int) -> ProcessOrigin:
        if (now := time.monotonic()) > self._expires_at:
            self._origins.clear()
            self._expires_at = now + REMEMBER_SECONDS
        if not (origin := self._origins.get((pid, session))):
            process = psutil.Process(pid)
            origin = ProcessOrigin(process.ppid(), _mark_of(process))
            if origin.mark is not None:
                self._origins[pid, session] = origin
        return origin


def all_pids() -> Iterable[int]:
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
        # A process may fork and exit before its turn, so go on until no pid is newer.
        while (last := _last_pid()) != probed:
            if not probed < last <= self._after + MAX_PROBED_PIDS:
                return self._new_among(all_pids())
            living += filter(_exists, range(probed + 1, last + 1))
            probed = last
        return living

    def _new_among(self, pids: Iterable[int]) -> Iterable[int]:
        """The numbers start again from the bottom when they reach `pid_max`."""
        span = (_last_pid() - self._after) % self._pid_max
        return [pid for pid in pids if 0 < (pid - self._after) % self._pid_max <= span]


def _mark_of(process: psutil.Process) -> str | None:
    with suppress(psutil.AccessDenied, psutil.ZombieProcess):
        if environment := process.environ():
            return environment.get(MARK_VARIABLE, "")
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
