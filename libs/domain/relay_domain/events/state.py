"""TODO: what this module holds."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_proto.events.events import TriggerMatched
from relay_proto.events.values import TriggerSpec
from relay_proto.events.views import TriggerFiring, TriggerView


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
    recent: list[TriggerFiring] = field(default_factory=list)

    @property
    def next_firing(self) -> TriggerMatched | None:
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
