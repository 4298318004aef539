"""The state of a trigger: its definition, its queue of firings, and its latest outcomes."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_proto.events.events import TriggerMatched
from relay_proto.events.values import TriggerSpec
from relay_proto.events.views import TriggerFiring, TriggerView


@dataclass
class Trigger:
    """Everything that is known of a trigger, since it was last added."""

    spec: TriggerSpec
    added_at: datetime
    added_version: int
    """The stream's version when the trigger was added. A removed name can be added again."""
    version: int
    removed: bool = False
    next_at: datetime | None = None
    """When the schedule is next due."""
    waiting: dict[str, TriggerMatched] = field(default_factory=dict)
    """The queue of matched events that have not fired yet, by the key of each cause."""
    unended: list[str] = field(default_factory=list)
    """The runs that count towards `max_concurrent` whenever they are open."""
    fired: int = 0
    failed: int = 0
    recent: list[TriggerFiring] = field(default_factory=list)
    """The latest firings, the newest first."""

    @property
    def next_firing(self) -> TriggerMatched | None:
        """The matched event that has waited longest."""
        return next(iter(self.waiting.values()), None)

    def view(self) -> TriggerView:
        """Return the trigger as callers see it."""
        return TriggerView(
            **dict(self.spec),
            added_at=self.added_at,
            next_at=self.next_at,
            fired=self.fired,
            failed=self.failed,
            waiting=len(self.waiting),
            recent=tuple(self.recent),
        )
