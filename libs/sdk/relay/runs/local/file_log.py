"""A log and its blobs as files. Several processes may share them."""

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
    """The folder serves one workspace."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def put(self, workspace: str, contents: Iterable[Content]) -> None:
        for content in contents:
            if content.blob and not self.has(content.blob):
                await asyncio.to_thread(self._write, self.folder / content.blob, content.data)

    async def read(self, workspace: str, content: Content) -> bytes:
        if content.blob is None or content.loaded:
            return content.data
        if not self.has(content.blob):
            raise BlobMissing(f"{self.folder / content.blob} has been deleted. Restore it.")
        return (self.folder / content.blob).read_bytes()

    def has(self, sha256: str) -> bool:
        return (self.folder / sha256).exists()

    def _write(self, path: Path, data: bytes) -> None:
        write_atomically(path, data, self.folder, sync=True)


class _Event(Model):
    stream: str
    version: int
    type: str
    schema_version: int
    data: Any


class _Commit(Model):
    workspace: str
    actor: str
    id: str
    time: datetime
    traceparent: str
    digest: str
    answer: str | None = None
    events: list[_Event]


class FileLog:
    """JSON Lines, with a line for each commit. One that lacks its newline was never committed."""

    def __init__(self, path: Path, blobs: FileBlobs) -> None:
        self._path, self._blobs = path, blobs
        self._bytes_read = self._lines_read = self._head = 0
        self._streams: dict[str, list[RecordedEvent]] = {}
        self._answers: dict[tuple[str, str, str], StoredAnswer] = {}

    async def append(self, append: Append) -> int | AppendRejection:
        line = _line(append)
        with self._path.open("a+b") as file:
            # Nothing is awaited under the lock, so no task of this process can wait for it.
            fcntl.flock(file, fcntl.LOCK_EX)
            self._read_on(file)
            if verdict := self._verdict(append):
                return verdict
            is_new = self._bytes_read == 0
            file.truncate(self._bytes_read)
            file.write(line)
            file.flush()
            self._read_on(file)
            head = self._head
            fcntl.flock(file, fcntl.LOCK_UN)
            await asyncio.to_thread(sync_file, file.fileno())
        if is_new:
            await asyncio.to_thread(sync_path, self._path.parent)
        return head

    async def read_stream(self, stream: str, after: int, limit: int = 1000) -> list[RecordedEvent]:
        self._refresh()
        return self._streams.get(stream, [])[after : after + limit]

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None:
        self._refresh()
        return self._answers.get((origin.workspace, origin.actor, origin.id))

    def _verdict(self, append: Append) -> AppendRejection | None:
        origin, changes = append.origin, append.changes
        if (origin.workspace, origin.actor, origin.id) in self._answers:
            return "repeat"
        if any(len(self._streams.get(c.stream, ())) != c.expected_version for c in changes):
            return "conflict"
        named = (
            sha256 for change in changes for event in change.events for sha256 in event.blobs()
        )
        return None if all(map(self._blobs.has, named)) else "blob_missing"

    def _refresh(self) -> None:
        if self._path.exists() and self._path.stat().st_size > self._bytes_read:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                self._read_on(file)

    def _read_on(self, file: IO[bytes]) -> None:
        file.seek(self._bytes_read)
        for line in file:
            if line.endswith(b"\n"):
                self._take_in(line)
                self._bytes_read += len(line)
                self._lines_read += 1

    def _take_in(self, line: bytes) -> None:
        try:
            commit = _Commit.model_validate_json(line)
        except ValidationError:
            place = f"{self._path}:{self._lines_read + 1}"
            raise InvalidSettings(f"{place} is damaged. Restore the file.") from None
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


def _line(append: Append) -> bytes:
    events = [
        _Event(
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
