"""The cached states of one category of streams."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Generic

from relay_platform import snapshots
from relay_platform.blobs import Blobs
from relay_platform.database import Database
from relay_platform.eventlog import EventLog
from relay_platform.logs import log
from relay_platform.outages import Tasks, persist
from relay_proto.decider import Decider, StateT
from relay_proto.messages import Event, Recorded, Stream
from relay_proto.subjects import Committed

CACHED_EVENTS = 100_000
"""A state's memory goes with its stream's length, so the cache is sized in events."""
_ENTRY_WEIGHT = 20
_PAGE = 2000


@dataclass
class Entry(Generic[StateT]):
    """Only the holder of `lock` may touch `state`, which is ahead of the log during an append."""

    stream: Stream
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    state: StateT | None = None
    version: int = 0
    heard_version: int = 0
    """The newest version that any replica has announced."""
    saved_version: int = 0
    traceparent: str | None = None
    weight: int = 0


class States(Generic[StateT]):
    def __init__(
        self, decider: Decider[StateT], database: Database, log: EventLog, blobs: Blobs
    ) -> None:
        self.decider = decider
        self._log, self._blobs = log, blobs
        self._snapshots = snapshots.Snapshots(database, decider.state_type)
        self._entries: OrderedDict[str, Entry[StateT]] = OrderedDict()
        self._weight = 0
        self._tasks = Tasks()

    def entry(self, stream: Stream) -> Entry[StateT]:
        if (entry := self._entries.get(stream.key)) is None:
            entry = self._entries[stream.key] = Entry(stream)
            self._weigh(entry)
        self._entries.move_to_end(stream.key)
        return entry

    def hear(self, committed: Committed) -> None:
        for key, version in committed.versions.items():
            if entry := self._entries.get(key):
                entry.heard_version = max(entry.heard_version, version)

    async def catch_up(self, entry: Entry[StateT]) -> None:
        """Load the tail of the stream: all that follows the cached state, or else a snapshot."""
        workspace, key = entry.stream.workspace, entry.stream.key
        if entry.state is None:
            await self._restore(entry)
        while True:
            page = await self._log.read_stream(key, entry.version, _PAGE)
            for recorded in page:
                event = recorded.event()
                await self._blobs.attach(workspace, event.attachments())
                self._apply(entry, event, recorded)
            if len(page) < _PAGE:
                return self._grown(entry)

    def advance(self, entry: Entry[StateT], state: StateT, by: int) -> None:
        """Its new events are committed."""
        entry.state, entry.version = state, entry.version + by
        self._grown(entry)

    def drop(self, entry: Entry[StateT]) -> None:
        """Its state was evolved through events that may not be in the log."""
        entry.heard_version = max(entry.heard_version, entry.version)
        entry.state, entry.version = None, 0

    async def _restore(self, entry: Entry[StateT]) -> None:
        state, version = await self._snapshots.load(entry.stream.key)
        if state is not None:
            await self._blobs.attach(entry.stream.workspace, self.decider.attachments(state))
            # The tail may be empty, and the stream's trace goes on all the same.
            for last in await self._log.read_stream(entry.stream.key, version - 1, limit=1):
                entry.traceparent = last.traceparent
        entry.state, entry.version, entry.saved_version = state, version, version

    def _apply(self, entry: Entry[StateT], event: Event, recorded: Recorded) -> None:
        try:
            entry.state = self.decider.evolve(entry.state, event, recorded.time)
        except Exception:
            self.drop(entry)  # It may be half changed.
            raise
        entry.version, entry.traceparent = recorded.version, recorded.traceparent

    def _grown(self, entry: Entry[StateT]) -> None:
        """Also after a load, or a long stream that is only read would be replayed each time."""
        self._weigh(entry)
        if entry.state is None or not snapshots.is_due(entry.version, entry.saved_version):
            return
        entry.saved_version = entry.version
        try:
            saved = (entry.stream.key, entry.version, self._snapshots.encode(entry.state))
        except ValueError:
            log.exception("a state cannot be saved as a snapshot", stream=entry.stream.key)
        else:
            self._tasks.start(persist(lambda: self._snapshots.save(*saved), "saving a snapshot"))

    def _weigh(self, entry: Entry[StateT]) -> None:
        # An evicted entry that is still in use is like another replica's: the append checks it.
        if self._entries.get(entry.stream.key) is not entry:
            return
        self._weight += entry.version + _ENTRY_WEIGHT - entry.weight
        entry.weight = entry.version + _ENTRY_WEIGHT
        while self._weight > CACHED_EVENTS and len(self._entries) > 200:
            self._weight -= self._entries.popitem(last=False)[1].weight
