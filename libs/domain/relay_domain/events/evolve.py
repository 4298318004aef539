"""TODO: what this module holds."""

from datetime import datetime

from relay_domain.events.state import Trigger
from relay_proto.events.events import TriggerFailed, TriggerFired
from relay_proto.events.views import TriggerFiring

KEPT_FIRINGS = 20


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
