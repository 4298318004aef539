"""The geometry of the console's three pictures: a flow's graph, a run's timeline, and a cost chart.

These functions are pure, and only say where each shape goes. The templates turn that into SVG.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import fsum
from statistics import fmean
from typing import Literal, NamedTuple

from relay_domain.runs.state import Attempt
from relay_flows.graph import Node

# The graph's measures, in pixels.
BOX_WIDTH = 148
BOX_HEIGHT = 46
COLUMN_GAP = 40
ROW_GAP = 14
MARGIN = 8
ARROW_LENGTH = 6

# In percent. These keep an instant attempt, and a small cost beside a large one, in sight.
MIN_BAR_WIDTH = 0.6
MIN_COLUMN_HEIGHT = 2

Period = Literal["day", "week", "month"]
HOUR = timedelta(hours=1)
# The number of columns in the chart of each period, and the time that one column covers.
_CHART_COLUMNS: dict[Period, tuple[int, timedelta]] = {
    "day": (24, HOUR),
    "week": (28, 6 * HOUR),
    "month": (30, 24 * HOUR),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Box(NamedTuple):
    """A node of the graph, with its top left corner."""

    node: Node
    x: int
    y: int


class Edge(NamedTuple):
    """A line from one column of the graph to the next, as an SVG path."""

    path: str
    is_route: bool = False
    ends_at_box: bool = True
    """False for the part of a long edge that only crosses a column."""


class GraphDrawing(NamedTuple):
    """A flow's graph, in columns from left to right."""

    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


@dataclass(eq=False)
class _Slot:
    """A place in a column: a box, or with no node, a lane by which a box's long edges pass."""

    node: Node | None
    column: int
    sources: list[tuple["_Slot", bool]] = field(default_factory=list)
    """The slots that lead here, each with whether it does so by a route."""
    middle: float = 0

    @property
    def height(self) -> int:
        return BOX_HEIGHT if self.node else 0

    @property
    def left(self) -> int:
        return MARGIN + self.column * (BOX_WIDTH + COLUMN_GAP)


def draw_graph(nodes: Sequence[Node]) -> GraphDrawing:
    """Lay out nodes that are in topological order. An edge from outside `nodes` is left out."""
    columns = _assign_columns(nodes)
    for column in columns:
        _place_vertically(column)
    slots = [slot for column in columns for slot in column]
    top = min(slot.middle - slot.height / 2 for slot in slots)
    for slot in slots:
        slot.middle += MARGIN - top
    return GraphDrawing(
        width=columns[-1][0].left + BOX_WIDTH + MARGIN,
        height=round(max(slot.middle + slot.height / 2 for slot in slots)) + MARGIN,
        boxes=[
            Box(slot.node, slot.left, round(slot.middle - BOX_HEIGHT / 2))
            for slot in slots
            if slot.node
        ],
        edges=[
            _draw_edge(source, slot, is_route)
            for slot in slots
            for source, is_route in slot.sources
        ],
    )


def _assign_columns(nodes: Sequence[Node]) -> list[list[_Slot]]:
    """Put each node one column after its last predecessor, and add lanes for long edges."""
    nodes_by_id = {node.id: node for node in nodes}
    columns: dict[int, list[_Slot]] = {}
    trails: dict[str, list[_Slot]] = {}  # Each node's box, and then its lanes, one in each column.

    def add(slot: _Slot) -> _Slot:
        columns.setdefault(slot.column, []).append(slot)
        return slot

    for node in nodes:
        # A fork has its join's name. It leads there by way of the branches, so gets no edge.
        predecessors = [
            id
            for id in sorted(node.predecessors)
            if id in trails and nodes_by_id[id].name != node.name
        ]
        column = max((trails[id][0].column + 1 for id in predecessors), default=0)
        box = add(_Slot(node, column))
        for id in predecessors:
            trail = trails[id]
            while trail[-1].column < column - 1:
                trail.append(add(_Slot(None, trail[-1].column + 1, [(trail[-1], False)])))
            is_route = id in node.routed_from and not nodes_by_id[id].is_fork
            box.sources.append((trail[column - 1 - trail[0].column], is_route))
        trails[node.id] = [box]
    return [columns[number] for number in sorted(columns)]


def _place_vertically(column: list[_Slot]) -> None:
    """Put each slot as near to the level of its sources as the other slots allow."""
    ideal = {slot: fmean([source.middle for source, _ in slot.sources] or [0]) for slot in column}
    column.sort(key=lambda slot: ideal[slot])
    first_free = float("-inf")
    for slot in column:
        slot.middle = max(ideal[slot], first_free + slot.height / 2)
        first_free = slot.middle + slot.height / 2 + ROW_GAP
    # Slots were only ever pushed down, so center the column again.
    mean_shift = fmean(slot.middle - ideal[slot] for slot in column)
    for slot in column:
        slot.middle -= mean_shift


def _draw_edge(source: _Slot, target: _Slot, is_route: bool) -> Edge:
    start_x = source.left + BOX_WIDTH
    start_y = round(source.middle)
    bend_x = target.left - COLUMN_GAP // 2
    end_x = target.left if target.node else target.left + BOX_WIDTH
    end_y = round(target.middle)
    curve = (
        f"C{bend_x} {start_y} {bend_x - ARROW_LENGTH} {end_y} {target.left - ARROW_LENGTH} {end_y}"
    )
    return Edge(f"M{start_x} {start_y}{curve}H{end_x}", is_route, ends_at_box=bool(target.node))


class Bar(NamedTuple):
    """An attempt's place on a timeline, in percent of the timeline's width."""

    left: float
    width: float


class Timeline(NamedTuple):
    """The span of time in which some attempts ran."""

    start: datetime
    end: datetime
    now: datetime
    """How far an attempt that still runs has got."""

    @staticmethod
    def of(attempts: Iterable[Attempt], now: datetime) -> "Timeline":
        """Return the shortest timeline that holds all the attempts."""
        times = []
        for attempt in attempts:
            times += [attempt.started_at, attempt.ended_at or now]
        return Timeline(min(times, default=now), max(times, default=now), now)

    @property
    def seconds(self) -> float:
        """The length of the whole timeline."""
        return (self.end - self.start).total_seconds()

    def seconds_of(self, *attempts: Attempt) -> float:
        """Return how long the attempts have taken together."""
        return sum(
            ((attempt.ended_at or self.now) - attempt.started_at).total_seconds()
            for attempt in attempts
        )

    def bar(self, attempt: Attempt) -> Bar:
        """Return the bar of one attempt."""
        scale = 100 / (self.seconds or 1)
        width = max(self.seconds_of(attempt) * scale, MIN_BAR_WIDTH)
        left = min((attempt.started_at - self.start).total_seconds() * scale, 100 - width)
        return Bar(round(left, 2), round(width, 2))


class CostColumn(NamedTuple):
    """The cost of some hours, or of a day."""

    start: datetime
    cost_usd: float
    height: float
    """In percent of the highest column."""


class CostChart(NamedTuple):
    """Cost over time."""

    columns: list[CostColumn]
    total: float
    highest: float


def period_start(period: Period, now: datetime) -> datetime:
    """Return where a chart begins. Columns begin on round UTC times, and the last holds `now`."""
    count, length = _CHART_COLUMNS[period]
    last_start = now - (now - _EPOCH) % length
    return last_start - (count - 1) * length


def draw_cost_chart(by_hour: Mapping[datetime, float], period: Period, now: datetime) -> CostChart:
    """Sum hourly costs into the columns of a period that ends now."""
    count, length = _CHART_COLUMNS[period]
    start = period_start(period, now)
    costs = [0.0] * count
    for hour, cost in by_hour.items():
        index = (hour - start) // length
        if 0 <= index < count:
            costs[index] += cost
    highest = max(costs)
    columns = []
    for index, cost in enumerate(costs):
        height = max(round(100 * cost / highest), MIN_COLUMN_HEIGHT) if cost > 0 else 0
        columns.append(CostColumn(start + index * length, cost, height))
    return CostChart(columns, fsum(costs), highest)
