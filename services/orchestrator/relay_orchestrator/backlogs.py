"""A cache of the events that each run has not used yet, for `waits`.

A new wait looks back over all the events since its run began. With this cache, the waits of a loop
do not each read those events again. Whatever is evicted, or lost with the process, is read from the
log once more.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import merge
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from relay_proto.streams import RecordedEvent

MAX_ENTRIES = 100_000
"""The most entries that are cached, and also the most in use. So many take about 40 MB."""

Paths = tuple[str, ...]
"""The paths in an event that a wait's `match` compares."""


class BacklogEntry(NamedTuple):
    """An event, by its position and key, with the key of the waits that it would match."""

    position: int
    event_key: str
    wait_key: str


@dataclass(eq=False)
class EventBacklog:
    """One run's unused events of one type, grouped by the key of the waits that they match."""

    shapes: frozenset[Paths]
    """Each set of paths by which the events are indexed."""
    through: int
    """The position up to which the log has been read."""
    queues: dict[str, list[BacklogEntry]] = field(default_factory=dict)
    size: int = 1
    is_complete: bool = True
    """False once entries were dropped to save memory. Such a backlog is not cached."""

    def extend(self, keyed: Mapping[str, Sequence[RecordedEvent]], through: int) -> None:
        """Add a page of events, by wait key, and note how far the log has been read."""
        for key, events in keyed.items():
            queue = self.queues.setdefault(key, [])
            queue += (BacklogEntry(event.position, event.key, key) for event in events)
            self.size += len(events)
        self.through = through

    def oldest(
        self, wait_keys: Iterable[str], used: Container[str], after: int, count: int
    ) -> list[BacklogEntry]:
        """Return the entries of the oldest `count` unused events after a position.

        An event that matches several waits has an entry for each.
        """
        queues = [self.queues[key] for key in wait_keys if key in self.queues]
        for queue in queues:
            used_prefix = list(takewhile(lambda entry: entry.event_key in used, queue))
            del queue[: len(used_prefix)]
        left = (
            entry
            for entry in merge(*queues)
            if entry.position > after and entry.event_key not in used
        )
        events = groupby(left, key=lambda entry: entry.position)
        return [entry for _, entries in islice(events, count) for entry in entries]


class BacklogCache:
    """The backlogs, by event type and the position of the run's start.

    A later run with the same id has another position, so it never gets a stale backlog.
    """

    def __init__(self) -> None:
        self._cached: dict[tuple[int, str], EventBacklog] = {}
        self._size = 0
        self._borrowed: set[EventBacklog] = set()

    @contextmanager
    def borrow(
        self, since: int, event_type: str, shapes: frozenset[Paths]
    ) -> Iterator[EventBacklog]:
        """Lend a backlog to one caller. If the caller raises, the backlog is not cached again."""
        backlog = self._take((since, event_type), shapes)
        self._borrowed.add(backlog)
        try:
            yield backlog
        finally:
            self._borrowed.remove(backlog)
        if backlog.is_complete:
            self._keep((since, event_type), backlog)

    def make_room(self, backlog: EventBacklog) -> None:
        """Empty a borrowed backlog if too many entries are in use.

        Call this before the backlog grows, once its borrower is done with what it holds.
        """
        if sum(borrowed.size for borrowed in self._borrowed) > MAX_ENTRIES:
            backlog.queues = {}
            backlog.size = 1
            backlog.is_complete = False

    def _take(self, key: tuple[int, str], shapes: frozenset[Paths]) -> EventBacklog:
        cached = self._drop(key)
        if cached and shapes <= cached.shapes:
            return cached
        return EventBacklog(shapes | cached.shapes if cached else shapes, through=key[0])

    def _keep(self, key: tuple[int, str], backlog: EventBacklog) -> None:
        self._drop(key)
        self._cached[key] = backlog
        self._size += backlog.size
        while self._size > MAX_ENTRIES:
            self._drop(next(iter(self._cached)))

    def _drop(self, key: tuple[int, str]) -> EventBacklog | None:
        if cached := self._cached.pop(key, None):
            self._size -= cached.size
        return cached
