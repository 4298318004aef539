"""Applies each event to a trigger's state."""

from datetime import datetime

from relay_domain.events.state import Trigger
from relay_proto.events.events import (
    TriggerAdded,
    TriggerFailed,
    TriggerFired,
    TriggerMatched,
    TriggerRemoved,
    TriggerScheduled,
)
from relay_proto.events.views import TriggerFiring
from relay_proto.streams import Event

KEPT_FIRINGS = 20


def evolve(trigger: Trigger | None, event: Event, at: datetime) -> Trigger:
    """Apply an event to the trigger in place, and return the trigger."""
    version = trigger.version + 1 if trigger else 1
    if isinstance(event, TriggerAdded):
        return Trigger(event.spec, at, added_version=version, version=version)
    assert trigger, "a trigger's first event is TriggerAdded"
    trigger.version = version
    match event:
        case TriggerScheduled():
            trigger.next_at = event.next_at
        case TriggerMatched():
            payload = event.payload.detached()
            trigger.waiting[event.cause.key] = TriggerMatched(cause=event.cause, payload=payload)
        case TriggerFired() | TriggerFailed():
            _record_firing(trigger, event, at)
        case TriggerRemoved():
            trigger.removed = True
            trigger.next_at = None
            trigger.waiting = {}
    return trigger


def _record_firing(trigger: Trigger, event: TriggerFired | TriggerFailed, at: datetime) -> None:
    cause = event.cause
    trigger.waiting.pop(cause.key, None)
    if isinstance(event, TriggerFired):
        trigger.fired += 1
        if event.run_id and trigger.spec.max_concurrent:
            ended = set(event.ended)
            trigger.unended = [*(id for id in trigger.unended if id not in ended), event.run_id]
    else:
        trigger.failed += 1
    firing = TriggerFiring(
        time=at,
        status="fired" if isinstance(event, TriggerFired) else "failed",
        event_type=cause.type,
        event_source=cause.source,
        event_id=cause.id,
        **event.model_dump(include={"run_id", "message_id", "error"}),
    )
    trigger.recent = [firing, *trigger.recent[: KEPT_FIRINGS - 1]]
