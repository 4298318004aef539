"""Finds and ends every process that a launch has started, daemons included.

A launch begins a POSIX session of its own, and a process can leave one only for a new one. So a
tree is a set of whole sessions: the first one, those of the processes that carry the launch's mark
or stamp, and those of their children. A process escapes only if it leaves the session, loses its
parent, and has neither the mark nor the stamp.

The mark is an environment variable, which a daemon may overwrite. The stamp survives that, because
it is the value of a resource limit: the number of file locks, which Linux passes on to children and
does not enforce. Other systems have no stamps.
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

from relay_host.processes.table import GONE_OR_FOREIGN, PidListing, ProcessTable, all_pids

TERM_SECONDS = 2.0
"""How long the members have to end after TERM, before they get KILL."""
KILL_SECONDS = 5.0
SCAN_SECONDS = 0.25
SCAN_LISTINGS = 8
"""A scan of a process table that keeps changing stops once it has used up both limits.

Time alone will not do, because on a busy host the first listing can take longer.
"""

_RLIMIT_LOCKS = 10
_LOWEST_STAMP = 2**61
"""Far above any limit that somebody would set on purpose."""


def stamp_for(mark: str) -> int:
    """Return the stamp of the launch that has this mark."""
    return _LOWEST_STAMP + int(hashlib.sha256(mark.encode()).hexdigest()[:15], 16)


def stamp_of(pid: int) -> int | None:
    """Return a process's stamp, or None if it is gone, another user's, or not on Linux."""
    if sys.platform == "linux":
        with suppress(OSError):
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return None


def set_stamp(pid: int, stamp: int) -> bool:
    """Stamp a process and its future children. Return whether that changed its stamp."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            before, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (stamp, hard))
            return before != stamp
    return False


def remove_stamp(pid: int) -> None:
    """Let a process outlive the step that started it. The process must also lack the mark."""
    set_stamp(pid, resource.RLIM_INFINITY)


class ProcessTree:
    """The processes of one launch, or of all launches of a spawner. Its methods block.

    A process is a member if it is in one of `sessions`, has one of `stamps`, has a mark that
    `owns_mark` accepts, or descends from a member.
    """

    def __init__(
        self,
        owns_mark: Callable[[str], bool],
        sessions: Iterable[int] = (),
        listing: PidListing = all_pids,
        table: ProcessTable | None = None,
        stamps: Iterable[int] = (),
    ) -> None:
        self._stamps = set(stamps)
        self._owns_mark = owns_mark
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
        """Return whether no member is alive."""
        return not self._groups()

    def end(self) -> bool:
        """Send TERM and then KILL, and wait for the members to end. Return whether all did."""
        groups = self._groups()
        if not groups:
            return True
        # Send TERM only once: a handler for TERM may start commands of its own to clean up.
        _signal_groups(signal.SIGTERM, groups)
        if any(self.is_empty() for _ in _poll_for(TERM_SECONDS)):
            return True
        for _ in _poll_for(KILL_SECONDS):
            if not (groups := self._groups()):
                return True
            _signal_groups(signal.SIGKILL, groups)
        return self.is_empty()

    def _groups(self) -> set[int]:
        """Return the process groups with a living member. A signal to a group misses no fork."""
        return self._members_and_groups()[1]

    def _members_and_groups(self) -> tuple[list[int], set[int]]:
        with self._table.lock:
            sessions, parents, groups = self._scan()
        # A child that began a session of its own brings that session into the tree.
        while escaped := [
            pid
            for pid, parent in parents.items()
            if sessions.get(parent) in self._sessions and sessions[pid] not in self._sessions
        ]:
            self._sessions.update(sessions[pid] for pid in escaped)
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
        excluded = (0, os.getsid(0))  # The kernel's threads, and this process's own session.
        sessions: dict[int, int] = {}
        parents: dict[int, int] = {}
        groups: set[int] = set()
        seen: set[int] = set()
        deadline = time.monotonic() + SCAN_SECONDS
        listings = count(1)
        # A process may fork and exit between the listing and its turn, so list until none is new.
        while new_pids := set(self._listing()) - seen:
            seen |= new_pids
            for pid in new_pids:
                with suppress(*GONE_OR_FOREIGN):
                    if (session := os.getsid(pid)) in excluded:
                        continue
                    sessions[pid] = session
                    if self._stamps and stamp_of(pid) in self._stamps:
                        self._sessions.add(session)
                    if session not in self._sessions:
                        parents[pid], mark = self._table.origin(pid, session)
                        if mark is None:
                            seen.remove(pid)  # It is in an exec, so read it again.
                        elif self._owns_mark(mark):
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
    """Yield after growing pauses until `seconds` have passed. Most processes end at once."""
    deadline = time.monotonic() + seconds
    pause = 0.001
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 0.1)
        yield
