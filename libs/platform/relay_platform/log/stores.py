"""The storage protocols that the runtime needs, and the values that pass through them.

There are two implementations: Postgres for the services, and a folder for a run in the caller's
process (`relay.local`).

Both implementations pass one suite of contract tests.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from relay_proto.content import Content
from relay_proto.decider import StreamSchedule
from relay_proto.errors import LimitExceeded
from relay_proto.limits import KIB
from relay_proto.model import Model
from relay_proto.streams import Event, Origin, RecordedEvent

MAX_EVENT_BYTES = 256 * KIB

AppendRejection = Literal["repeat", "conflict", "blob_missing"]
"""Why an append was not stored.

Its command's id was used before, a stream was not at its expected version, or an event names a blob
that is not stored.
"""


class EncodedAnswer(NamedTuple):
    """A command's answer as JSON, and a log position at or after the command's events."""

    body: bytes
    position: int = 0

    @staticmethod
    def of(answer: Model) -> "EncodedAnswer":
        """Encode an answer that has no position, such as a query's."""
        return EncodedAnswer(answer.encode())


class StreamChange(NamedTuple):
    """The events that one command adds to one stream, and the stream's new schedule."""

    stream: str
    expected_version: int
    events: Sequence[Event]
    schedule: StreamSchedule = StreamSchedule()


class Append(NamedTuple):
    """All that one command writes. The log stores all of it, or none."""

    origin: Origin
    digest: str
    """A hash of the request, which tells a true repeat from another request with the same id."""
    answer: bytes
    traceparent: str
    time: datetime
    changes: Sequence[StreamChange]
    woken: bool = False
    """A timer sent the command. Nobody will repeat it, so its answer is not kept."""


class StoredAnswer(NamedTuple):
    """The answer that the log keeps for a command, so that a repeat gets the same one."""

    digest: str
    answer: bytes
    position: int


class LogStore(Protocol):
    """An append-only store of streams."""

    async def append(self, append: Append) -> int | AppendRejection:
        """Store an append, or return why it was rejected.

        Return once the events are on disk, with a position at or after the last of them.
        """

    async def read_stream(self, stream: str, after: int, limit: int = 1000) -> list[RecordedEvent]:
        """Return up to `limit` events of a stream, in order, that follow version `after`."""

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None:
        """Return the answer of the command that had this origin's id, if it is still kept."""


class BlobStore(Protocol):
    """A store of bytes, addressed by their SHA-256 within a workspace."""

    async def put(self, workspace: str, contents: Iterable[Content]) -> None:
        """Store those of `contents` that are blobs."""

    async def read(self, workspace: str, content: Content) -> bytes:
        """Return the content's bytes. Raise `BlobMissing` if its blob is not stored."""


class SnapshotStore(Protocol):
    """A store of the latest saved state of each stream."""

    async def load(self, stream: str) -> tuple[Any, int, int]:
        """Return the state, its version and its stored size in bytes; or None, 0 and 0."""

    def offer(self, stream: str, state: Any, version: int, last_saved: int) -> int:
        """Save the state if a snapshot is due. Return the version that was then saved last."""


class Stores(NamedTuple):
    """The stores that one runtime uses."""

    log: LogStore
    blobs: BlobStore
    snapshots: Callable[[type[Any]], SnapshotStore] | None = None
    """Makes the snapshot store for a type of state. With None, states are always replayed."""

    async def attach(self, workspace: str, contents: Iterable[Content]) -> None:
        """Load the bytes of each content that does not have them yet."""
        for content in contents:
            if not content.loaded:
                content.attach(await self.blobs.read(workspace, content))


def encode_event(event: Event) -> bytes:
    """Return the event's JSON. Raise `LimitExceeded` if it is too big for the log."""
    data = event.encode()
    if len(data) > MAX_EVENT_BYTES:
        raise LimitExceeded(
            f"The event {event.type} would take {len(data):,} bytes, over the limit of 256 KiB."
        )
    return data
