"""Autopilot: Relay spawns a Relay's builders, and wakes each when it is due."""

from pydantic import ConfigDict, Field

from relay_proto.agents.spec import Surroundings
from relay_proto.errors import Problem
from relay_proto.fields import Definition, Dollars, Label, PathText, Pool, Seconds
from relay_proto.planrelay.commands import RelayCommand, planrelay
from relay_proto.planrelay.values import BuilderSeat, Vendor
from relay_proto.planrelay.views import StopCause
from relay_proto.runs.flow import DEFAULT_POOL, Billing
from relay_proto.spend import Spend
from relay_proto.streams import Done, Event, Stream

AUTOPILOT = "autopilot"


class Pilot(Definition):
    cli: Vendor
    """Relay can keep only these read-only."""
    cwd: PathText = Field(min_length=1, max_length=4096)
    """Its repository, on the spawner."""
    model: Label | None = None


class AutopilotOptions(Definition):
    billing: Billing = "subscription"
    pool: Pool = DEFAULT_POOL
    trust_cwd: bool = False
    max_budget_usd: Dollars | None = None
    """For all the autopilots of this Relay together."""
    turn_seconds: Seconds = 900


class AutopilotRequest(AutopilotOptions, Surroundings):
    """A seat that is left out keeps its last pilot, or whoever has joined it by hand."""

    model_config = ConfigDict(extra="forbid")

    agent_a: Pilot | None = None
    agent_b: Pilot | None = None


class StartAutopilot(RelayCommand[Done]):
    subject = planrelay("start_autopilot")
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class StopAutopilot(RelayCommand[Done]):
    subject = planrelay("stop_autopilot")


class AutopilotStarted(Event):
    type = "relay.autopilot.started"
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class PilotsSeated(Event):
    type = "relay.autopilot.seated"


class PilotWoken(Event):
    type = "relay.autopilot.woke"
    seat: BuilderSeat
    duty: int
    """Numbers the things that the Relay has waited for."""
    attempt: int


class PilotsObserved(Event):
    type = "relay.autopilot.observed"
    spend: tuple[Spend, ...] = ()
    """All that these agents have spent so far."""
    blocked: dict[BuilderSeat, str] = {}


class AutopilotStopping(Event):
    type = "relay.autopilot.stopping"
    cause: StopCause
    reason: str
    refusal: Problem | None = None


class AutopilotStopped(Event):
    """Its agents have ended."""

    type = "relay.autopilot.stopped"


def autopilot_stream(workspace: str, relay_id: str) -> Stream:
    return Stream(AUTOPILOT, relay_id, workspace)
