"""An agent's wait for a usage limit to reset."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from relay_harness.sessions.usage_limits import UsageLimit

FIRST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(minutes=30)
"""For a vendor that names no reset time. The pause doubles each time that the limit still holds."""
SHORTEST_PAUSE = timedelta(seconds=1)


@dataclass(frozen=True)
class LimitWait:
    reason: str
    until: datetime
    unanswered: str | None = None
    """The input of the turn that the limit cut off. Some CLIs drop it from their conversation."""
    next_pause: timedelta = FIRST_PAUSE


def wait_for(
    limit: UsageLimit, unanswered: str | None, last: LimitWait | None, now: datetime
) -> LimitWait:
    """Plan the wait. `last` is the one before it, if no turn has got through since."""
    pause = last.next_pause if last else FIRST_PAUSE
    # A reset time that has passed is no better than none, if the limit holds even so.
    is_stale = last and limit.resets_at and limit.resets_at <= now
    until = limit.resets_at if limit.resets_at and not is_stale else now + pause
    return LimitWait(
        reason=f"It has reached a usage limit: {limit.said}",
        until=max(until, now + SHORTEST_PAUSE),
        unanswered=last.unanswered if last else unanswered,
        next_pause=min(2 * pause, LONGEST_PAUSE),
    )
