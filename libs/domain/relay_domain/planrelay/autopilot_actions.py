"""What an autopilot does next. It is asked anew at each look, so a crash needs no path of its own.

An agent's cost is known when its turn ends. So none is woken while another is busy, and a budget is
overshot by one turn at most.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from relay_domain.agents.state import AgentState
from relay_domain.planrelay.autopilot import Autopilot, missing_pilots_error
from relay_domain.planrelay.state import Duty, Relay
from relay_proto.errors import DiscussionOver
from relay_proto.planrelay.commands import StartAutopilot
from relay_proto.planrelay.events import (
    AutopilotStopped,
    AutopilotStopping,
    PilotsObserved,
    PilotsSeated,
    PilotWoken,
)
from relay_proto.planrelay.values import BUILDERS, FINAL_STATUSES, BuilderSeat, RelayStatus
from relay_proto.spend import UNKNOWN_SPEND, SpendTotal, sum_by_model
from relay_proto.streams import Event

MAX_WAKES = 3
"""For one duty. An agent may end its turn without having done it."""
LAST_TURN_GRACE = timedelta(seconds=30)
"""An outcome comes in the middle of an agent's turn, and the turn's cost at its end."""
_WAKE_TEXTS = {
    "turn": "Your turn in the discussion has come.",
    "contract": "The contract is yours to write, or to revise.",
    "review": "A contract waits for your review.",
}


@dataclass(frozen=True)
class ObservedRelay:
    """All that an autopilot needs of its Relay."""

    status: RelayStatus
    duty: Duty | None
    duty_number: int
    since: datetime
    holders: Mapping[BuilderSeat, str | None]
    concerned: BuilderSeat | None = None
    """The author, if its accepted contract is blocked by a concern that came after it."""

    @staticmethod
    def of(relay: Relay) -> "ObservedRelay":
        holders = {seat: relay.seats[seat].holder for seat in BUILDERS}
        last_act = relay.seats[relay.author].acts[1]
        is_news = any(relay.concerns[id].version > last_act for id in relay.open_concerns)
        is_blocked = relay.status == "drafting" and not relay.duty
        concerned = relay.author if is_blocked and is_news else None
        silence = relay.silence
        return ObservedRelay(
            relay.status, relay.duty, silence.duty, silence.since, holders, concerned
        )


@dataclass(frozen=True)
class Observation:
    autopilot: Autopilot
    relay: ObservedRelay
    agents: Mapping[BuilderSeat, AgentState]
    """Those that have been spawned."""
    has_messages: bool
    now: datetime
    watched_since: datetime
    """An outage, or a laptop's sleep, must not count against an agent."""

    @property
    def at_rest(self) -> bool:
        return not self.has_messages and all(
            agent.status == "idle" for agent in self.agents.values()
        )

    @property
    def due(self) -> Duty | None:
        duty = self.relay.duty
        return duty if duty and duty.seat in self.autopilot.started.pilots else None

    @property
    def wakes(self) -> int:
        last = self.autopilot.last_wake
        return last.attempt if last and last.duty == self.relay.duty_number else 0


class SpawnPilot(NamedTuple):
    seat: BuilderSeat


class ReleasePilot(NamedTuple):
    seat: BuilderSeat


AutopilotAction = SpawnPilot | ReleasePilot | Event
"""An event is recorded once what it tells of has been done."""


def with_all_pilots(
    command: StartAutopilot, relay: Relay, last: Autopilot | None
) -> StartAutopilot:
    if relay.status in FINAL_STATUSES:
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
        raise missing_pilots_error(missing)
    ids = {seat: command.agent_ids[seat] for seat in pilots}
    return command.model_copy(update={"pilots": pilots, "agent_ids": ids})


def next_autopilot_action(observation: Observation) -> AutopilotAction | None:
    autopilot, agents = observation.autopilot, observation.agents
    if autopilot.state == "stopped":
        return None
    if (observed := _observe_pilots(agents)) != autopilot.observed:
        return observed
    if autopilot.state == "stopping":
        live = [ReleasePilot(seat) for seat, agent in agents.items() if agent.is_live]
        return (
            AutopilotStopped()
            if all(a.ended_at for a in agents.values())
            else next(iter(live), None)
        )
    if (
        stop := _stop_for_outcome(observation)
        or _stop_for_lost_agent(observation)
        or _stop_for_budget(observation)
        or _stop_for_no_progress(observation)
    ):
        return stop
    if autopilot.state == "starting":
        absent = (SpawnPilot(seat) for seat in autopilot.started.pilots if seat not in agents)
        return next(absent, None) or PilotsSeated()
    if observation.due and observation.at_rest:
        return PilotWoken(
            seat=observation.due.seat,
            duty=observation.relay.duty_number,
            attempt=observation.wakes + 1,
        )
    author = observation.relay.concerned
    if (
        author
        and author in autopilot.started.pilots
        and observation.at_rest
        and not observation.wakes
    ):
        return PilotWoken(seat=author, duty=observation.relay.duty_number, attempt=1)
    return None


def wake_text(duty: Duty | None, attempt: int) -> str:
    again = "You ended your turn, and this is still not done. " * (attempt > 1)
    news = _WAKE_TEXTS[duty.kind] if duty else "A concern blocks the agreement on your contract."
    return f"{again}{news} Call `get_task`, and do what its `next_action` says."


def _observe_pilots(agents: Mapping[BuilderSeat, AgentState]) -> PilotsObserved:
    return PilotsObserved(
        spend=tuple(
            sum_by_model(spend for agent in agents.values() for spend in agent.spend_so_far)
        ),
        blocked={seat: str(a.reason) for seat, a in agents.items() if a.status == "blocked"},
    )


def _stop_for_outcome(observation: Observation) -> AutopilotStopping | None:
    relay = observation.relay
    is_over = (
        relay.status == "cancelled"
        or observation.at_rest
        or observation.now > relay.since + LAST_TURN_GRACE
    )
    if relay.status in FINAL_STATUSES and is_over:
        return AutopilotStopping(cause="finished", reason=f"The Relay is {relay.status}.")
    return None


def _stop_for_lost_agent(observation: Observation) -> AutopilotStopping | None:
    autopilot = observation.autopilot
    for seat, agent in (
        observation.agents.items() if observation.relay.status not in FINAL_STATUSES else ()
    ):
        if not agent.is_live:
            why = f"{agent.name} has ended. {agent.releasing or agent.reason}"
            return AutopilotStopping(cause="failed", reason=f"{why} {_screen_hint(agent)}")
        is_replaced = observation.relay.holders[seat] != autopilot.started.agent_ids[seat]
        if autopilot.state == "running" and is_replaced:
            return AutopilotStopping(cause="owner", reason=f"The owner invited another {seat}.")
    return None


def _stop_for_budget(observation: Observation) -> AutopilotStopping | None:
    budget, spend = (
        observation.autopilot.started.options.max_budget_usd,
        observation.autopilot.spend,
    )
    if budget is None or observation.relay.status in FINAL_STATUSES:
        return None
    if (cost := SpendTotal.of(spend).cost_usd or 0) >= budget:
        reason = f"It has cost ${cost:.4g}, and the budget is ${budget:.4g}."
        return AutopilotStopping(cause="budget", reason=f"{reason} Run it again with a higher one.")
    for part in observation.autopilot.observed.spend:
        if part.cost_usd is None and part.model != UNKNOWN_SPEND.model:
            reason = f"The model {part.model!r} has no known price, so no budget can be kept."
            advice = 'Give its price under "prices" in your settings.json, and run it again.'
            return AutopilotStopping(cause="budget", reason=f"{reason} {advice}")
    return None


def _stop_for_no_progress(observation: Observation) -> AutopilotStopping | None:
    autopilot, due = observation.autopilot, observation.due
    if observation.relay.status in FINAL_STATUSES:
        return None
    if due and observation.at_rest and observation.wakes >= MAX_WAKES:
        agent = observation.agents[due.seat]
        reason = f"{agent.name} was woken {MAX_WAKES} times, and gave no {due.kind}."
        return AutopilotStopping(cause="failed", reason=f"{reason} {_screen_hint(agent)}")
    # A wait for a usage limit does not count against an agent.
    resets = filter(None, (agent.limit_resets_at for agent in observation.agents.values()))
    began = max(observation.relay.since, autopilot.started_at, observation.watched_since, *resets)
    seconds = autopilot.started.options.turn_seconds
    is_waiting = autopilot.state == "starting" or not observation.at_rest
    if is_waiting and (observation.now - began).total_seconds() > seconds:
        late = [
            f"{a.name} was {a.status}. {_screen_hint(a)}"
            for a in observation.agents.values()
            if a.status != "idle"
        ]
        reason = " ".join([f"A turn passed its deadline of {seconds:g} s.", *late])
        return AutopilotStopping(cause="deadline", reason=reason)
    return None


def _screen_hint(agent: AgentState) -> str:
    return f"`relay screen {agent.name}` shows its last screen."
