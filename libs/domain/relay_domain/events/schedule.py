"""When a cron expression is next due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from relay_proto.errors import Fault, did_you_mean

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(cron: str, zone: str | None, after: datetime) -> datetime | None:
    """A time of day that the clocks skip is due as they jump, and one that they repeat, once."""
    ticks = CronSim(_ALIASES.get(cron.lower(), cron), after.astimezone(ZoneInfo(zone or "UTC")))
    # In the repeated hour, the next tick by the wall clock may have passed already.
    return next((t for tick in ticks if (t := tick.astimezone(UTC)) > after), None)


def schedule_faults(cron: str, zone: str | None, now: datetime) -> list[Fault]:
    if zone and zone not in (zones := available_timezones()):
        hint = did_you_mean(zone, zones) or " Give one such as Europe/Paris."
        return [Fault(path="tz", message=f"There is no time zone {zone!r}.{hint}")]
    if cron.startswith("@") and cron.lower() not in _ALIASES:
        return [Fault(path="cron", message=f"Give five fields, or one of {', '.join(_ALIASES)}.")]
    try:
        problem = None if next_tick(cron, zone, now) else "It is never due"
    except (CronSimError, ValueError) as error:
        problem = str(error)
    advice = "Give minute, hour, day of month, month and day of week, as in '30 9 * * mon-fri'."
    return [Fault(path="cron", message=f"{problem}. {advice}")] if problem else []
