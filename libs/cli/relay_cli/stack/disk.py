"""Whether a stack's disks have room."""

import shutil
from pathlib import Path

from relay_proto.errors import StackError
from relay_proto.limits import MIB

ROOM_TO_RUN = 32 * MIB
ROOM_FOR_A_NEW_DATABASE = 128 * MIB


def free_bytes(path: Path) -> int:
    """Return the free space of the disk that has `path`, or that would have it."""
    return shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free


def require_room(path: Path, needed: int) -> None:
    """Refuse at once. A server that starts on a full disk fails late, and names no cause."""
    if (free := free_bytes(path)) < needed:
        raise StackError(
            f"The disk is short of space: {path} has {free // MIB} MiB free, and the stack needs "
            f"{needed // MIB} MiB to start. Free some, then run `relay up`."
        )
