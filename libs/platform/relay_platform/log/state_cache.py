"""The runtime's cache of stream states, bounded by their estimated size.

A state that is not cached is loaded from its snapshot and the events after it. Streams that are at
rest, which means ended or paused, have a small share of the cache and leave it first.

A state's size is estimated from its events and the blobs that it has read. For each kind of stream,
a process keeps 128 MiB of states, of which 16 MiB may be at rest. Up to 200 states that were used
in the last minute stay whatever their size, so a long run is not loaded for each command.
"""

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
"""The limit for all the states of one category. Sizes are estimated from events and blobs."""
CACHED_AT_REST = 500
"""How many streams at rest stay cached. Most are asked about once more, and then never."""
CACHED_BYTES_AT_REST = 16 * MIB
"""The limit for the states of those streams."""
IN_USE_SECONDS = 60
MOST_IN_USE = 200
"""Up to this many states that were used in the last `IN_USE_SECONDS` stay whatever their size.

Otherwise each command of a big stream would load the state again.
"""
_ENTRY_BYTES = 20 * KIB
_EVENT_BYTES = KIB
_PARSED_BLOB_FACTOR = 8
"""A decider that reads a blob keeps the bytes, and also their JSON as Python objects."""
_PAGE = 2000


@dataclass
class CacheEntry(Generic[StateT]):
    """The cached state of one stream.

    Only the holder of `lock` may touch `state`, which is ahead of the log during an append.
    """

    stream: Stream
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    state: StateT | None = None
    version: int = 0
    announced_version: int = 0
    """The newest version that any replica has announced."""
    saved_version: int = 0
    """The version of the stream's latest snapshot."""
    traceparent: str | None = None
    """The trace of the stream's last event, which a command with no trace continues."""
    size: int = 0
    """An estimate of the bytes that `state` holds."""
    used_at: float = 0
    loaded_as_of: float = -math.inf
    """The state has all that was committed before this moment, by `time.monotonic`."""

    @property
    def may_be_behind(self) -> bool:
        """Whether the state is not loaded, or a later version has been announced."""
        return self.state is None or self.announced_version > self.version


class StateCache(Generic[StateT]):
    """The cached states of one decider's streams. The least recently used leave first."""

    def __init__(self, decider: Decider[StateT], stores: Stores) -> None:
        self.decider = decider
        self._stores = stores
        self._event_bytes = _EVENT_BYTES * decider.event_weight
        self._snapshots = stores.snapshots(decider.state_type) if stores.snapshots else None
        self._entries: OrderedDict[str, CacheEntry[StateT]] = OrderedDict()
        self._at_rest: OrderedDict[str, None] = OrderedDict()
        self._bytes = 0
        self._bytes_at_rest = 0

    def entry(self, stream: Stream) -> CacheEntry[StateT]:
        """Return the stream's entry, which is empty if it is new, and mark it as used."""
        if (entry := self._entries.get(stream.key)) is None:
            entry = self._entries[stream.key] = CacheEntry(stream)
        entry.used_at = time.monotonic()
        self._entries.move_to_end(stream.key)
        if stream.key in self._at_rest:
            self._at_rest.move_to_end(stream.key)
        self._resize(entry, max(entry.size, _ENTRY_BYTES))
        return entry

    def on_commit(self, hint: CommitHint) -> None:
        """Note the versions that a commit has announced, and the streams that now rest."""
        for key, version in hint.versions.items():
            if entry := self._entries.get(key):
                entry.announced_version = max(entry.announced_version, version)
                self._unmark_resting(entry)
        self._mark_resting(*hint.resting)

    async def catch_up(self, entry: CacheEntry[StateT]) -> None:
        """Load the events that follow the cached state, or else those after the snapshot."""
        began = time.monotonic()
        if entry.state is None:
            await self._load_snapshot(entry)
        await self._load_events(entry, until=sys.maxsize)
        entry.loaded_as_of = began
        self._offer_snapshot(entry)
        # No hint will come for a stream that was at rest before it was loaded.
        now = datetime.now(UTC)
        if entry.state is not None and self.decider.schedule(entry.state, now).resting:
            self._mark_resting(entry.stream.key)

    async def state_at(self, stream: Stream, version: int) -> StateT | None:
        """Replay the stream up to a version, without touching the cache."""
        past = CacheEntry[StateT](stream)
        await self._load_events(past, until=version)
        return past.state

    def advance(self, entry: CacheEntry[StateT], state: StateT, events: Sequence[Event]) -> None:
        """Store the state that follows from newly committed events."""
        entry.state = state
        entry.version = entry.version + len(events)
        for event in events:
            self._count_event(entry, event, len(event.encode()))
        self._offer_snapshot(entry)

    def count_blobs(self, entry: CacheEntry[StateT], contents: Iterable[Content | None]) -> None:
        """Add to the entry's size those of the state's blobs that are in memory."""
        loaded = sum(
            len(content.data) for content in contents if content and content.blob and content.loaded
        )
        self._resize(entry, entry.size + loaded * _PARSED_BLOB_FACTOR)

    def drop(self, entry: CacheEntry[StateT]) -> None:
        """Forget a state that was evolved through events which may not be in the log."""
        entry.announced_version = max(entry.announced_version, entry.version)
        entry.state = None
        entry.version = 0
        entry.loaded_as_of = -math.inf
        self._resize(entry, _ENTRY_BYTES)

    async def _load_snapshot(self, entry: CacheEntry[StateT]) -> None:
        key = entry.stream.key
        snapshot = await self._snapshots.load(key) if self._snapshots else (None, 0, 0)
        state, version, stored_bytes = snapshot
        if state is not None:
            await self._stores.attach(entry.stream.workspace, self.decider.attachments(state))
            self._resize(entry, _ENTRY_BYTES + stored_bytes + version * self._event_bytes)
            self.count_blobs(entry, self.decider.attachments(state))
            # No event may follow the snapshot, so take the stream's trace from its last event.
            for last in await self._stores.log.read_stream(key, version - 1, limit=1):
                entry.traceparent = last.traceparent
        entry.state = state
        entry.version = version
        entry.saved_version = version

    async def _load_events(self, entry: CacheEntry[StateT], until: int) -> None:
        while (limit := min(_PAGE, until - entry.version)) > 0:
            page = await self._stores.log.read_stream(entry.stream.key, entry.version, limit)
            for recorded in page:
                event = recorded.event()
                await self._stores.attach(entry.stream.workspace, event.attachments())
                self._apply(entry, event, recorded)
            if len(page) < limit:
                return

    def _apply(self, entry: CacheEntry[StateT], event: Event, recorded: RecordedEvent) -> None:
        try:
            if isinstance(event, StreamPruned):
                raise pruned_error(entry.stream, recorded.time)
            entry.state = self.decider.evolve(entry.state, event, recorded.time)
        except Exception:
            self.drop(entry)  # `evolve` may have half changed the state.
            raise
        entry.version = recorded.version
        entry.traceparent = recorded.traceparent
        self._count_event(entry, event, len(recorded.data))

    def _offer_snapshot(self, entry: CacheEntry[StateT]) -> None:
        """Save a snapshot if one is due.

        This also follows a load, or else a long stream that is only read would be replayed each
        time.
        """
        if entry.state is not None and self._snapshots:
            entry.saved_version = self._snapshots.offer(
                entry.stream.key, entry.state, entry.version, entry.saved_version
            )

    def _count_event(self, entry: CacheEntry[StateT], event: Event, stored_bytes: int) -> None:
        self._resize(entry, entry.size + self._event_bytes + stored_bytes)
        self.count_blobs(entry, event.contents())

    def _resize(self, entry: CacheEntry[StateT], size: int) -> None:
        growth = size - entry.size
        entry.size = size
        # An evicted entry may still be in use, and is not counted. That is safe: like a state in
        # another replica, it is checked by the append.
        if growth and self._entries.get(entry.stream.key) is entry:
            self._bytes += growth
            if entry.stream.key in self._at_rest:
                self._bytes_at_rest += growth
            self._evict_over_limits()

    def _mark_resting(self, *keys: str) -> None:
        for key in keys:
            if key in self._entries and key not in self._at_rest:
                self._at_rest[key] = None
                self._bytes_at_rest += self._entries[key].size
        self._evict_over_limits()

    def _unmark_resting(self, entry: CacheEntry[StateT]) -> None:
        if entry.stream.key in self._at_rest:
            del self._at_rest[entry.stream.key]
            self._bytes_at_rest -= entry.size

    def _evict_over_limits(self) -> None:
        """Evict states until the cache is within its limits.

        The last stream to rest stays whatever its size, since its result is about to be read.
        """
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
        self._unmark_resting(entry)
        del self._entries[entry.stream.key]
        self._bytes -= entry.size
