"""The loop throttle, which slows and then holds two agents that keep answering each other.

Each message between two agents has an exchange number: its position in an unbroken chain of
answers. Past half of `limits().exchanges`, messages are delayed. Past that limit, messages are held
until a person writes to the recipient.
"""

from datetime import datetime, timedelta

from relay_proto.limits import limits
from relay_proto.model import Model

EXCHANGE_EXPIRY = timedelta(minutes=10)
"""A slower answer than this is taken as a sign of real work, so the count starts again."""
DELAY_PER_EXCHANGE = timedelta(seconds=0.25)
"""The delay that each exchange past half the limit adds."""


class LastExchange(Model):
    """The last message that an agent was given from another agent."""

    exchanges: int  # The exchange number of that message.
    at: datetime


def exchange_number(
    answered: LastExchange | None, person_spoke_at: datetime | None, now: datetime
) -> int:
    """Return a new message's exchange number, given the message that it answers."""
    if not answered or now - answered.at > EXCHANGE_EXPIRY:
        return 1
    if person_spoke_at and answered.at <= person_spoke_at:
        return 1
    return answered.exchanges + 1


def is_over_limit(count: int) -> bool:
    """Return whether a message with this exchange number is held."""
    return count > limits().exchanges


def slowed_until(count: int, now: datetime) -> datetime | None:
    """Return the time before which a message with this exchange number is not delivered."""
    past_half = count - limits().exchanges // 2
    return (
        now + past_half * DELAY_PER_EXCHANGE if past_half > 0 and not is_over_limit(count) else None
    )
