"""A number that a launch's processes carry through a new session and a new environment.

A daemon may leave its session, lose its parent and overwrite its environment, and with that the
launch's mark. Its resource limits stay. Linux has one that it does not enforce, the number of file
locks, and the stamp is that limit's value. Other systems have no stamps.
"""

import hashlib
import resource
import sys
from contextlib import suppress

_RLIMIT_LOCKS = 10
_LOWEST = 2**61
"""Far above any limit that somebody would set on purpose."""


def stamp_for(mark: str) -> int:
    return _LOWEST + int(hashlib.sha256(mark.encode()).hexdigest()[:15], 16)


def stamp_of(pid: int) -> int | None:
    """Return None if the process is gone or another user's, or if the system has no stamps."""
    if sys.platform == "linux":
        with suppress(OSError):
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return None


def put_stamp(pid: int, stamp: int) -> bool:
    """Stamp a process and the children that it starts from now on. Tell if that changed it."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            before, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (stamp, hard))
            return before != stamp
    return False


def remove_stamp(pid: int) -> None:
    """Let a process outlive the step that started it. It must also lack the step's mark."""
    put_stamp(pid, resource.RLIM_INFINITY)
