"""The rules of a trigger. An event is first matched, which puts it in line, and then fired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from relay_domain.events import payloads
from relay_domain.events.schedule import next_tick, schedule_faults
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import Attention, Decider, Wake
from relay_proto.errors import Fault, InvalidRequest, NameTaken, NotFound, RelayError
from relay_proto.events.triggers import (
    TICK,
    TRIGGER,
    AddTrigger,
    Cause,
    Firing,
    RemoveTrigger,
    TriggerAdded,
    TriggerFailed,
    TriggerFired,
    TriggerMatched,
    TriggerRemoved,
    TriggerScheduled,
    TriggerSpec,
    TriggerView,
)
from relay_proto.model import Model
from relay_proto.streams import Command, Done, Event

MAX_WAITING, KEPT_FIRINGS, MAX_ERROR_CHARACTERS = 10_000, 20, 2000
FIRE_AGAIN_AFTER = timedelta(seconds=2)
"""A firing follows its match at once. This covers a crash in between, and a cap."""


class Overtaken(RelayError):
    """Another replica has settled that firing, or the trigger is gone."""

    code, status = "OVERTAKEN", 409


class Match(Command[Done]):
    added_version: int
    cause: Cause
    event: Content


class Settle(Command[Done]):
    """Of the firing that is first in line."""

    outcome: TriggerFired | TriggerFailed


@dataclass
class Trigger:
    spec: TriggerSpec
    added_at: datetime
    added_version: int
    version: int
    removed: bool = False
    next_at: datetime | None = None
    waiting: dict[str, TriggerMatched] = field(default_factory=dict)
    unended: list[str] = field(default_factory=list)
    """The runs that count towards its cap whenever they are open."""
    fired: int = 0
    failed: int = 0
    recent: list[Firing] = field(default_factory=list)

    @property
    def first_in_line(self) -> TriggerMatched | None:
        return next(iter(self.waiting.values()), None)

    def view(self) -> TriggerView:
        return TriggerView(
            **dict(self.spec),
            added_at=self.added_at,
            next_at=self.next_at,
            fired=self.fired,
            failed=self.failed,
            waiting=len(self.waiting),
            recent=tuple(self.recent),
        )


class TriggerDecider(Decider[Trigger]):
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
            case Match() if live and live.added_version == command.added_version:
                return _match(live, command.cause, command.event.value)
            case Settle():
                first = live and live.first_in_line
                if not first or first.cause != command.outcome.cause:
                    raise Overtaken("That firing is not first in line.")
                return [command.outcome]
            case Wake() if live and live.next_at and live.next_at <= now:
                return _tick(live, live.next_at, now)
        return []

    def evolve(self, state: Trigger | None, event: Event, at: datetime) -> Trigger:
        version = state.version + 1 if state else 1
        if isinstance(event, TriggerAdded):
            return Trigger(event.spec, at, added_version=version, version=version)
        assert state, "a trigger's first event is TriggerAdded"
        state.version = version
        match event:
            case TriggerScheduled():
                state.next_at = event.next_at
            case TriggerMatched():
                payload = event.payload.detached()
                state.waiting[event.cause.key] = TriggerMatched(cause=event.cause, payload=payload)
            case TriggerFired() | TriggerFailed():
                _settled(state, event, at)
            case TriggerRemoved():
                state.removed, state.next_at, state.waiting = True, None, {}
        return state

    def answer(self, state: Trigger, command: Command[Any], events: Sequence[Event]) -> Model:
        return state.view() if isinstance(command, AddTrigger) else Done()

    def attention(self, state: Trigger, now: datetime) -> Attention:
        times = filter(None, (state.next_at, now + FIRE_AGAIN_AFTER if state.waiting else None))
        return Attention(min(times, default=None), closed=state.removed, paused=True)


def failure(cause: Cause, error: object) -> TriggerFailed:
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


def _match(trigger: Trigger, cause: Cause, event: Mapping[str, Any]) -> list[Event]:
    if cause.key in trigger.waiting:
        return []
    if len(trigger.waiting) >= MAX_WAITING:
        return [failure(cause, f"{MAX_WAITING:,} firings were waiting already.")]
    try:
        payload = Content.of(payloads.payload(trigger.spec, event))
    except InvalidRequest as error:
        return [failure(cause, error)]
    return [TriggerMatched(cause=cause, payload=payload)]


def _tick(trigger: Trigger, due: datetime, now: datetime) -> list[Event]:
    """However many ticks a downtime has swallowed, it fires once, for the first of them."""
    time, name = f"{due:%FT%TZ}", trigger.spec.name
    cause = Cause(key=f"tick/{time}", type=TICK, source=f"/triggers/{name}", id=time)
    event = {"specversion": "1.0", "time": time} | cause.model_dump(
        include={"type", "source", "id"}
    )
    if trigger.waiting:
        outcome: list[Event] = [failure(cause, "The one before it was still waiting to fire.")]
    else:
        outcome = _match(trigger, cause, event)
    return [*outcome, *_schedule(trigger.spec, now)]


def _settled(trigger: Trigger, event: TriggerFired | TriggerFailed, at: datetime) -> None:
    cause = event.cause
    trigger.waiting.pop(cause.key, None)
    if isinstance(event, TriggerFired):
        trigger.fired += 1
        if event.run_id and trigger.spec.max_concurrent:
            ended = set(event.ended)
            trigger.unended = [*(id for id in trigger.unended if id not in ended), event.run_id]
    else:
        trigger.failed += 1
    firing = Firing(
        time=at,
        status="fired" if isinstance(event, TriggerFired) else "failed",
        event_type=cause.type,
        event_source=cause.source,
        event_id=cause.id,
        **event.model_dump(include={"run_id", "message_id", "error"}),
    )
    trigger.recent = [firing, *trigger.recent[: KEPT_FIRINGS - 1]]
