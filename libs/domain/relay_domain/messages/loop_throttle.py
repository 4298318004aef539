"""Two agents that keep answering each other are slowed, and then held."""

from datetime import datetime, timedelta

from relay_proto.limits import limits
from relay_proto.model import Model

EXCHANGE_EXPIRY = timedelta(minutes=10)
"""An answer that took this long came of real work, and the count begins anew."""
DELAY_PER_EXCHANGE = timedelta(seconds=0.25)
"""For each exchange past half the limit."""


class LastExchange(Model):
    """The last message that an agent was given from another."""

    exchanges: int
    at: datetime


def exchange_number(
    answered: LastExchange | None, person_spoke_at: datetime | None, now: datetime
) -> int:
    """The number of a message in its back and forth."""
    if not answered or now - answered.at > EXCHANGE_EXPIRY:
        return 1
    return 1 if person_spoke_at and answered.at <= person_spoke_at else answered.exchanges + 1


def is_over_limit(count: int) -> bool:
    return count > limits().exchanges


def slowed_until(count: int, now: datetime) -> datetime | None:
    past_half = count - limits().exchanges // 2
    return (
        now + past_half * DELAY_PER_EXCHANGE if past_half > 0 and not is_over_limit(count) else None
    )
