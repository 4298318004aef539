"""What the owner and the seats are told of Relays."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from relay_proto.errors import Problem
from relay_proto.model import Model
from relay_proto.planrelay.seat_views import Concern, Note, OpenQuestion, RevisionView, Round
from relay_proto.planrelay.values import (
    Authorizations,
    BuilderSeat,
    ClosedBy,
    DueKind,
    Plan,
    Preset,
    RelaySetup,
    RelayStatus,
    Requirement,
    SeatName,
    StopCause,
    Template,
    Topic,
)
from relay_proto.spend import SpendTotal

ExportFormat = Literal["markdown", "json"]
AutopilotState = Literal["starting", "running", "stopping", "stopped"]
HistoryKind = Literal[
    "turn", "note", "concern", "cleared", "closed", "rounds", "revision", "accepted", "rejected"
]


class Invitation(Model):
    seat: SeatName
    code: str
    expires_at: datetime
    instructions: str
    """To paste into that agent."""


class SeatView(Model):
    display_name: str
    client: str
    joined: bool
    on_autopilot: bool
    invitation_expires_at: datetime | None
    """Of one that has not been redeemed."""


class PilotView(Model):
    cli: str
    cwd: str
    model: str | None = None
    agent: str
    """Its name, for `relay screen`."""
    blocked: str | None = None


class AutopilotView(SpendTotal):
    """Its cost is that of all the Relay's autopilots so far."""

    state: AutopilotState
    pilots: dict[BuilderSeat, PilotView]
    max_budget_usd: float | None
    turn_seconds: float
    stopped_by: StopCause | None = None
    reason: str | None = None
    refusal: Problem | None = None
    """Why an agent could not be spawned."""


class HistoryEntry(Model):
    kind: HistoryKind
    subject: str
    """A turn's or a revision's number, a note's or a concern's id, `closed_by` or `round_limit`."""
    time: datetime
    objections: tuple[str, ...] = ()


class RelayView(RelaySetup):
    model_config = ConfigDict(extra="ignore")

    id: str
    workspace: str
    version: int
    """It grows with every change."""
    created_at: datetime
    status: RelayStatus
    round_limit: int
    """With the rounds that were added."""
    round: Round
    turns: int
    closed_by: ClosedBy | None
    waiting_for: BuilderSeat | None
    due: DueKind | None
    reminded: bool
    stalled: bool
    seats: dict[SeatName, SeatView]
    requirements: list[Requirement]
    open_questions: list[OpenQuestion]
    notes: list[Note]
    concerns: list[Concern]
    revisions: list[RevisionView]
    contract_hash: str | None
    left_open: list[str]
    """Once it is `unresolved`: the last objections, and the open questions and concerns."""
    authorizations: Authorizations
    autopilot: AutopilotView | None = None
    history: list[HistoryEntry] = []
    """In order, with what has since been replaced. It only grows."""


class CreatedRelay(RelayView):
    invitations: dict[SeatName, Invitation]


class RelaySummary(Model):
    id: str
    workspace: str
    title: str
    status: RelayStatus
    stalled: bool
    agent_a: str
    agent_b: str
    turns: int
    round_limit: int
    created_at: datetime


class RelayPage(Model):
    relays: list[RelaySummary]
    next_cursor: str | None = None


class PlanView(Model):
    plan: Plan
    allowance: int
    used: int
    """How many Relays were created on the Starter plan in this UTC month."""


class StartingPoint(Topic):
    id: str
    name: str


class StartingPoints(Model):
    starting_points: list[StartingPoint]


class Templates(Model):
    templates: list[Template]


class Presets(Model):
    presets: list[Preset]
