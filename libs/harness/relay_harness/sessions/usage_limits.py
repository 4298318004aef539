"""A vendor's usage limit or rate limit, as a live agent meets it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

_CLOCK_TIME = re.compile(
    r"resets (?:at )?(?:(?P<day>[A-Z][a-z]{2} \d+),? (?:at )?)?"
    r"(?P<hour>\d+)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)",
    re.IGNORECASE,
)


class UsageLimit(NamedTuple):
    said: str
    """The vendor's own words."""
    resets_at: datetime | None = None


def reset_time_shown(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Read a local time such as "resets 3:40pm" or "resets Jan 3, 3pm" off a CLI's screen.

    It is the next such time, plus a minute for the seconds that are not shown.
    """
    if not (found := _CLOCK_TIME.search(text)):
        return None
    local = now.astimezone(zone)
    days = [local + timedelta(days=ahead) for ahead in (0, 1)]
    dates = (
        [f"{found['day']} {year}" for year in (local.year, local.year + 1)]
        if found["day"]
        else [f"{day:%b %d %Y}" for day in days]
    )
    clock = f"{found['hour']}:{found['minute'] or 0} {found['half']}"
    for date in dates:
        with suppress(ValueError):
            at = datetime.strptime(f"{date} {clock}", "%b %d %Y %I:%M %p").replace(tzinfo=zone)
            if (reset := at.astimezone(UTC) + timedelta(minutes=1)) > now:
                return reset
    return None
