"""An event log and a blob store in plain files, for the runs in a `run_dir`.

They take the place of Postgres under the platform's runtime, and pass the same contract tests.
Several processes may share the files.
"""

import asyncio
import fcntl
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from relay_host.files import sync_file, sync_path, write_atomically
from relay_platform.log.stores import Append, AppendRejection, StoredAnswer, encode_event
from relay_proto.content import Content
from relay_proto.errors import BlobMissing, InvalidSettings
from relay_proto.model import Model
from relay_proto.streams import Origin, RecordedEvent


class FileBlobs:
    """Blobs as files that are named by their SHA-256. The folder serves one workspace."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def put(self, workspace: str, contents: Iterable[Content]) -> None:
        """Store each content that is a blob, unless it is stored already."""
        for content in contents:
            if content.blob and not self.has(content.blob):
                await asyncio.to_thread(self._write, self.folder / content.blob, content.data)

    async def read(self, workspace: str, content: Content) -> bytes:
        """Return a content's bytes, from its file if the content does not hold them."""
        if content.blob is None or content.loaded:
            return content.data
        if not self.has(content.blob):
            raise BlobMissing(f"{self.folder / content.blob} has been deleted. Restore it.")
        return (self.folder / content.blob).read_bytes()

    def has(self, sha256: str) -> bool:
        return (self.folder / sha256).exists()

    def _write(self, path: Path, data: bytes) -> None:
        write_atomically(path, data, self.folder, sync=True)


class _StoredEvent(Model):
    stream: str
    version: int
    type: str
    schema_version: int
    data: Any


class _Commit(Model):
    """One line of the log: the events of one append, and the answer to its command."""

    workspace: str
    actor: str
    id: str
    time: datetime
    traceparent: str
    digest: str
    answer: str | None = None
    events: list[_StoredEvent]


class FileLog:
    """A log in JSON Lines, with a line for each commit, which is also indexed in memory.

    A line that lacks its newline was never committed.
    """

    def __init__(self, path: Path, blobs: FileBlobs) -> None:
        self._path = path
        self._blobs = blobs
        self._bytes_read = 0
        self._lines_read = 0
        self._head = 0
        self._streams: dict[str, list[RecordedEvent]] = {}
        self._answers: dict[tuple[str, str, str], StoredAnswer] = {}

    async def append(self, append: Append) -> int | AppendRejection:
        """Store an append durably. Return its last position, or the reason for not storing it."""
        line = _encode_commit(append)
        with self._path.open("a+b") as file:
            # Nothing is awaited under the lock, so no task of this process can wait for it.
            fcntl.flock(file, fcntl.LOCK_EX)
            self._read_new_lines(file)
            if verdict := self._obstacle(append):
                return verdict
            is_new = self._bytes_read == 0
            file.truncate(self._bytes_read)  # This drops half a line that a crash has left.
            file.write(line)
            file.flush()
            self._read_new_lines(file)
            head = self._head
            fcntl.flock(file, fcntl.LOCK_UN)
            await asyncio.to_thread(sync_file, file.fileno())
        if is_new:
            await asyncio.to_thread(sync_path, self._path.parent)
        return head

    async def read_stream(self, stream: str, after: int, limit: int = 1000) -> list[RecordedEvent]:
        """Return up to `limit` events of a stream, after the version `after`."""
        self._refresh()
        return self._streams.get(stream, [])[after : after + limit]

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None:
        """Return the answer that this command got before, if it is a repeat."""
        self._refresh()
        return self._answers.get((origin.workspace, origin.actor, origin.id))

    def _obstacle(self, append: Append) -> AppendRejection | None:
        origin = append.origin
        if (origin.workspace, origin.actor, origin.id) in self._answers:
            return "repeat"
        for change in append.changes:
            if len(self._streams.get(change.stream, ())) != change.expected_version:
                return "conflict"
        events = (event for change in append.changes for event in change.events)
        if not all(self._blobs.has(sha256) for event in events for sha256 in event.blobs()):
            return "blob_missing"
        return None

    def _refresh(self) -> None:
        """Index the lines that other processes have added."""
        if self._path.exists() and self._path.stat().st_size > self._bytes_read:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                self._read_new_lines(file)

    def _read_new_lines(self, file: IO[bytes]) -> None:
        file.seek(self._bytes_read)
        for line in file:
            if line.endswith(b"\n"):
                self._index_line(line)
                self._bytes_read += len(line)
                self._lines_read += 1

    def _index_line(self, line: bytes) -> None:
        try:
            commit = _Commit.model_validate_json(line)
        except ValidationError:
            location = f"{self._path}:{self._lines_read + 1}"
            raise InvalidSettings(f"{location} is damaged. Restore the file.") from None
        for event in commit.events:
            self._head += 1
            recorded = RecordedEvent(
                self._head,
                event.stream,
                event.version,
                event.type,
                event.schema_version,
                commit.time,
                commit.id,
                commit.actor,
                commit.traceparent,
                False,
                to_json(event.data),
            )
            self._streams.setdefault(event.stream, []).append(recorded)
        if commit.answer is not None:
            stored = StoredAnswer(commit.digest, commit.answer.encode(), self._head)
            self._answers[commit.workspace, commit.actor, commit.id] = stored


def _encode_commit(append: Append) -> bytes:
    events = [
        _StoredEvent(
            stream=change.stream,
            version=version,
            type=event.type,
            schema_version=event.schema_version(),
            data=from_json(encode_event(event)),
        )
        for change in append.changes
        for version, event in enumerate(change.events, start=change.expected_version + 1)
    ]
    commit = _Commit(
        **append.origin.model_dump(include={"workspace", "actor", "id"}),
        time=append.time,
        traceparent=append.traceparent,
        digest=append.digest,
        answer=None if append.woken else append.answer.decode(),
        events=events,
    )
    return commit.encode() + b"\n"
