"""The check that an import makes of a whole export before it stores any of it.

The check's memory does not grow with the export.
"""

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

_SECTIONS = ("stream", "blob", "output", "event")
"""The kinds of record, in the order in which an export has them."""


class ExportValidator:
    """Checks an export's records in order. Pass each to `check`, and then call `finish`."""

    def __init__(self, header: ExportHeader) -> None:
        self.event_count = 0
        self.blob_count = 0
        self._header = header
        self._event_types = event_types()
        self._section = 0
        self._last_stream = ""
        self._blob_hash = sha256()
        self._balance = 0
        """A telescoping sum. Each event adds the span from the version before it to its own, and
        each stream subtracts the span from 0 to its last version. So the sum is zero only if every
        stream has each of its events once."""

    def check(self, record: ExportRecord) -> Event | None:
        """Refuse a record that is damaged or too new. If the record is an event, return that."""
        head, body = record
        section = _SECTIONS.index(head.kind)
        if section < self._section:
            raise damaged_export("its records are out of order")
        self._section = section
        match head:
            case StreamHead():
                self._check_stream(head)
            case BlobHead():
                self._check_blob(head, body)
            case EventHead():
                return self._check_event(head, body)
        return None

    def finish(self) -> None:
        """Refuse the export if an event is missing, repeated, or belongs to no stream."""
        if self._balance:
            raise damaged_export("its events do not add up to its streams")

    def _check_stream(self, head: StreamHead) -> None:
        if head.stream.partition("/")[0] in UNEXPORTED_CATEGORIES:
            raise damaged_export(f"it has {head.stream}, which no export holds")
        # Streams are sorted by their whole keys, in which a slash follows the id.
        sort_key = f"{head.stream}/"
        if sort_key <= self._last_stream:
            raise damaged_export("its streams are out of order")
        self._last_stream = sort_key
        self._balance -= _span(head.stream, 0, head.version)

    def _check_blob(self, head: BlobHead, piece: bytes) -> None:
        self._blob_hash.update(piece)
        if head.last:
            if self._blob_hash.hexdigest() != head.sha256:
                raise damaged_export(f"the blob {head.sha256} does not have that hash")
            self._blob_hash = sha256()
            self.blob_count += 1

    def _check_event(self, head: EventHead, data: bytes) -> Event:
        # An event from outside is stored under the type that its sender gave it.
        name = EventReceived.type if head.stream.startswith(f"{INBOUND}/") else head.type
        event_type = self._event_types.get(name)
        if event_type is None or head.schema_version > event_type.schema_version():
            cause = f"this release cannot read {name[:100]} v{head.schema_version}"
            raise export_too_new(self._header.release, cause)
        # A tombstone stands for all the events that its prune removed.
        previous_version = 0 if name == StreamPruned.type else head.version - 1
        self._balance += _span(head.stream, previous_version, head.version)
        self.event_count += 1
        if len(data) > MAX_EVENT_BYTES:
            raise damaged_export(f"event {head.version} of {head.stream} is too large")
        try:
            return decode_event(name, head.schema_version, data)
        except ValueError:
            raise damaged_export(f"event {head.version} of {head.stream} is no {name}") from None


def _span(stream: str, start: int, end: int) -> int:
    """Return a number for a range of versions, such that adjacent ranges add up to their union."""
    return hash(f"{stream}/{end}") - hash(f"{stream}/{start}")
