"""Cost over time, as a column for each hour or day."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from math import fsum
from typing import Literal, NamedTuple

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


def beginning(period: Period, now: datetime) -> datetime:
    """Columns begin on round times of UTC, and the last one holds `now`."""
    number, length = _COLUMNS[period]
    return now - (now - _EPOCH) % length - (number - 1) * length


def draw(by_hour: Mapping[datetime, float], period: Period, now: datetime) -> Chart:
    (number, length), start = _COLUMNS[period], beginning(period, now)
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
