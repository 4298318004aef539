"""The cached states of one category of streams."""

import asyncio
import math
import sys
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Generic

from relay_platform.log.stores import Stores
from relay_proto.content import Content
from relay_proto.decider import Decider, StateT
from relay_proto.limits import KIB, MIB
from relay_proto.streams import Event, RecordedEvent, Stream
from relay_proto.subjects import CommitHint
from relay_proto.workspaces.events import StreamPruned, pruned_error

CACHED_BYTES = 128 * MIB
"""For all the states of one category, by an estimate from what went into each."""
CACHED_AT_REST, CACHED_BYTES_AT_REST = 500, 16 * MIB
"""Streams that have ended or paused. Most are asked about once more, and then never."""
IN_USE_SECONDS, MOST_IN_USE = 60, 200
"""States that were used so lately stay whatever their size, or each command would load its own."""
_ENTRY_BYTES = 20 * KIB
_EVENT_BYTES = KIB
_PARSED_BLOB_FACTOR = 8
"""A rule that reads a blob keeps its bytes, and their JSON as Python's objects."""
_PAGE = 2000


@dataclass
class CacheEntry(Generic[StateT]):
    """Only the holder of `lock` may touch `state`, which is ahead of the log during an append."""

    stream: Stream
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    state: StateT | None = None
    version: int = 0
    heard_version: int = 0
    """The newest version that any replica has announced."""
    saved_version: int = 0
    traceparent: str | None = None
    size: int = 0
    """An estimate of the bytes that `state` holds."""
    used_at: float = 0
    loaded_as_of: float = -math.inf
    """The state has all that was committed before this moment, by `time.monotonic`."""

    @property
    def may_be_behind(self) -> bool:
        return self.state is None or self.heard_version > self.version


class StateCache(Generic[StateT]):
    def __init__(self, decider: Decider[StateT], stores: Stores) -> None:
        self.decider = decider
        self._stores = stores
        self._event_bytes = _EVENT_BYTES * decider.event_weight
        self._snapshots = stores.snapshots(decider.state_type) if stores.snapshots else None
        self._entries: OrderedDict[str, CacheEntry[StateT]] = OrderedDict()
        self._at_rest: OrderedDict[str, None] = OrderedDict()
        self._bytes = self._bytes_at_rest = 0

    def entry(self, stream: Stream) -> CacheEntry[StateT]:
        if (entry := self._entries.get(stream.key)) is None:
            entry = self._entries[stream.key] = CacheEntry(stream)
        entry.used_at = time.monotonic()
        self._entries.move_to_end(stream.key)
        if stream.key in self._at_rest:
            self._at_rest.move_to_end(stream.key)
        self._resize(entry, max(entry.size, _ENTRY_BYTES))
        return entry

    def on_commit(self, committed: CommitHint) -> None:
        for key, version in committed.versions.items():
            if entry := self._entries.get(key):
                entry.heard_version = max(entry.heard_version, version)
                self._stop_resting(entry)
        self._rest(*committed.resting)

    async def catch_up(self, entry: CacheEntry[StateT]) -> None:
        """Load the tail of the stream: all that follows the cached state, or else a snapshot."""
        began = time.monotonic()
        if entry.state is None:
            await self._restore(entry)
        await self._load(entry, until=sys.maxsize)
        entry.loaded_as_of = began
        self._grown(entry)
        # No hint will come for a stream that was at rest before it was loaded.
        now = datetime.now(UTC)
        if entry.state is not None and self.decider.schedule(entry.state, now).resting:
            self._rest(entry.stream.key)

    async def state_at(self, stream: Stream, version: int) -> StateT | None:
        past = CacheEntry[StateT](stream)
        await self._load(past, until=version)
        return past.state

    def advance(self, entry: CacheEntry[StateT], state: StateT, events: Sequence[Event]) -> None:
        """Its new events are committed."""
        entry.state, entry.version = state, entry.version + len(events)
        for event in events:
            self._count_event(entry, event, len(event.encode()))
        self._grown(entry)

    def count_blobs(self, entry: CacheEntry[StateT], contents: Iterable[Content | None]) -> None:
        """Add to the entry's size those of the state's blobs that are in memory."""
        loaded = sum(len(one.data) for one in contents if one and one.blob and one.loaded)
        self._resize(entry, entry.size + loaded * _PARSED_BLOB_FACTOR)

    def drop(self, entry: CacheEntry[StateT]) -> None:
        """Its state was evolved through events that may not be in the log."""
        entry.heard_version = max(entry.heard_version, entry.version)
        entry.state, entry.version, entry.loaded_as_of = None, 0, -math.inf
        self._resize(entry, _ENTRY_BYTES)

    async def _restore(self, entry: CacheEntry[StateT]) -> None:
        key = entry.stream.key
        state, version, stored = (
            await self._snapshots.load(key) if self._snapshots else (None, 0, 0)
        )
        if state is not None:
            await self._stores.attach(entry.stream.workspace, self.decider.attachments(state))
            self._resize(entry, _ENTRY_BYTES + stored + version * self._event_bytes)
            self.count_blobs(entry, self.decider.attachments(state))
            # The tail may be empty, and the stream's trace goes on all the same.
            for last in await self._stores.log.read_stream(key, version - 1, limit=1):
                entry.traceparent = last.traceparent
        entry.state, entry.version, entry.saved_version = state, version, version

    async def _load(self, entry: CacheEntry[StateT], until: int) -> None:
        while (wanted := min(_PAGE, until - entry.version)) > 0:
            page = await self._stores.log.read_stream(entry.stream.key, entry.version, wanted)
            for recorded in page:
                event = recorded.event()
                await self._stores.attach(entry.stream.workspace, event.attachments())
                self._apply(entry, event, recorded)
            if len(page) < wanted:
                return

    def _apply(self, entry: CacheEntry[StateT], event: Event, recorded: RecordedEvent) -> None:
        try:
            if isinstance(event, StreamPruned):
                raise pruned_error(entry.stream, recorded.time)
            entry.state = self.decider.evolve(entry.state, event, recorded.time)
        except Exception:
            self.drop(entry)  # It may be half changed.
            raise
        entry.version, entry.traceparent = recorded.version, recorded.traceparent
        self._count_event(entry, event, len(recorded.data))

    def _grown(self, entry: CacheEntry[StateT]) -> None:
        """Also after a load, or a long stream that is only read would be replayed each time."""
        if entry.state is not None and self._snapshots:
            offered = (entry.stream.key, entry.state, entry.version, entry.saved_version)
            entry.saved_version = self._snapshots.offer(*offered)

    def _count_event(self, entry: CacheEntry[StateT], event: Event, stored: int) -> None:
        self._resize(entry, entry.size + self._event_bytes + stored)
        self.count_blobs(entry, event.contents())

    def _resize(self, entry: CacheEntry[StateT], size: int) -> None:
        growth, entry.size = size - entry.size, size
        # An evicted entry that is still in use is like another replica's: the append checks it.
        if growth and self._entries.get(entry.stream.key) is entry:
            self._bytes += growth
            if entry.stream.key in self._at_rest:
                self._bytes_at_rest += growth
            self._make_room()

    def _rest(self, *keys: str) -> None:
        for key in keys:
            if key in self._entries and key not in self._at_rest:
                self._at_rest[key] = None
                self._bytes_at_rest += self._entries[key].size
        self._make_room()

    def _stop_resting(self, entry: CacheEntry[StateT]) -> None:
        if entry.stream.key in self._at_rest:
            del self._at_rest[entry.stream.key]
            self._bytes_at_rest -= entry.size

    def _make_room(self) -> None:
        """The last stream to rest stays whatever its size, since its result is about to be read."""
        while len(self._at_rest) > CACHED_AT_REST or (
            self._bytes_at_rest > CACHED_BYTES_AT_REST and len(self._at_rest) > 1
        ):
            self._evict(self._entries[next(iter(self._at_rest))])
        while self._bytes > CACHED_BYTES:
            oldest = next(iter(self._entries.values()))
            is_in_use = time.monotonic() - oldest.used_at < IN_USE_SECONDS
            if is_in_use and len(self._entries) <= MOST_IN_USE:
                return
            self._evict(oldest)

    def _evict(self, entry: CacheEntry[StateT]) -> None:
        self._stop_resting(entry)
        del self._entries[entry.stream.key]
        self._bytes -= entry.size
