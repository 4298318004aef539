"""Chooses an autopilot's next action, from an observation of its Relay and its agents.

The planrelay service asks afresh after every action and wake-up, so a crash needs no recovery path
of its own. An agent's cost is known only when its turn ends. So no agent is woken while another is
busy, and a budget is overshot by one turn at most.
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
"""The most times that an agent is woken for one duty. It may end a turn without doing it."""
LAST_TURN_GRACE = timedelta(seconds=30)
"""How long to wait for the last turn's cost, since a Relay's outcome comes in mid-turn."""
_WAKE_TEXTS = {
    "turn": "Your turn in the discussion has come.",
    "contract": "The contract is yours to write, or to revise.",
    "review": "A contract waits for your review.",
}


@dataclass(frozen=True)
class ObservedRelay:
    """What an autopilot needs to know of its Relay."""

    status: RelayStatus
    duty: Duty | None
    duty_number: int
    since: datetime
    """When the current duty began."""
    holders: Mapping[BuilderSeat, str | None]
    concerned: BuilderSeat | None = None
    """The author, if its accepted contract is blocked by a concern that came after it."""

    @staticmethod
    def of(relay: Relay) -> "ObservedRelay":
        """Copy these facts out of a Relay's state."""
        holders = {seat: relay.seats[seat].holder for seat in BUILDERS}
        last_action = relay.seats[relay.author].last_actions[1]
        has_new_concern = any(
            relay.concerns[id].version > last_action for id in relay.open_concerns
        )
        is_blocked = relay.status == "drafting" and not relay.duty
        concerned = relay.author if is_blocked and has_new_concern else None
        timer = relay.duty_timer
        return ObservedRelay(relay.status, relay.duty, timer.duty, timer.since, holders, concerned)


@dataclass(frozen=True)
class Observation:
    """Everything that an autopilot's next action depends on, as read at one moment."""

    autopilot: Autopilot
    relay: ObservedRelay
    agents: Mapping[BuilderSeat, AgentState]
    """The agents that have been spawned so far."""
    has_messages: bool
    """Whether a message to one of the agents is still on its way."""
    now: datetime
    watched_since: datetime
    """Since when the service has run without a gap. Outages do not count against an agent."""

    @property
    def at_rest(self) -> bool:
        """Whether every agent is idle, with no message on its way."""
        return not self.has_messages and all(
            agent.status == "idle" for agent in self.agents.values()
        )

    @property
    def due(self) -> Duty | None:
        """The Relay's duty, if it falls to a seat that is on autopilot."""
        duty = self.relay.duty
        return duty if duty and duty.seat in self.autopilot.started.pilots else None

    @property
    def wakes(self) -> int:
        """How many times an agent has been woken for the current duty."""
        last = self.autopilot.last_wake
        return last.attempt if last and last.duty == self.relay.duty_number else 0


class SpawnPilot(NamedTuple):
    """The action that spawns a seat's agent."""

    seat: BuilderSeat


class ReleasePilot(NamedTuple):
    """The action that releases a seat's agent."""

    seat: BuilderSeat


AutopilotAction = SpawnPilot | ReleasePilot | Event
"""For an event, the service first does what the event describes, and then records it."""


def with_all_pilots(
    command: StartAutopilot, relay: Relay, last: Autopilot | None
) -> StartAutopilot:
    """Complete a start command with the pilots of the last start, or raise if a seat has none.

    A seat that someone holds by invitation needs no pilot.
    """
    if relay.status in FINAL_STATUSES:
        hint = "" if relay.status == "cancelled" else " To reopen it: `relay planrelay rounds`."
        raise DiscussionOver(f"The Relay is {relay.status}, so nothing is due.{hint}")
    invited = {name for name, seat in relay.seats.items() if seat.holder and not seat.on_autopilot}
    earlier = last.started.pilots if last else {}
    kept = {seat: pilot for seat, pilot in earlier.items() if seat not in invited}
    pilots = kept | command.pilots
    if missing := [seat for seat in BUILDERS if not pilots or seat not in {*pilots, *invited}]:
        raise missing_pilots_error(missing)
    ids = {seat: command.agent_ids[seat] for seat in pilots}
    return command.model_copy(update={"pilots": pilots, "agent_ids": ids})


def next_autopilot_action(observation: Observation) -> AutopilotAction | None:
    """Return what the autopilot should do now, or None if it should wait."""
    autopilot = observation.autopilot
    agents = observation.agents
    if autopilot.state == "stopped":
        return None
    observed = _observe_pilots(agents)
    if observed != autopilot.observed:
        return observed
    if autopilot.state == "stopping":
        if all(agent.ended_at for agent in agents.values()):
            return AutopilotStopped()
        return next((ReleasePilot(seat) for seat, agent in agents.items() if agent.is_live), None)
    stop = (
        _stop_for_outcome(observation)
        or _stop_for_lost_agent(observation)
        or _stop_for_budget(observation)
        or _stop_for_no_progress(observation)
    )
    if stop:
        return stop
    if autopilot.state == "starting":
        absent = (SpawnPilot(seat) for seat in autopilot.started.pilots if seat not in agents)
        return next(absent, None) or PilotsSeated()
    return _next_wake(observation) if observation.at_rest else None


def _next_wake(observation: Observation) -> PilotWoken | None:
    """Wake the agent whose duty it is, or wake the author once for a blocking concern."""
    duty_number = observation.relay.duty_number
    if due := observation.due:
        return PilotWoken(seat=due.seat, duty=duty_number, attempt=observation.wakes + 1)
    author = observation.relay.concerned
    if author and author in observation.autopilot.started.pilots and not observation.wakes:
        return PilotWoken(seat=author, duty=duty_number, attempt=1)
    return None


def wake_text(duty: Duty | None, attempt: int) -> str:
    """Return the message that wakes an agent. With no duty, the message is about a concern."""
    again = "You ended your turn, and this is still not done. " if attempt > 1 else ""
    news = _WAKE_TEXTS[duty.kind] if duty else "A concern blocks the agreement on your contract."
    return f"{again}{news} Call `get_task`, and do what its `next_action` says."


def _observe_pilots(agents: Mapping[BuilderSeat, AgentState]) -> PilotsObserved:
    return PilotsObserved(
        spend=tuple(
            sum_by_model(spend for agent in agents.values() for spend in agent.spend_so_far)
        ),
        blocked={
            seat: str(pilot.reason) for seat, pilot in agents.items() if pilot.status == "blocked"
        },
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
    if observation.relay.status in FINAL_STATUSES:
        return None
    for seat, agent in observation.agents.items():
        if not agent.is_live:
            why = f"{agent.name} has ended. {agent.releasing or agent.reason}"
            return AutopilotStopping(cause="failed", reason=f"{why} {_screen_hint(agent)}")
        is_replaced = observation.relay.holders[seat] != autopilot.started.agent_ids[seat]
        if autopilot.state == "running" and is_replaced:
            return AutopilotStopping(cause="owner", reason=f"The owner invited another {seat}.")
    return None


def _stop_for_budget(observation: Observation) -> AutopilotStopping | None:
    budget = observation.autopilot.started.options.max_budget_usd
    spend = observation.autopilot.spend
    if budget is None or observation.relay.status in FINAL_STATUSES:
        return None
    cost = SpendTotal.of(spend).cost_usd or 0
    if cost >= budget:
        reason = f"It has cost ${cost:.4g}, and the budget is ${budget:.4g}."
        return AutopilotStopping(cause="budget", reason=f"{reason} Run it again with a higher one.")
    for part in observation.autopilot.observed.spend:
        if part.cost_usd is None and part.model != UNKNOWN_SPEND.model:
            reason = f"The model {part.model!r} has no known price, so no budget can be kept."
            advice = 'Give its price under "prices" in your settings.json, and run it again.'
            return AutopilotStopping(cause="budget", reason=f"{reason} {advice}")
    return None


def _stop_for_no_progress(observation: Observation) -> AutopilotStopping | None:
    """Stop if an agent was woken too often without acting, or a turn has passed its deadline."""
    autopilot = observation.autopilot
    due = observation.due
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
            f"{pilot.name} was {pilot.status}. {_screen_hint(pilot)}"
            for pilot in observation.agents.values()
            if pilot.status != "idle"
        ]
        reason = " ".join([f"A turn passed its deadline of {seconds:g} s.", *late])
        return AutopilotStopping(cause="deadline", reason=reason)
    return None


def _screen_hint(agent: AgentState) -> str:
    return f"`relay screen {agent.name}` shows its last screen."
