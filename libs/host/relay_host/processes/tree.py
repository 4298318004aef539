"""Finding and ending all that a launch started.

A launch begins a session of its own, and a process can leave a session only for a new one. So a
tree is a set of whole sessions: the first, those of the processes that carry the launch's mark in
their environment or its stamp in their limits, and those of their children. A process escapes only
if it leaves the session, loses its parent, and has neither the mark nor the stamp.
"""

import hashlib
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count

import psutil

from relay_host.processes.table import (
    GONE_OR_FOREIGN,
    MARK_VARIABLE,
    PidListing,
    ProcessTable,
    all_pids,
)

_RLIMIT_LOCKS = 10
_LOWEST_STAMP = 2**61
"""Far above any limit that somebody would set on purpose."""


def stamp_for(mark: str) -> int:
    return _LOWEST_STAMP + int(hashlib.sha256(mark.encode()).hexdigest()[:15], 16)


def stamp_of(pid: int) -> int | None:
    """Return None if the process is gone or another user's, or if the system has no stamps."""
    if sys.platform == "linux":
        with suppress(OSError):
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return None


def set_stamp(pid: int, stamp: int) -> bool:
    """Stamp a process and the children that it starts from now on. Tell if that changed it."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            before, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (stamp, hard))
            return before != stamp
    return False


def remove_stamp(pid: int) -> None:
    """Let a process outlive the step that started it. It must also lack the step's mark."""
    set_stamp(pid, resource.RLIM_INFINITY)


__all__ = ["MARK_VARIABLE", "ProcessTree"]

TERM_SECONDS = 2.0
KILL_SECONDS = 5.0
SCAN_SECONDS, SCAN_LISTINGS = 0.25, 8
"""One scan chases a process table that keeps changing until it has used up both.

On a busy host, the first listing alone can take longer.
"""


class ProcessTree:
    """The processes of `sessions`, those with its mark or `stamps`, and all their descendants."""

    def __init__(
        self,
        owns: Callable[[str], bool],
        sessions: Iterable[int] = (),
        listing: PidListing = all_pids,
        table: ProcessTable | None = None,
        stamps: Iterable[int] = (),
    ) -> None:
        self._stamps = set(stamps)
        self._owns = owns
        self._sessions = set(sessions)
        self._listing = listing
        self._table = table or ProcessTable()

    def stamp(self, leader: int, stamp: int) -> None:
        """Stamp a leader that has just started, and whatever it has started meanwhile."""
        self._stamps.add(stamp)
        if not set_stamp(leader, stamp) or set(self._listing()) <= {leader}:
            return
        for _ in range(SCAN_LISTINGS):
            members, _groups = self._members_and_groups()
            newly_stamped = [pid for pid in members if set_stamp(pid, stamp)]
            if not newly_stamped:
                return

    def is_empty(self) -> bool:
        return not self._groups()

    def end(self) -> bool:
        """TERM, then KILL. Blocks until nothing is left, or answers False if something stays."""
        groups = self._groups()
        if not groups:
            return True
        # Only once: a handler for TERM may start commands of its own to clean up.
        _signal_groups(signal.SIGTERM, groups)
        if any(self.is_empty() for _ in _poll_for(TERM_SECONDS)):
            return True
        for _ in _poll_for(KILL_SECONDS):
            if not (groups := self._groups()):
                return True
            _signal_groups(signal.SIGKILL, groups)
        return self.is_empty()

    def _groups(self) -> set[int]:
        """The process groups with a living member. A signal to a group cannot miss a fork."""
        return self._members_and_groups()[1]

    def _members_and_groups(self) -> tuple[list[int], set[int]]:
        with self._table.lock:
            sessions, parents, groups = self._scan()
        while strays := [
            pid
            for pid, parent in parents.items()
            if sessions.get(parent) in self._sessions and sessions[pid] not in self._sessions
        ]:
            self._sessions.update(sessions[pid] for pid in strays)
        for pid in parents:
            if sessions[pid] in self._sessions:
                groups |= _group_if_alive(pid)
        return [pid for pid, session in sessions.items() if session in self._sessions], groups

    def _scan(self) -> tuple[dict[int, int], dict[int, int], set[int]]:
        """List the processes that could be in the tree, and take in the sessions of marked ones.

        Returns the session of each process, the parent of each that was not known as a member when
        it was listed, and the groups in which a member was seen alive. Such a member counts even if
        it has ended since, because it may have left a child that no listing had.
        """
        never = (0, os.getsid(0))  # The kernel's threads, and ourselves.
        sessions: dict[int, int] = {}
        parents: dict[int, int] = {}
        groups: set[int] = set()
        seen: set[int] = set()
        deadline, listings = time.monotonic() + SCAN_SECONDS, count(1)
        # A process may fork and exit between the listing and its turn, so list until none is new.
        while fresh := set(self._listing()) - seen:
            seen |= fresh
            for pid in fresh:
                with suppress(*GONE_OR_FOREIGN):
                    if (session := os.getsid(pid)) in never:
                        continue
                    sessions[pid] = session
                    if self._stamps and stamp_of(pid) in self._stamps:
                        self._sessions.add(session)
                    if session not in self._sessions:
                        parents[pid], mark = self._table.origin(pid, session)
                        if mark is None:
                            seen.remove(pid)
                        elif self._owns(mark):
                            self._sessions.add(session)
                    if session in self._sessions:
                        groups |= _group_if_alive(pid)
            if next(listings) >= SCAN_LISTINGS and time.monotonic() > deadline:
                break
        return sessions, parents, groups


def _group_if_alive(pid: int) -> set[int]:
    with suppress(*GONE_OR_FOREIGN):
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            return {os.getpgid(pid)}
    return set()


def _signal_groups(number: signal.Signals, groups: Iterable[int]) -> None:
    for group in groups:
        with suppress(*GONE_OR_FOREIGN):
            os.killpg(group, number)


def _poll_for(seconds: float) -> Iterator[None]:
    """Fast at first, since most processes end at once."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 0.1)
        yield
