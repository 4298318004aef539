"""A flow's graph in columns, from left to right."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import fsum
from statistics import fmean
from typing import Literal, NamedTuple

from relay_domain.runs.state import Attempt
from relay_flows.graph import Node

WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP, MARGIN = 148, 46, 40, 14, 8


class Box(NamedTuple):
    node: Node
    x: int
    y: int


class Edge(NamedTuple):
    path: str
    is_route: bool = False
    arrives: bool = True
    """It ends at a box, and does not just cross a column."""


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    box: tuple[int, int] = (WIDTH, HEIGHT)


@dataclass(eq=False)
class _Slot:
    """A box, or with no node, a lane in which one box's long edges pass a column."""

    node: Node | None
    column: int
    sources: list[tuple["_Slot", bool]] = field(default_factory=list)
    """Each with whether it leads here by a route."""
    middle: float = 0

    @property
    def height(self) -> int:
        return HEIGHT if self.node else 0

    @property
    def left(self) -> int:
        return MARGIN + self.column * (WIDTH + COLUMN_GAP)


def draw_graph(nodes: Sequence[Node]) -> Drawing:
    """Each node comes after its predecessors. An edge from outside `nodes` is left out."""
    columns = _in_columns(nodes)
    for column in columns:
        _stack(column)
    slots = [slot for column in columns for slot in column]
    top = min(slot.middle - slot.height / 2 for slot in slots)
    for slot in slots:
        slot.middle += MARGIN - top
    return Drawing(
        width=columns[-1][0].left + WIDTH + MARGIN,
        height=round(max(slot.middle + slot.height / 2 for slot in slots)) + MARGIN,
        boxes=[Box(s.node, s.left, round(s.middle - HEIGHT / 2)) for s in slots if s.node],
        edges=[
            _edge(source, slot, is_route) for slot in slots for source, is_route in slot.sources
        ],
    )


def _in_columns(nodes: Sequence[Node]) -> list[list[_Slot]]:
    columns: dict[int, list[_Slot]] = {}
    trails: dict[str, list[_Slot]] = {}  # A node's box, then its lanes.

    def add(slot: _Slot) -> _Slot:
        columns.setdefault(slot.column, []).append(slot)
        return slot

    for node in nodes:
        # A fork leads to its join by way of the branches.
        before = sorted(id for id in node.predecessors if id in trails)
        before = [id for id in before if (one := trails[id][0].node) and one.name != node.name]
        box = add(_Slot(node, max((trails[id][0].column + 1 for id in before), default=0)))
        for id in before:
            trail = trails[id]
            while (last := trail[-1]).column < box.column - 1:
                trail.append(add(_Slot(None, last.column + 1, [(last, False)])))
            source = trail[0].node
            is_route = id in node.routed_from and not (source and source.is_fork)
            box.sources.append((trail[box.column - 1 - trail[0].column], is_route))
        trails[node.id] = [box]
    return [columns[number] for number in sorted(columns)]


def _stack(column: list[_Slot]) -> None:
    """Each slot as near to the level of its sources as the others allow."""
    wanted = {slot: fmean([s.middle for s, _ in slot.sources] or [0]) for slot in column}
    column.sort(key=wanted.__getitem__)
    free = float("-inf")
    for slot in column:
        slot.middle = max(wanted[slot], free + slot.height / 2)
        free = slot.middle + slot.height / 2 + ROW_GAP
    pushed = fmean(slot.middle - wanted[slot] for slot in column)
    for slot in column:
        slot.middle -= pushed


def _edge(source: _Slot, target: _Slot, is_route: bool) -> Edge:
    start, bend = source.left + WIDTH, target.left - COLUMN_GAP // 2
    high, low = round(source.middle), round(target.middle)
    end = target.left if target.node else target.left + WIDTH
    curve = f"C{bend} {high} {bend - 6} {low} {target.left - 6} {low}"
    return Edge(f"M{start} {high}{curve}H{end}", is_route, arrives=bool(target.node))


MIN_BAR_WIDTH = 0.6


class Bar(NamedTuple):
    left: float
    width: float


class Timeline(NamedTuple):
    start: datetime
    end: datetime
    now: datetime
    """How far an attempt that still runs has got."""

    @staticmethod
    def of(attempts: Iterable[Attempt], now: datetime) -> "Timeline":
        times = [time for one in attempts for time in (one.started_at, one.ended_at or now)]
        return Timeline(min(times, default=now), max(times, default=now), now)

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    def seconds_of(self, *attempts: Attempt) -> float:
        return sum(
            ((one.ended_at or self.now) - one.started_at).total_seconds() for one in attempts
        )

    def bar(self, attempt: Attempt) -> Bar:
        scale = 100 / (self.seconds or 1)
        width = max(self.seconds_of(attempt) * scale, MIN_BAR_WIDTH)
        left = min((attempt.started_at - self.start).total_seconds() * scale, 100 - width)
        return Bar(round(left, 2), round(width, 2))


Period = Literal["day", "week", "month"]
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
_COLUMNS: dict[Period, tuple[int, timedelta]] = {
    "day": (24, HOUR),
    "week": (28, 6 * HOUR),
    "month": (30, DAY),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LOWEST = 2
"""So that a small cost beside a large one does not look like none."""


class Column(NamedTuple):
    start: datetime
    cost_usd: float
    height: float
    """In percent of the highest."""


class Chart(NamedTuple):
    columns: list[Column]
    total: float
    highest: float


def period_start(period: Period, now: datetime) -> datetime:
    """Columns begin on round times of UTC, and the last one holds `now`."""
    number, length = _COLUMNS[period]
    return now - (now - _EPOCH) % length - (number - 1) * length


def draw_cost_chart(by_hour: Mapping[datetime, float], period: Period, now: datetime) -> Chart:
    (number, length), start = _COLUMNS[period], period_start(period, now)
    costs = [0.0] * number
    for hour, cost in by_hour.items():
        if 0 <= (index := (hour - start) // length) < number:
            costs[index] += cost
    highest = max(costs)
    columns = [
        Column(
            start + n * length, cost, max(round(100 * cost / highest), LOWEST) if cost > 0 else 0
        )
        for n, cost in enumerate(costs)
    ]
    return Chart(columns, fsum(costs), highest)
