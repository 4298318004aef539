"""The spool: a file that keeps the outcomes that the log does not have yet, across a restart.

It is a JSON Lines file, with the outcomes' blobs beside it. A write survives the death of this
process. Only after `sync` does it survive that of the host.
"""

import fcntl
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import ValidationError

from relay_host.files import sync_path
from relay_platform.logging import logger
from relay_proto.content import Content
from relay_proto.errors import InvalidSettings
from relay_proto.limits import MIB
from relay_proto.runs.values import AttemptOutcome, AttemptRef

COMPACT_AFTER_BYTES = MIB
"""Once the file has grown by this much, it is rewritten with only the pending entries."""


class SpoolEntry(AttemptRef):
    """One line of the spool. A later entry for an attempt replaces an earlier one."""

    workspace: str
    traceparent: str
    outcome: AttemptOutcome | None = None
    """None once the log has the outcome."""

    @property
    def key(self) -> tuple[str, str, str, int]:
        """What identifies the attempt."""
        return self.workspace, self.run_id, self.step, self.attempt

    def blobs(self) -> dict[str, bytes]:
        """Return the data of the outcome's blobs, by SHA-256."""
        contents = self.outcome.contents() if self.outcome else ()
        return {content.blob: content.data for content in contents if content and content.blob}


class Spool:
    """One spawner's spool. Opening it locks its folder, and recovers the pending entries."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / "outcomes.jsonl"
        self._pending: dict[tuple[str, str, str, int], SpoolEntry] = {}
        try:
            (folder / "blobs").mkdir(parents=True, exist_ok=True)
            with ExitStack() as on_failure:
                self._lock = on_failure.enter_context((folder / "lock").open("w"))
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._file = self._path.open("ab", buffering=0)
                on_failure.pop_all()
        except BlockingIOError:
            raise InvalidSettings(f"Another spawner uses {folder}. Give each its own.") from None
        except OSError as error:
            raise InvalidSettings(f"Cannot use RELAY_SPOOL_DIR: {error}.") from None
        # Count what earlier processes wrote, or a spawner that restarts often would never compact.
        self._grown_by = self._file.tell()
        self._recover()

    @property
    def pending(self) -> list[SpoolEntry]:
        """The entries whose outcomes the log does not have yet."""
        return list(self._pending.values())

    def put(self, entry: SpoolEntry) -> None:
        """Write an entry, in place of any earlier one for its attempt.

        A failed write is only logged. A full disk costs the protection from a crash, and not the
        outcome, which is reported all the same.
        """
        replaced = self._pending.pop(entry.key, None)
        if entry.outcome:
            self._pending[entry.key] = entry
        try:
            for sha256, data in entry.blobs().items():
                path = self._blob_path(sha256)
                if not path.exists():
                    path.with_suffix(".part").write_bytes(data)
                    path.with_suffix(".part").replace(path)
            # The newline comes first, so that a torn line cannot spoil the next one.
            self._grown_by += self._file.write(b"\n" + entry.encode())
            if replaced and replaced.blobs():
                self._remove_unused_blobs()
            if self._grown_by > COMPACT_AFTER_BYTES:
                self._compact()
        except OSError as error:
            logger.error("cannot write to the spool", error=repr(error))

    def remove(self, entry: SpoolEntry) -> None:
        """Record that the log has the entry's outcome."""
        self.put(entry.model_copy(update={"outcome": None}))

    def sync(self) -> None:
        """Flush everything to the disk. This blocks."""
        blobs = self._folder / "blobs"
        # A new file lasts only once the folder that names it is synced too.
        for path in (*blobs.iterdir(), blobs, self._path, self._folder):
            _sync(path)

    def close(self) -> None:
        """Sync the spool, and release its lock."""
        self.sync()
        self._file.close()
        self._lock.close()

    def _recover(self) -> None:
        """Read the file, and skip any line that a crash has torn."""
        for line in self._path.read_bytes().splitlines():
            with suppress(ValidationError):
                entry = SpoolEntry.model_validate_json(line)
                self._pending[entry.key] = entry
        self._pending = {
            key: entry for key, entry in self._pending.items() if self._attach_blobs(entry)
        }
        self._remove_unused_blobs()

    def _attach_blobs(self, entry: SpoolEntry) -> bool:
        """Load an entry's blobs, and return whether the entry can be reported.

        It cannot if it has no outcome, or if the host died before all of its blobs were synced.
        """
        if not entry.outcome:
            return False
        for content in entry.outcome.contents():
            if content and content.blob:
                path = self._blob_path(content.blob)
                data = path.read_bytes() if path.exists() else b""
                if Content.blob_of(data).blob != content.blob:
                    return False
                content.attach(data)
        return True

    def _compact(self) -> None:
        draft = self._path.with_suffix(".part")
        draft.write_bytes(b"".join(b"\n" + entry.encode() for entry in self._pending.values()))
        _sync(draft)
        draft.replace(self._path)
        self._file.close()
        self._file = self._path.open("ab", buffering=0)
        self._grown_by = 0
        _sync(self._folder)

    def _remove_unused_blobs(self) -> None:
        used = {sha256 for entry in self._pending.values() for sha256 in entry.blobs()}
        for path in (self._folder / "blobs").iterdir():
            if path.name not in used:
                path.unlink()

    def _blob_path(self, sha256: str) -> Path:
        return self._folder / "blobs" / sha256


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError):
        sync_path(path)
