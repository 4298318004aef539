"""Putting what was written on the disk itself, so that it survives a power cut."""

import errno
import fcntl
import os
from pathlib import Path

_NOT_SUPPORTED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


def sync_file(descriptor: int) -> None:
    """Sync an open file. On macOS, `fsync` stops at the drive's cache, so use `F_FULLFSYNC`."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            # A network file system may lack it. Any other error means that data may be lost.
            if error.errno not in _NOT_SUPPORTED:
                raise
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """Sync a file or a folder. A new or renamed file lasts only once its folder is synced."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
