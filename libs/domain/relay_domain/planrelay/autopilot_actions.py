"""What an autopilot does next. It is asked anew at each look, so a crash needs no path of its own.

An agent's cost is known when its turn ends. So none is woken while another is busy, and a budget is
overshot by one turn at most.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from relay_domain.agents.state import Agent
from relay_domain.planrelay.autopilot import Autopilot, pilots_missing
from relay_domain.planrelay.state import Duty, Relay
from relay_proto.errors import DiscussionOver
from relay_proto.planrelay.autopilot import (
    AutopilotStopped,
    AutopilotStopping,
    PilotsObserved,
    PilotsSeated,
    PilotWoken,
    StartAutopilot,
)
from relay_proto.planrelay.values import BUILDERS, OUTCOMES, BuilderSeat, RelayStatus
from relay_proto.spend import UNKNOWN_SPEND, Total, by_model
from relay_proto.streams import Event

MAX_WAKES = 3
"""For one duty. An agent may end its turn without having done it."""
LAST_TURN = timedelta(seconds=30)
"""An outcome comes in the middle of an agent's turn, and the turn's cost at its end."""
_DUE = {
    "turn": "Your turn in the discussion has come.",
    "contract": "The contract is yours to write, or to revise.",
    "review": "A contract waits for your review.",
}


@dataclass(frozen=True)
class Standing:
    """All that an autopilot needs of its Relay."""

    status: RelayStatus
    duty: Duty | None
    duty_number: int
    since: datetime
    holders: Mapping[BuilderSeat, str | None]
    concerned: BuilderSeat | None = None
    """The author, if its accepted contract is blocked by a concern that came after it."""

    @staticmethod
    def of(relay: Relay) -> "Standing":
        holders = {seat: relay.seats[seat].holder for seat in BUILDERS}
        last_act = relay.seats[relay.author].acts[1]
        is_news = any(relay.concerns[id].version > last_act for id in relay.open_concerns)
        is_blocked = relay.status == "drafting" and not relay.duty
        concerned = relay.author if is_blocked and is_news else None
        silence = relay.silence
        return Standing(relay.status, relay.duty, silence.duty, silence.since, holders, concerned)


@dataclass(frozen=True)
class Sight:
    autopilot: Autopilot
    relay: Standing
    agents: Mapping[BuilderSeat, Agent]
    """Those that have been spawned."""
    has_mail: bool
    now: datetime
    watched_since: datetime
    """An outage, or a laptop's sleep, must not count against an agent."""

    @property
    def at_rest(self) -> bool:
        return not self.has_mail and all(agent.status == "idle" for agent in self.agents.values())

    @property
    def due(self) -> Duty | None:
        duty = self.relay.duty
        return duty if duty and duty.seat in self.autopilot.started.pilots else None

    @property
    def wakes(self) -> int:
        last = self.autopilot.last_wake
        return last.attempt if last and last.duty == self.relay.duty_number else 0


class Spawn(NamedTuple):
    seat: BuilderSeat


class Release(NamedTuple):
    seat: BuilderSeat


Move = Spawn | Release | Event
"""An event is recorded once what it tells of has been done."""


def with_all_pilots(
    command: StartAutopilot, relay: Relay, last: Autopilot | None
) -> StartAutopilot:
    if relay.status in OUTCOMES:
        way_on = "" if relay.status == "cancelled" else " To reopen it: `relay planrelay rounds`."
        raise DiscussionOver(f"The Relay is {relay.status}, so nothing is due.{way_on}")
    by_hand = {name for name, seat in relay.seats.items() if seat.holder and not seat.on_autopilot}
    kept = (
        {seat: one for seat, one in last.started.pilots.items() if seat not in by_hand}
        if last
        else {}
    )
    pilots = kept | command.pilots
    if missing := [seat for seat in BUILDERS if not pilots or seat not in {*pilots, *by_hand}]:
        raise pilots_missing(missing)
    ids = {seat: command.agent_ids[seat] for seat in pilots}
    return command.model_copy(update={"pilots": pilots, "agent_ids": ids})


def next_move(sight: Sight) -> Move | None:
    autopilot, agents = sight.autopilot, sight.agents
    if autopilot.state == "stopped":
        return None
    if (observed := _observed(agents)) != autopilot.observed:
        return observed
    if autopilot.state == "stopping":
        live = [Release(seat) for seat, agent in agents.items() if agent.is_live]
        return (
            AutopilotStopped()
            if all(a.ended_at for a in agents.values())
            else next(iter(live), None)
        )
    if stop := _outcome(sight) or _lost_agent(sight) or _over_budget(sight) or _gave_up(sight):
        return stop
    if autopilot.state == "starting":
        absent = (Spawn(seat) for seat in autopilot.started.pilots if seat not in agents)
        return next(absent, None) or PilotsSeated()
    if sight.due and sight.at_rest:
        return PilotWoken(
            seat=sight.due.seat, duty=sight.relay.duty_number, attempt=sight.wakes + 1
        )
    author = sight.relay.concerned
    if author and author in autopilot.started.pilots and sight.at_rest and not sight.wakes:
        return PilotWoken(seat=author, duty=sight.relay.duty_number, attempt=1)
    return None


def wake_text(duty: Duty | None, attempt: int) -> str:
    again = "You ended your turn, and this is still not done. " * (attempt > 1)
    news = _DUE[duty.kind] if duty else "A concern blocks the agreement on your contract."
    return f"{again}{news} Call `get_task`, and do what its `next_action` says."


def _observed(agents: Mapping[BuilderSeat, Agent]) -> PilotsObserved:
    return PilotsObserved(
        spend=tuple(by_model(spend for agent in agents.values() for spend in agent.spend_so_far)),
        blocked={seat: str(a.reason) for seat, a in agents.items() if a.status == "blocked"},
    )


def _outcome(sight: Sight) -> AutopilotStopping | None:
    relay = sight.relay
    is_over = relay.status == "cancelled" or sight.at_rest or sight.now > relay.since + LAST_TURN
    if relay.status in OUTCOMES and is_over:
        return AutopilotStopping(cause="finished", reason=f"The Relay is {relay.status}.")
    return None


def _lost_agent(sight: Sight) -> AutopilotStopping | None:
    autopilot = sight.autopilot
    for seat, agent in sight.agents.items() if sight.relay.status not in OUTCOMES else ():
        if not agent.is_live:
            why = f"{agent.name} has ended. {agent.releasing or agent.reason}"
            return AutopilotStopping(cause="failed", reason=f"{why} {_see(agent)}")
        is_replaced = sight.relay.holders[seat] != autopilot.started.agent_ids[seat]
        if autopilot.state == "running" and is_replaced:
            return AutopilotStopping(cause="owner", reason=f"The owner invited another {seat}.")
    return None


def _over_budget(sight: Sight) -> AutopilotStopping | None:
    budget, spend = sight.autopilot.started.options.max_budget_usd, sight.autopilot.spend
    if budget is None or sight.relay.status in OUTCOMES:
        return None
    if (cost := Total.of(spend).cost_usd or 0) >= budget:
        reason = f"It has cost ${cost:.4g}, and the budget is ${budget:.4g}."
        return AutopilotStopping(cause="budget", reason=f"{reason} Run it again with a higher one.")
    for part in sight.autopilot.observed.spend:
        if part.cost_usd is None and part.model != UNKNOWN_SPEND.model:
            reason = f"The model {part.model!r} has no known price, so no budget can be kept."
            advice = 'Give its price under "prices" in your settings.json, and run it again.'
            return AutopilotStopping(cause="budget", reason=f"{reason} {advice}")
    return None


def _gave_up(sight: Sight) -> AutopilotStopping | None:
    autopilot, due = sight.autopilot, sight.due
    if sight.relay.status in OUTCOMES:
        return None
    if due and sight.at_rest and sight.wakes >= MAX_WAKES:
        agent = sight.agents[due.seat]
        reason = f"{agent.name} was woken {MAX_WAKES} times, and gave no {due.kind}."
        return AutopilotStopping(cause="failed", reason=f"{reason} {_see(agent)}")
    # A wait for a usage limit does not count against an agent.
    resets = filter(None, (agent.limit_resets_at for agent in sight.agents.values()))
    began = max(sight.relay.since, autopilot.started_at, sight.watched_since, *resets)
    seconds = autopilot.started.options.turn_seconds
    is_waiting = autopilot.state == "starting" or not sight.at_rest
    if is_waiting and (sight.now - began).total_seconds() > seconds:
        late = [
            f"{a.name} was {a.status}. {_see(a)}"
            for a in sight.agents.values()
            if a.status != "idle"
        ]
        reason = " ".join([f"A turn passed its deadline of {seconds:g} s.", *late])
        return AutopilotStopping(cause="deadline", reason=reason)
    return None


def _see(agent: Agent) -> str:
    return f"`relay screen {agent.name}` shows its last screen."
