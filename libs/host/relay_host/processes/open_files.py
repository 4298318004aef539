"""Raises the limit on open files, for the services, the local stack and local runs.

macOS starts at 256, which a few dozen running steps use up.
"""

import resource
from contextlib import suppress

WANTED_OPEN_FILES = 10_240
"""The most that every version of macOS grants."""


def raise_open_file_limit() -> None:
    """Raise this process's soft limit, which its children inherit. Never lower it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(WANTED_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # A sandbox may forbid it, and small runs still work.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
