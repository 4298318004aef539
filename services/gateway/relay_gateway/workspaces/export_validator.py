"""Checking all of an export before any of it is stored, in memory that does not grow with it."""

from hashlib import sha256

from relay_platform.log.stores import MAX_EVENT_BYTES
from relay_platform.workspaces.backup import UNEXPORTED_CATEGORIES
from relay_proto.events.cloudevents import EventReceived
from relay_proto.streams import INBOUND, Event, decode_event, event_types
from relay_proto.workspaces.events import StreamPruned
from relay_proto.workspaces.export_format import (
    BlobHead,
    EventHead,
    ExportHeader,
    ExportRecord,
    StreamHead,
    damaged_export,
    export_too_new,
)

_ORDER = ("stream", "blob", "output", "event")


class ExportValidator:
    def __init__(self, header: ExportHeader) -> None:
        self._header, self._types = header, event_types()
        self._part, self._last_stream, self._blob = 0, "", sha256()
        self._balance = 0
        """Each event adds a step from the version before it, and each stream takes off its whole
        way. So it comes to nothing only if every stream has each of its events once."""
        self.events = self.blobs = 0

    def check(self, record: ExportRecord) -> Event | None:
        """Gives the event, if the record is one."""
        head, body = record
        if (part := _ORDER.index(head.kind)) < self._part:
            raise damaged_export("its records are out of order")
        self._part = part
        match head:
            case StreamHead():
                self._check_stream(head)
            case BlobHead():
                self._check_blob(head, body)
            case EventHead():
                return self._check_event(head, body)
        return None

    def finish(self) -> None:
        if self._balance:
            raise damaged_export("its events do not add up to its streams")

    def _check_stream(self, head: StreamHead) -> None:
        if head.stream.partition("/")[0] in UNEXPORTED_CATEGORIES:
            raise damaged_export(f"it has {head.stream}, which no export holds")
        if f"{head.stream}/" <= self._last_stream:
            raise damaged_export("its streams are out of order")
        self._last_stream = f"{head.stream}/"
        self._balance -= _way(head.stream, 0, head.version)

    def _check_blob(self, head: BlobHead, piece: bytes) -> None:
        self._blob.update(piece)
        if head.last:
            if self._blob.hexdigest() != head.sha256:
                raise damaged_export(f"the blob {head.sha256} does not have that hash")
            self._blob, self.blobs = sha256(), self.blobs + 1

    def _check_event(self, head: EventHead, data: bytes) -> Event:
        name = EventReceived.type if head.stream.startswith(f"{INBOUND}/") else head.type
        if name not in self._types or head.schema_version > self._types[name].schema_version():
            cause = f"this release cannot read {name[:100]} v{head.schema_version}"
            raise export_too_new(self._header.release, cause)
        before = 0 if name == StreamPruned.type else head.version - 1
        self._balance += _way(head.stream, before, head.version)
        self.events += 1
        if len(data) > MAX_EVENT_BYTES:
            raise damaged_export(f"event {head.version} of {head.stream} is too large")
        try:
            return decode_event(name, head.schema_version, data)
        except ValueError:
            raise damaged_export(f"event {head.version} of {head.stream} is no {name}") from None


def _way(stream: str, start: int, end: int) -> int:
    return hash(f"{stream}/{end}") - hash(f"{stream}/{start}")
