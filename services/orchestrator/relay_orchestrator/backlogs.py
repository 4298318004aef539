"""The events that runs have not used, so that each wait of a loop need not read them all again.

It is only a cache. What is dropped, or lost with the process, is read from the log once more.
"""

from collections import deque
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import groupby, islice
from typing import NamedTuple

from relay_proto.messages import Recorded

MOST_ENTRIES = 100_000

Paths = tuple[str, ...]


class Entry(NamedTuple):
    position: int
    event_key: str
    wait_key: str


@dataclass
class Backlog:
    """Of one run and one type: its events up to a position, by the waits that they would fit."""

    shapes: frozenset[Paths]
    through: int
    lines: dict[str, deque[Entry]] = field(default_factory=dict)
    size: int = 1

    def extend(self, keyed: Mapping[str, Sequence[Recorded]], through: int) -> None:
        for key, events in keyed.items():
            line = self.lines.setdefault(key, deque())
            line += (Entry(event.position, event.key, key) for event in events)
            self.size += len(events)
        self.through = through

    def oldest(
        self, wait_keys: Iterable[str], used: Container[str], after: int, count: int
    ) -> list[Entry]:
        """Those of the first `count` events. One that fits several waits has an entry for each."""
        lines = [self.lines[key] for key in wait_keys if key in self.lines]
        for line in lines:
            while line and line[0].event_key in used:
                line.popleft()
        left = (e for e in merge(*lines) if e.position > after and e.event_key not in used)
        events = groupby(left, key=lambda entry: entry.position)
        return [entry for _, entries in islice(events, count) for entry in entries]


class Backlogs:
    """By the position of a run's start, which no later run of the same id has."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str], Backlog] = {}
        self._size = 0

    def take(self, since: int, event_type: str, shapes: frozenset[Paths]) -> Backlog:
        """It is the caller's until it is put back, so one that a fault cut short is not kept."""
        kept = self._drop((since, event_type))
        if kept and shapes <= kept.shapes:
            return kept
        return Backlog(shapes | kept.shapes if kept else shapes, through=since)

    def put_back(self, since: int, event_type: str, backlog: Backlog) -> None:
        self._drop((since, event_type))
        self._kept[since, event_type] = backlog
        self._size += backlog.size
        while self._size > MOST_ENTRIES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: tuple[int, str]) -> Backlog | None:
        if kept := self._kept.pop(key, None):
            self._size -= kept.size
        return kept
