"""Finding and ending all that a launch started.

A launch begins a session of its own, and a process can leave a session only for a new one. So a
tree is a set of whole sessions: the first, those of the processes that carry the launch's mark in
their environment, and those of their children. A process escapes only if it leaves the session,
drops the mark and loses its parent.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count

import psutil

MARK_VARIABLE = "RELAY_PROCESS_MARK"
TERM_SECONDS = 2.0
KILL_SECONDS = 5.0
SCAN_SECONDS, SCAN_LISTINGS = 0.25, 8
"""One scan chases a process table that keeps changing until it has used up both.

On a busy host, the first listing alone can take longer.
"""

_GONE_OR_FOREIGN = (psutil.Error, ProcessLookupError, PermissionError)


class Tree:
    def __init__(self, owns: Callable[[str], bool], sessions: Iterable[int] = ()) -> None:
        self._owns = owns
        self._sessions = set(sessions)

    def end(self) -> bool:
        """TERM, then KILL. Blocks until nothing is left, or answers False if something stays."""
        groups = self._groups()
        if not groups:
            return True
        # Only once: a handler for TERM may start commands of its own to clean up.
        _send(signal.SIGTERM, groups)
        if any(not self._groups() for _ in _ticks(TERM_SECONDS)):
            return True
        for _ in _ticks(KILL_SECONDS):
            if not (groups := self._groups()):
                return True
            _send(signal.SIGKILL, groups)
        return False

    def _groups(self) -> set[int]:
        """The process groups with a living member. A signal to a group cannot miss a fork."""
        sessions, seen_alive = self._scan()
        if self._sessions.isdisjoint(sessions.values()):
            return set()
        parents, groups = {}, {}
        for pid in sessions:
            with suppress(*_GONE_OR_FOREIGN):
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    parents[pid], groups[pid] = process.ppid(), os.getpgid(pid)
        while strays := {
            sessions[pid]
            for pid, parent in parents.items()
            if sessions.get(parent) in self._sessions and sessions[pid] not in self._sessions
        }:
            self._sessions |= strays
        # One that has ended since the last listing may have left a child that no listing had.
        return seen_alive | {groups[pid] for pid in groups if sessions[pid] in self._sessions}

    def _scan(self) -> tuple[dict[int, int], set[int]]:
        """The session of each process that could be in a tree, and the groups of living members.

        Takes in the sessions of those that are marked.
        """
        never = (0, os.getsid(0))  # The kernel's threads, and ourselves.
        sessions: dict[int, int] = {}
        seen: set[int] = set()
        groups: set[int] = set()
        deadline, listings = time.monotonic() + SCAN_SECONDS, count(1)
        # A process may fork and exit between the listing and its turn, so list until none is new.
        while fresh := set(psutil.pids()) - seen:
            seen |= fresh
            for pid in fresh:
                with suppress(*_GONE_OR_FOREIGN):
                    if (session := os.getsid(pid)) in never:
                        continue
                    sessions[pid], process = session, psutil.Process(pid)
                    if session not in self._sessions:
                        if (mark := _mark_of(process)) is None:
                            seen.remove(pid)
                        elif self._owns(mark):
                            self._sessions.add(session)
                    if session in self._sessions and process.status() != psutil.STATUS_ZOMBIE:
                        groups.add(os.getpgid(pid))
            if next(listings) >= SCAN_LISTINGS and time.monotonic() > deadline:
                break
        return sessions, groups


def _mark_of(process: psutil.Process) -> str | None:
    """Empty if it has none. None in the middle of an exec, which hides arguments and variables."""
    if environment := process.environ():
        return environment.get(MARK_VARIABLE, "")
    return process.environ().get(MARK_VARIABLE, "") if process.cmdline() else None


def _send(number: signal.Signals, groups: Iterable[int]) -> None:
    for group in groups:
        with suppress(*_GONE_OR_FOREIGN):
            os.killpg(group, number)


def _ticks(seconds: float) -> Iterator[None]:
    """Fast at first, since most processes end at once."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 0.1)
        yield
