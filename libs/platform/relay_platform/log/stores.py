"""What the runtime needs of a store. Postgres has one, and so does a run's folder."""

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


class EncodedAnswer(NamedTuple):
    body: bytes
    position: int = 0

    @staticmethod
    def of(answer: Model) -> "EncodedAnswer":
        return EncodedAnswer(answer.encode())


class StreamChange(NamedTuple):
    """What one command does to one stream."""

    stream: str
    expected_version: int
    events: Sequence[Event]
    schedule: StreamSchedule = StreamSchedule()


class Append(NamedTuple):
    """All of it is stored, or none."""

    origin: Origin
    digest: str
    answer: bytes
    traceparent: str
    time: datetime
    changes: Sequence[StreamChange]
    woken: bool = False
    """A timer sent it. Nobody will repeat it, so its answer is not kept."""


class StoredAnswer(NamedTuple):
    digest: str
    answer: bytes
    position: int


class LogStore(Protocol):
    async def append(self, append: Append) -> int | AppendRejection:
        """A position at or after its last event, once that is on disk; or why it was not stored."""

    async def read_stream(
        self, stream: str, after: int, limit: int = 1000
    ) -> list[RecordedEvent]: ...

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None: ...


class BlobStore(Protocol):
    async def put(self, workspace: str, contents: Iterable[Content]) -> None: ...

    async def read(self, workspace: str, content: Content) -> bytes: ...


class SnapshotStore(Protocol):
    async def load(self, stream: str) -> tuple[Any, int, int]:
        """The state, its version and the bytes that it was stored in; or None, 0 and 0."""

    def offer(self, stream: str, state: Any, version: int, last_saved: int) -> int:
        """Save it, if that is due. Gives the version that is then the last one saved."""


class Stores(NamedTuple):
    log: LogStore
    blobs: BlobStore
    snapshots: Callable[[type[Any]], SnapshotStore] | None = None
    """By the type of the state."""

    async def attach(self, workspace: str, contents: Iterable[Content]) -> None:
        for content in contents:
            if not content.loaded:
                content.attach(await self.blobs.read(workspace, content))


def encode_event(event: Event) -> bytes:
    data = event.encode()
    if len(data) > MAX_EVENT_BYTES:
        raise LimitExceeded(
            f"The event {event.type} would take {len(data):,} bytes, over the limit of 256 KiB."
        )
    return data
