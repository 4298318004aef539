"""A workspace's plan. A Relay is counted in the append that creates it, so the count is exact."""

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
    plan: Plan = "developer"
    allowance: int = 3
    month: str = ""
    """In which a Relay was last counted."""
    counted: int = 0

    def used(self, now: datetime) -> int:
        return self.counted if self.month == _month(now) else 0

    def view(self, now: datetime) -> PlanView:
        return PlanView(plan=self.plan, allowance=self.allowance, used=self.used(now))

    def require_developer(self, what: str) -> None:
        if self.plan != "developer":
            raise PlanRequired(f"The Starter plan has no {what}. To change it: {_UPGRADE}.")


class PlanDecider(Decider[WorkspacePlan]):
    category = PLAN
    state_type = WorkspacePlan

    def decide(
        self, state: WorkspacePlan | None, command: Command[Any], now: datetime
    ) -> list[Event]:
        account = state or WorkspacePlan()
        if isinstance(command, SetPlan):
            plan, allowance = command.request.plan, command.request.allowance
            return [
                PlanSet(plan=plan, allowance=account.allowance if allowance is None else allowance)
            ]
        if not isinstance(command, CreateRelay):
            account.require_developer("templates or presets")
        elif account.plan == "starter":
            return _count_relay(account, command, now)
        return [] if state else [PlanSet(plan=account.plan, allowance=account.allowance)]

    def evolve(self, state: WorkspacePlan | None, event: Event, at: datetime) -> WorkspacePlan:
        account = state or WorkspacePlan()
        if isinstance(event, PlanSet):
            account.plan, account.allowance = event.plan, event.allowance
        else:
            account.month, account.counted = _month(at), account.used(at) + 1
        return account


def _count_relay(account: WorkspacePlan, command: CreateRelay, now: datetime) -> list[Event]:
    if command.setup.moderator:
        account.require_developer("moderator")
    if account.used(now) >= account.allowance:
        raise AllowanceUsed(
            f"This month's allowance of {account.allowance} Relays is used up, and those that "
            f"exist keep working. Wait for the next month (UTC), or run {_UPGRADE}."
        )
    return [RelayCounted(relay_id=command.relay_id)]


def _month(time: datetime) -> str:
    return f"{time:%Y-%m}"
