"""The events that runs have not used, so that each wait of a loop need not read them all again.

It is only a cache. What is dropped, or lost with the process, is read from the log once more.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import merge
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from relay_proto.streams import RecordedEvent

MAX_ENTRIES = 100_000
"""Of those that are kept, and again of those in use. So many take about 40 MB."""

Paths = tuple[str, ...]


class BacklogEntry(NamedTuple):
    position: int
    event_key: str
    wait_key: str


@dataclass(eq=False)
class EventBacklog:
    """Of one run and one type: its events up to a position, by the waits that they would fit."""

    shapes: frozenset[Paths]
    through: int
    lines: dict[str, list[BacklogEntry]] = field(default_factory=dict)
    size: int = 1
    is_whole: bool = True

    def extend(self, keyed: Mapping[str, Sequence[RecordedEvent]], through: int) -> None:
        for key, events in keyed.items():
            line = self.lines.setdefault(key, [])
            line += (BacklogEntry(event.position, event.key, key) for event in events)
            self.size += len(events)
        self.through = through

    def oldest(
        self, wait_keys: Iterable[str], used: Container[str], after: int, count: int
    ) -> list[BacklogEntry]:
        """Those of the first `count` events. One that fits several waits has an entry for each."""
        lines = [self.lines[key] for key in wait_keys if key in self.lines]
        for line in lines:
            del line[: sum(1 for _ in takewhile(lambda e: e.event_key in used, line))]
        left = (e for e in merge(*lines) if e.position > after and e.event_key not in used)
        events = groupby(left, key=lambda entry: entry.position)
        return [entry for _, entries in islice(events, count) for entry in entries]


class BacklogCache:
    """By the position of a run's start, which no later run of the same id has."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str], EventBacklog] = {}
        self._size = 0
        self._lent: set[EventBacklog] = set()

    @contextmanager
    def borrow(
        self, since: int, event_type: str, shapes: frozenset[Paths]
    ) -> Iterator[EventBacklog]:
        """It is the caller's alone, and one that a fault cut short is not kept."""
        self._lent.add(backlog := self._take((since, event_type), shapes))
        try:
            yield backlog
        finally:
            self._lent.remove(backlog)
        if backlog.is_whole:
            self._keep((since, event_type), backlog)

    def make_room(self, backlog: EventBacklog) -> None:
        """Before it grows, and once its borrower has no more use for what it holds."""
        if sum(one.size for one in self._lent) > MAX_ENTRIES:
            backlog.lines, backlog.size, backlog.is_whole = {}, 1, False

    def _take(self, key: tuple[int, str], shapes: frozenset[Paths]) -> EventBacklog:
        kept = self._drop(key)
        if kept and shapes <= kept.shapes:
            return kept
        return EventBacklog(shapes | kept.shapes if kept else shapes, through=key[0])

    def _keep(self, key: tuple[int, str], backlog: EventBacklog) -> None:
        self._drop(key)
        self._kept[key] = backlog
        self._size += backlog.size
        while self._size > MAX_ENTRIES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: tuple[int, str]) -> EventBacklog | None:
        if kept := self._kept.pop(key, None):
            self._size -= kept.size
        return kept
