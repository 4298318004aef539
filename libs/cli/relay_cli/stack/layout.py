"""Where a stack keeps its files, and how they are locked, written and deleted."""

import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from relay.home import Home
from relay_host.files import sync_file, sync_path
from relay_proto.errors import StackError
from relay_proto.limits import MIB
from relay_proto.model import Model

ROOT_CLUSTERS = Path("/var/lib/relay")
"""Postgres refuses to run as root, and its own user cannot enter root's home."""

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True)
class StackLayout:
    home: Home

    @property
    def digest(self) -> str:
        """Tells this home from the others on the machine."""
        return hashlib.sha256(bytes(self.home.path)).hexdigest()[:16]

    @property
    def folder(self) -> Path:
        return self.home.path / "stack"

    @property
    def identity_file(self) -> Path:
        return self.folder / "identity.json"

    @property
    def plan_file(self) -> Path:
        return self.folder / "plan.json"

    @property
    def ports_file(self) -> Path:
        return self.folder / "ports.json"

    @property
    def records(self) -> Path:
        return self.folder / "processes"

    @property
    def logs(self) -> Path:
        return self.home.logs

    @property
    def clusters(self) -> Path:
        return ROOT_CLUSTERS / self.digest if os.geteuid() == 0 else self.folder / "postgres"

    @property
    def nats_store(self) -> Path:
        return self.folder / "nats"

    @property
    def nats_config(self) -> Path:
        return self.folder / "nats.conf"

    @property
    def nats_users_file(self) -> Path:
        return self.folder / "nats-users.json"

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def data(self) -> list[Path]:
        """What a purge deletes."""
        return [self.clusters, self.home.path / "runs", self.folder]

    def spool(self, name: str) -> Path:
        return self.folder / "spool" / name

    def record_file(self, name: str) -> Path:
        return self.records / f"{name}.json"

    def log_file(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def create(self) -> None:
        path = self.home.path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.check_usable()
        path.chmod(0o700)
        for folder in (self.folder, self.records, self.logs):
            folder.mkdir(mode=0o700, exist_ok=True)

    def check_usable(self) -> None:
        """Refuse a home that a stack could not live in. It changes nothing."""
        path = self.home.path
        nearest = next(filter(Path.exists, (path, *path.parents)))
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is not a folder")
        if nearest == path and (path.stat().st_mode & stat.S_ISVTX or path == path.parent):
            raise StackError(
                f"{path} is shared with other users, and RELAY_HOME must be private. "
                f"Set it to a folder of its own, such as {path / 'relay'}."
            )
        self._check_owner()
        # A home that is our own gets its mode from `create`.
        ours = nearest == path and path.stat().st_uid == os.geteuid()
        if not (ours or os.access(nearest, os.W_OK | os.X_OK)):
            raise PermissionError(f"{nearest} is not writable")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Admits one `up` or `down` at a time. It locks the home itself, which outlasts a purge."""
        self._check_owner()
        descriptor = os.open(self.home.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def holding_restart(self, name: str) -> Iterator[None]:
        """Keep the supervisor from restarting `name`. It is a lock, so it ends with its holder."""
        with self._hold_file(name).open("a") as hold:
            fcntl.flock(hold, fcntl.LOCK_EX)
            yield

    def is_restart_held(self, name: str) -> bool:
        try:
            with self._hold_file(name).open() as hold:
                fcntl.flock(hold, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _hold_file(self, name: str) -> Path:
        return self.records / f"{name}.hold"

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns a full disk or an unusable RELAY_HOME into a refusal."""
        try:
            yield
        except OSError as error:
            raise StackError(
                f"Cannot use the stack in {self.home.path}: {error}. "
                "Mend that, or set RELAY_HOME to a folder that you can write to."
            ) from None

    def purge(self, say: Callable[[str], None]) -> None:
        """Delete the stack's data, once the work in its git checkouts is saved."""
        from relay_host.git import (
            cleanup as leftovers,  # The supervisor should not have to load it.
        )

        for sentence in leftovers.save_work(self.work, self.home.path / "kept", os.environ):
            say(sentence)
        for folder in filter(Path.exists, self.data):
            leftovers.delete_folder(folder)

    def _check_owner(self) -> None:
        if self.folder.exists() and (owner := self.folder.stat().st_uid) != os.geteuid():
            raise StackError(
                f"The stack in {self.home.path} belongs to the user with id {owner}. "
                "Run relay as that user, or set RELAY_HOME to another folder."
            )


def write_private(path: Path, content: bytes) -> None:
    """Mode 600, and whole or not at all, even across a power cut."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        sync_file(draft.fileno())
    Path(draft.name).replace(path)
    sync_path(path.parent)


def read_model(path: Path, model: type[ModelT]) -> ModelT | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise StackError(
            f"{path} is damaged. Restore it, or delete the stack's data with `relay down --purge`."
        ) from None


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
