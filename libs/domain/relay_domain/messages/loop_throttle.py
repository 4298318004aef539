"""Two agents that keep answering each other are slowed, and then held."""

from datetime import datetime, timedelta

from relay_proto.limits import limits
from relay_proto.model import Model

FORGOTTEN_AFTER = timedelta(minutes=10)
"""An answer that took this long came of real work, and the count begins anew."""
SLOWING = timedelta(seconds=0.25)
"""For each exchange past half the limit."""


class Heard(Model):
    """The last message that an agent was given from another."""

    exchanges: int
    at: datetime


def exchanges(answered: Heard | None, person_spoke_at: datetime | None, now: datetime) -> int:
    """The number of a message in its back and forth."""
    if not answered or now - answered.at > FORGOTTEN_AFTER:
        return 1
    return 1 if person_spoke_at and answered.at <= person_spoke_at else answered.exchanges + 1


def holds(count: int) -> bool:
    return count > limits().exchanges


def slowed_until(count: int, now: datetime) -> datetime | None:
    past_half = count - limits().exchanges // 2
    return now + past_half * SLOWING if past_half > 0 and not holds(count) else None
