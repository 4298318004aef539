"""The plan decider: a workspace's plan, Starter or Developer, and its monthly allowance.

This decider also sees each command that the plan may forbid, in the same append as the command's
own stream. So the count of Relays is exact.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider
from relay_proto.errors import AllowanceUsed, PlanRequired
from relay_proto.planrelay.commands import CreateRelay, SetPlan
from relay_proto.planrelay.events import PlanSet, RelayCounted
from relay_proto.planrelay.values import PLAN, Plan
from relay_proto.planrelay.views import PlanView
from relay_proto.streams import Command, Event

_UPGRADE = "`relay workspace set --plan developer`"


@dataclass
class WorkspacePlan:
    """A workspace's plan, and how much of its allowance is used."""

    plan: Plan = "developer"
    allowance: int = 3
    """How many Relays the Starter plan may create each month."""
    month: str = ""
    """The month in which a Relay was last counted."""
    counted: int = 0

    def used(self, now: datetime) -> int:
        """Return how many Relays have been counted this month."""
        return self.counted if self.month == _month(now) else 0

    def view(self, now: datetime) -> PlanView:
        """Return the plan as callers see it."""
        return PlanView(plan=self.plan, allowance=self.allowance, used=self.used(now))

    def require_developer(self, what: str) -> None:
        """Raise `PlanRequired` on the Starter plan. `what` names the missing feature."""
        if self.plan != "developer":
            raise PlanRequired(f"The Starter plan has no {what}. To change it: {_UPGRADE}.")


class PlanDecider(Decider[WorkspacePlan]):
    """Sets the plan, counts new Relays, and refuses what the Starter plan lacks."""

    category = PLAN
    state_type = WorkspacePlan

    def decide(
        self, state: WorkspacePlan | None, command: Command[Any], now: datetime
    ) -> list[Event]:
        current = state or WorkspacePlan()
        if isinstance(command, SetPlan):
            plan = command.request.plan
            allowance = command.request.allowance
            return [
                PlanSet(plan=plan, allowance=current.allowance if allowance is None else allowance)
            ]
        if not isinstance(command, CreateRelay):
            current.require_developer("templates or presets")
        elif current.plan == "starter":
            return _count_relay(current, command, now)
        return [] if state else [PlanSet(plan=current.plan, allowance=current.allowance)]

    def evolve(self, state: WorkspacePlan | None, event: Event, at: datetime) -> WorkspacePlan:
        current = state or WorkspacePlan()
        if isinstance(event, PlanSet):
            current.plan = event.plan
            current.allowance = event.allowance
        else:
            current.counted = current.used(at) + 1  # First, since `used` compares the months.
            current.month = _month(at)
        return current


def _count_relay(current: WorkspacePlan, command: CreateRelay, now: datetime) -> list[Event]:
    if command.setup.moderator:
        current.require_developer("moderator")
    if current.used(now) >= current.allowance:
        raise AllowanceUsed(
            f"This month's allowance of {current.allowance} Relays is used up, and those that "
            f"exist keep working. Wait for the next month (UTC), or run {_UPGRADE}."
        )
    return [RelayCounted(relay_id=command.relay_id)]


def _month(time: datetime) -> str:
    return f"{time:%Y-%m}"
