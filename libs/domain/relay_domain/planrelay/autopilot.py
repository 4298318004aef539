"""The autopilot decider. An autopilot fills a Relay's seats with agents, and wakes them in turn.

Its stream is separate from the Relay's, and is closed whenever the autopilot is stopped.
`autopilot_actions` chooses what the autopilot does next, and this decider records the results.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pydantic import SerializeAsAny

from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import AutopilotRunning, InvalidRequest, NotFound
from relay_proto.faults import Fault
from relay_proto.planrelay.commands import StartAutopilot, StopAutopilot
from relay_proto.planrelay.events import (
    AutopilotStarted,
    AutopilotStopped,
    AutopilotStopping,
    PilotsObserved,
    PilotsSeated,
    PilotWoken,
)
from relay_proto.planrelay.values import AUTOPILOT, BuilderSeat
from relay_proto.planrelay.views import AutopilotState, AutopilotView, PilotView
from relay_proto.spend import Spend, SpendTotal, sum_by_model
from relay_proto.streams import Command, Done, Event

WAKE_INTERVAL = timedelta(seconds=0.5)


class RecordFact(Command[Done]):
    """Append a fact that was decided on the state at `version`. At any other version, drop it."""

    version: int
    fact: SerializeAsAny[Event]


@dataclass
class Autopilot:
    """The state of a Relay's autopilot, since it was last started."""

    started: AutopilotStarted
    started_at: datetime
    version: int = 0
    state: AutopilotState = "starting"
    earlier_spend: list[Spend] = field(default_factory=list)
    """The spend before the autopilot was last started."""
    observed: PilotsObserved = field(default_factory=PilotsObserved)
    last_wake: PilotWoken | None = None
    stopping: AutopilotStopping | None = None

    @property
    def spend(self) -> list[Spend]:
        """The spend of all its agents, including those of earlier starts."""
        return sum_by_model([*self.earlier_spend, *self.observed.spend])

    def agent_name(self, seat: BuilderSeat) -> str:
        """Return the name of the agent that the autopilot spawns for a seat."""
        return f"{self.started.pilots[seat].cli}-{seat[-1]}-{self.started.agent_ids[seat][:6]}"

    def view(self) -> AutopilotView:
        """Return the autopilot as callers see it."""
        stop = self.stopping
        return AutopilotView(
            **dict(SpendTotal.of(self.spend)),
            **dict(self.started.options),
            state=self.state,
            pilots={
                seat: PilotView(
                    **dict(pilot),
                    agent=self.agent_name(seat),
                    blocked=self.observed.blocked.get(seat),
                )
                for seat, pilot in self.started.pilots.items()
            },
            stopped_by=stop.cause if stop else None,
            reason=stop.reason if stop else None,
            refusal=stop.refusal if stop else None,
        )


class AutopilotDecider(Decider[Autopilot]):
    """Starts and stops an autopilot, and asks to be woken regularly until it has stopped."""

    category = AUTOPILOT
    state_type = Autopilot

    def decide(self, state: Autopilot | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, StartAutopilot):
            if state and state.state != "stopped":
                raise AutopilotRunning(
                    f"This Relay's autopilot is {state.state}. `relay planrelay watch` follows it, "
                    "and `relay planrelay stop` ends it."
                )
            return [AutopilotStarted(**dict(command))]
        if not state:
            raise NotFound("This Relay has never been on autopilot.")
        match command:
            case StopAutopilot() if not state.stopping:
                return [AutopilotStopping(cause="owner", reason="The owner stopped it.")]
            case RecordFact() if command.version == state.version:
                return [command.fact]
        return []

    def evolve(self, state: Autopilot | None, event: Event, at: datetime) -> Autopilot:
        if isinstance(event, AutopilotStarted):
            version = state.version if state else 0
            spend = state.spend if state else []
            state = Autopilot(event, at, version, earlier_spend=spend)
        assert state
        state.version += 1
        match event:
            case PilotsSeated():
                state.state = "running"
            case PilotWoken():
                state.last_wake = event
            case PilotsObserved():
                state.observed = event
            case AutopilotStopping():
                state.state = "stopping"
                state.stopping = event
            case AutopilotStopped():
                state.state = "stopped"
        return state

    def schedule(self, state: Autopilot, now: datetime) -> StreamSchedule:
        return (
            StreamSchedule(closed=True)
            if state.state == "stopped"
            else StreamSchedule(now + WAKE_INTERVAL)
        )


def missing_pilots_error(seats: list[BuilderSeat]) -> InvalidRequest:
    """Return the error for seats that were given no CLI and folder."""
    faults = [
        Fault(path=seat, message=f"Give one, as in --{seat.replace('_', '-')} claude:../repo.")
        for seat in seats
    ]
    return InvalidRequest("Each of these needs a CLI and a folder:", faults)
