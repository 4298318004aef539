"""Attempts as bars, in percent of the time that they span together."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from relay_domain.runs.state import Attempt

THINNEST = 0.6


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
        width = max(self.seconds_of(attempt) * scale, THINNEST)
        left = min((attempt.started_at - self.start).total_seconds() * scale, 100 - width)
        return Bar(round(left, 2), round(width, 2))
