"""The cached states of one category of streams."""

import asyncio
import math
import sys
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Generic

from relay_platform.stores import Stores
from relay_proto.decider import Decider, StateT
from relay_proto.messages import Event, Recorded, Stream
from relay_proto.pruning import StreamPruned, pruned
from relay_proto.subjects import Committed

CACHED_EVENTS = 100_000
"""A state's memory goes with its stream's length, so the cache is sized in events."""
CACHED_AT_REST = 500
"""Streams that have ended or paused. Most are asked about once more, and then never."""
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
    loaded_as_of: float = -math.inf
    """The state has all that was committed before this moment, by `time.monotonic`."""

    @property
    def may_be_behind(self) -> bool:
        return self.state is None or self.heard_version > self.version


class States(Generic[StateT]):
    def __init__(self, decider: Decider[StateT], stores: Stores) -> None:
        self.decider = decider
        self._stores = stores
        self._snapshots = stores.snapshots(decider.state_type) if stores.snapshots else None
        self._entries: OrderedDict[str, Entry[StateT]] = OrderedDict()
        self._at_rest: OrderedDict[str, None] = OrderedDict()
        self._weight = 0

    def entry(self, stream: Stream) -> Entry[StateT]:
        if (entry := self._entries.get(stream.key)) is None:
            entry = self._entries[stream.key] = Entry(stream)
            self._weigh(entry)
        self._entries.move_to_end(stream.key)
        if stream.key in self._at_rest:
            self._at_rest.move_to_end(stream.key)
        return entry

    def hear(self, committed: Committed) -> None:
        for key, version in committed.versions.items():
            if entry := self._entries.get(key):
                entry.heard_version = max(entry.heard_version, version)
                self._at_rest.pop(key, None)
        self._rest(*committed.resting)

    async def catch_up(self, entry: Entry[StateT]) -> None:
        """Load the tail of the stream: all that follows the cached state, or else a snapshot."""
        began = time.monotonic()
        if entry.state is None:
            await self._restore(entry)
        await self._load(entry, until=sys.maxsize)
        entry.loaded_as_of = began
        self._grown(entry)
        # No hint will come for a stream that was at rest before it was loaded.
        now = datetime.now(UTC)
        if entry.state is not None and self.decider.attention(entry.state, now).resting:
            self._rest(entry.stream.key)

    async def as_it_was(self, stream: Stream, version: int) -> StateT | None:
        past = Entry[StateT](stream)
        await self._load(past, until=version)
        return past.state

    def advance(self, entry: Entry[StateT], state: StateT, by: int) -> None:
        """Its new events are committed."""
        entry.state, entry.version = state, entry.version + by
        self._grown(entry)

    def drop(self, entry: Entry[StateT]) -> None:
        """Its state was evolved through events that may not be in the log."""
        entry.heard_version = max(entry.heard_version, entry.version)
        entry.state, entry.version, entry.loaded_as_of = None, 0, -math.inf

    async def _restore(self, entry: Entry[StateT]) -> None:
        key = entry.stream.key
        state, version = await self._snapshots.load(key) if self._snapshots else (None, 0)
        if state is not None:
            await self._stores.attach(entry.stream.workspace, self.decider.attachments(state))
            # The tail may be empty, and the stream's trace goes on all the same.
            for last in await self._stores.log.read_stream(key, version - 1, limit=1):
                entry.traceparent = last.traceparent
        entry.state, entry.version, entry.saved_version = state, version, version

    async def _load(self, entry: Entry[StateT], until: int) -> None:
        while (wanted := min(_PAGE, until - entry.version)) > 0:
            page = await self._stores.log.read_stream(entry.stream.key, entry.version, wanted)
            for recorded in page:
                event = recorded.event()
                await self._stores.attach(entry.stream.workspace, event.attachments())
                self._apply(entry, event, recorded)
            if len(page) < wanted:
                return

    def _apply(self, entry: Entry[StateT], event: Event, recorded: Recorded) -> None:
        try:
            if isinstance(event, StreamPruned):
                raise pruned(entry.stream, recorded.time)
            entry.state = self.decider.evolve(entry.state, event, recorded.time)
        except Exception:
            self.drop(entry)  # It may be half changed.
            raise
        entry.version, entry.traceparent = recorded.version, recorded.traceparent

    def _grown(self, entry: Entry[StateT]) -> None:
        """Also after a load, or a long stream that is only read would be replayed each time."""
        self._weigh(entry)
        if entry.state is not None and self._snapshots:
            offered = (entry.stream.key, entry.state, entry.version, entry.saved_version)
            entry.saved_version = self._snapshots.offer(*offered)

    def _weigh(self, entry: Entry[StateT]) -> None:
        # An evicted entry that is still in use is like another replica's: the append checks it.
        if self._entries.get(entry.stream.key) is not entry:
            return
        weight = entry.version * self.decider.event_weight + _ENTRY_WEIGHT
        self._weight += weight - entry.weight
        entry.weight = weight
        while self._weight > CACHED_EVENTS and len(self._entries) > 200:
            self._evict(next(iter(self._entries)))

    def _rest(self, *keys: str) -> None:
        self._at_rest.update((key, None) for key in keys if key in self._entries)
        while len(self._at_rest) > CACHED_AT_REST:
            self._evict(next(iter(self._at_rest)))

    def _evict(self, key: str) -> None:
        self._weight -= self._entries.pop(key).weight
        self._at_rest.pop(key, None)
