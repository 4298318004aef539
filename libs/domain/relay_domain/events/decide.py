"""The trigger decider, and the cron arithmetic of schedules.

A matching event, or a tick of the schedule, is first queued. The orchestrator then fires the queue
in order, and records each outcome with `SettleFiring`.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from relay_domain.events import payloads
from relay_domain.events.evolve import evolve
from relay_domain.events.state import Trigger
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import Decider, StreamSchedule, Wake
from relay_proto.errors import InvalidRequest, NameTaken, NotFound, RelayError
from relay_proto.events.commands import AddTrigger, RemoveTrigger
from relay_proto.events.events import (
    TriggerAdded,
    TriggerFailed,
    TriggerFired,
    TriggerMatched,
    TriggerRemoved,
    TriggerScheduled,
)
from relay_proto.events.values import TICK_TYPE, TRIGGER, TriggerCause, TriggerSpec
from relay_proto.faults import Fault, did_you_mean
from relay_proto.model import Model
from relay_proto.streams import Command, Done, Event

MAX_WAITING = 10_000
MAX_ERROR_CHARACTERS = 2000
FIRE_AGAIN_AFTER = timedelta(seconds=2)
"""When a queued firing is tried again, after a crash or while `max_concurrent` holds it."""


class FiringSuperseded(RelayError):
    """Another replica has settled that firing, or the trigger is gone."""

    code = "OVERTAKEN"
    status = 409


class MatchEvent(Command[Done]):
    """Queue a firing for an event that matches the trigger."""

    added_version: int
    """The version of the trigger that was matched. If it was added anew since, nothing happens."""
    cause: TriggerCause
    event: Content


class SettleFiring(Command[Done]):
    """Record the outcome of the firing that is first in the queue."""

    outcome: TriggerFired | TriggerFailed


class TriggerDecider(Decider[Trigger]):
    """Adds and removes a trigger, queues its firings, and records their outcomes."""

    category = TRIGGER
    state_type = Trigger

    def decide(self, state: Trigger | None, command: Command[Any], now: datetime) -> list[Event]:
        live = None if not state or state.removed else state
        match command:
            case AddTrigger():
                return _add(live, command.spec, now)
            case RemoveTrigger() if live:
                return [TriggerRemoved(name=command.name)]
            case RemoveTrigger():
                raise NotFound(f"There is no trigger {command.name!r}. See `relay trigger list`.")
            case MatchEvent() if live and live.added_version == command.added_version:
                return _match(live, command.cause, command.event.value)
            case SettleFiring():
                first = live and live.next_firing
                if not first or first.cause != command.outcome.cause:
                    raise FiringSuperseded("That firing is not first in line.")
                return [command.outcome]
            case Wake() if live and live.next_at and live.next_at <= now:
                return _tick(live, live.next_at, now)
        return []

    def evolve(self, state: Trigger | None, event: Event, at: datetime) -> Trigger:
        return evolve(state, event, at)

    def answer(self, state: Trigger, command: Command[Any], events: Sequence[Event]) -> Model:
        return state.view() if isinstance(command, AddTrigger) else Done()

    def schedule(self, state: Trigger, now: datetime) -> StreamSchedule:
        times = [state.next_at] if state.next_at else []
        if state.waiting:
            times.append(now + FIRE_AGAIN_AFTER)
        return StreamSchedule(min(times, default=None), closed=state.removed, paused=True)


def firing_failure(cause: TriggerCause, error: object) -> TriggerFailed:
    """Return the event for a firing that has failed, with its error cut to a storable size."""
    return TriggerFailed(cause=cause, error=jsontext.clean(str(error))[:MAX_ERROR_CHARACTERS])


def _add(live: Trigger | None, spec: TriggerSpec, now: datetime) -> list[Event]:
    if live:
        raise NameTaken(f"There is a trigger {spec.name!r}. Remove it, or choose another name.")
    faults = payloads.text_faults(spec.text) if spec.text else []
    faults += payloads.type_faults(spec.on) if spec.on else []
    faults += schedule_faults(spec.cron, spec.tz, now) if spec.cron else []
    if len(spec.encode()) > 64 * 1024:
        faults.append(Fault(path="", message="It takes over 64 KiB. Shorten its values."))
    if faults:
        raise InvalidRequest("The trigger has faults:", faults)
    return [TriggerAdded(spec=spec), *_schedule(spec, now)]


def _schedule(spec: TriggerSpec, now: datetime) -> list[Event]:
    return [TriggerScheduled(next_at=next_tick(spec.cron, spec.tz, now))] if spec.cron else []


def _match(trigger: Trigger, cause: TriggerCause, event: Mapping[str, Any]) -> list[Event]:
    if cause.key in trigger.waiting:
        return []
    if len(trigger.waiting) >= MAX_WAITING:
        return [firing_failure(cause, f"{MAX_WAITING:,} firings were waiting already.")]
    try:
        payload = Content.of(payloads.build_payload(trigger.spec, event))
    except InvalidRequest as error:
        return [firing_failure(cause, error)]
    return [TriggerMatched(cause=cause, payload=payload)]


def _tick(trigger: Trigger, due: datetime, now: datetime) -> list[Event]:
    """Queue one firing for a due schedule, even if a downtime has covered several ticks."""
    time = f"{due:%FT%TZ}"
    name = trigger.spec.name
    cause = TriggerCause(key=f"tick/{time}", type=TICK_TYPE, source=f"/triggers/{name}", id=time)
    event = {"specversion": "1.0", "time": time} | cause.model_dump(
        include={"type", "source", "id"}
    )
    if trigger.waiting:
        outcome: list[Event] = [
            firing_failure(cause, "The one before it was still waiting to fire.")
        ]
    else:
        outcome = _match(trigger, cause, event)
    return [*outcome, *_schedule(trigger.spec, now)]


_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(cron: str, zone: str | None, after: datetime) -> datetime | None:
    """Return when a cron expression is next due after `after`, or None if it never is.

    A time of day that the clocks skip is due as they jump. A time that they repeat is due once.
    """
    ticks = CronSim(
        _CRON_ALIASES.get(cron.lower(), cron), after.astimezone(ZoneInfo(zone or "UTC"))
    )
    # In the repeated hour, the next tick by the wall clock may have passed already.
    in_utc = (tick.astimezone(UTC) for tick in ticks)
    return next((tick for tick in in_utc if tick > after), None)


def schedule_faults(cron: str, zone: str | None, now: datetime) -> list[Fault]:
    """Return what is wrong with a cron expression or its time zone."""
    if zone and zone not in (zones := available_timezones()):
        hint = did_you_mean(zone, zones) or " Give one such as Europe/Paris."
        return [Fault(path="tz", message=f"There is no time zone {zone!r}.{hint}")]
    if cron.startswith("@") and cron.lower() not in _CRON_ALIASES:
        return [
            Fault(path="cron", message=f"Give five fields, or one of {', '.join(_CRON_ALIASES)}.")
        ]
    try:
        problem = None if next_tick(cron, zone, now) else "It is never due"
    except (CronSimError, ValueError) as error:
        problem = str(error)
    advice = "Give minute, hour, day of month, month and day of week, as in '30 9 * * mon-fri'."
    return [Fault(path="cron", message=f"{problem}. {advice}")] if problem else []
