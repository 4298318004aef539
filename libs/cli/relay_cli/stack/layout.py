"""Where a local stack keeps its files, and how they are locked, written, read and deleted."""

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
"""Where root's Postgres data goes. Postgres will not run as root, and cannot enter root's home."""

ROOM_TO_RUN = 32 * MIB
ROOM_FOR_A_NEW_DATABASE = 128 * MIB

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True)
class StackLayout:
    """The paths of the stack in one RELAY_HOME, and the locks on them."""

    home: Home

    @property
    def digest(self) -> str:
        """A hash that tells this home from the others on the machine."""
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
        """The folder with a `ProcessRecord` for each process."""
        return self.folder / "processes"

    @property
    def logs(self) -> Path:
        return self.home.logs

    @property
    def clusters(self) -> Path:
        """The folder that holds the data of the private Postgres."""
        return ROOT_CLUSTERS / self.digest if os.geteuid() == 0 else self.folder / "postgres"

    @property
    def nats_store(self) -> Path:
        """JetStream's storage, which is safe to lose."""
        return self.folder / "nats"

    @property
    def nats_config(self) -> Path:
        return self.folder / "nats.conf"

    @property
    def nats_users_file(self) -> Path:
        return self.folder / "nats-users.json"

    @property
    def work(self) -> Path:
        """The folder in which all the spawners keep the folders of runs and agents."""
        return self.folder / "work"

    @property
    def data(self) -> list[Path]:
        """The folders that a purge deletes."""
        return [self.clusters, self.home.path / "runs", self.folder]

    def spool(self, name: str) -> Path:
        """Return the spool folder of the spawner with this process name."""
        return self.folder / "spool" / name

    def record_file(self, name: str) -> Path:
        return self.records / f"{name}.json"

    def log_file(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def create(self) -> None:
        """Make the home and the stack's folders, for their owner alone."""
        path = self.home.path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.check_usable()
        path.chmod(0o700)
        for folder in (self.folder, self.records, self.logs):
            folder.mkdir(mode=0o700, exist_ok=True)

    def check_usable(self) -> None:
        """Refuse a home that a stack could not live in. This changes nothing."""
        path = self.home.path
        nearest = _nearest_existing(path)
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is not a folder")
        if nearest == path and (path.stat().st_mode & stat.S_ISVTX or path == path.parent):
            raise StackError(
                f"{path} is shared with other users, and RELAY_HOME must be private. "
                f"Set it to a folder of its own, such as {path / 'relay'}."
            )
        self._check_owner()
        # If the home is the user's own, `create` will make it writable.
        is_own_home = nearest == path and path.stat().st_uid == os.geteuid()
        if not (is_own_home or os.access(nearest, os.W_OK | os.X_OK)):
            raise PermissionError(f"{nearest} is not writable")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Admit one `up` or `down` at a time. The lock is on the home, which outlasts a purge."""
        self._check_owner()
        descriptor = os.open(self.home.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def holding_restart(self, name: str) -> Iterator[None]:
        """Keep the supervisor from restarting `name`, until the block or this process ends."""
        with self._hold_file(name).open("a") as hold:
            fcntl.flock(hold, fcntl.LOCK_EX)
            yield

    def is_restart_held(self, name: str) -> bool:
        """Return whether a command is inside `holding_restart` for `name`."""
        try:
            with self._hold_file(name).open() as hold:
                fcntl.flock(hold, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _hold_file(self, name: str) -> Path:
        return self.records / f"{name}.hold"

    @contextmanager
    def explaining_os_errors(self) -> Iterator[None]:
        """Turn an `OSError`, as from a full disk or an unusable RELAY_HOME, into a refusal."""
        try:
            yield
        except OSError as error:
            raise StackError(
                f"Cannot use the stack in {self.home.path}: {error}. "
                "Mend that, or set RELAY_HOME to a folder that you can write to."
            ) from None

    def purge(self, notify: Callable[[str], None]) -> None:
        """Delete the stack's data, once the work in its git checkouts is saved."""
        from relay_host.git import cleanup  # Imported late, to keep the supervisor small.

        for sentence in cleanup.save_work(self.work, self.home.path / "kept", os.environ):
            notify(sentence)
        for folder in filter(Path.exists, self.data):
            cleanup.delete_folder(folder)

    def _check_owner(self) -> None:
        if not self.folder.exists():
            return
        owner = self.folder.stat().st_uid
        if owner != os.geteuid():
            raise StackError(
                f"The stack in {self.home.path} belongs to the user with id {owner}. "
                "Run relay as that user, or set RELAY_HOME to another folder."
            )


def write_private(path: Path, content: bytes) -> None:
    """Write a file with mode 600. It is written whole or not at all, even across a power cut."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        sync_file(draft.fileno())
    Path(draft.name).replace(path)
    sync_path(path.parent)


def read_model(path: Path, model: type[ModelT]) -> ModelT | None:
    """Read a JSON file as `model`. Return None if it is missing, and refuse if it is damaged."""
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise StackError(
            f"{path} is damaged. Restore it, or delete the stack's data with `relay down --purge`."
        ) from None


def free_bytes(path: Path) -> int:
    """Return the free space of the disk that has `path`, or that would have it."""
    return shutil.disk_usage(_nearest_existing(path)).free


def _nearest_existing(path: Path) -> Path:
    return next(filter(Path.exists, (path, *path.parents)))


def require_room(path: Path, needed: int) -> None:
    """Refuse if the disk is short. A server on a full disk would fail late, and name no cause."""
    free = free_bytes(path)
    if free < needed:
        raise StackError(
            f"The disk is short of space: {path} has {free // MIB} MiB free, and the stack needs "
            f"{needed // MIB} MiB to start. Free some, then run `relay up`."
        )
