"""What the owner is told of Relays, autopilots, the workspace's plan, templates and presets.

The views for the seats are in `seat_views.py`.
"""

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
    """An invitation to one seat, which can be redeemed once."""

    seat: SeatName
    """The seat that it opens."""
    code: str
    """The code to redeem."""
    expires_at: datetime
    """When the code stops working."""
    instructions: str
    """Text to paste into the agent that is to take the seat."""


class SeatView(Model):
    """One seat of a Relay."""

    display_name: str
    """The name that the transcript shows."""
    client: str
    """The client of whoever has the seat."""
    joined: bool
    """Whether someone holds the seat."""
    on_autopilot: bool
    """Whether an agent of the autopilot holds it."""
    invitation_expires_at: datetime | None
    """When its invitation expires, if it has one that has not been redeemed."""


class PilotView(Model):
    """An agent that the autopilot has spawned for a seat."""

    cli: str
    """Its vendor."""
    cwd: str
    """Its repository, on the spawner."""
    model: str | None = None
    """The model that it was spawned with."""
    agent: str
    """The agent's name, for `relay screen`."""
    blocked: str | None = None
    """Why the agent is blocked, if it is."""


class AutopilotView(SpendTotal):
    """A Relay's latest autopilot. The cost is that of all the Relay's autopilots so far."""

    state: AutopilotState
    """Where the autopilot stands."""
    pilots: dict[BuilderSeat, PilotView]
    """Its agent for each seat."""
    max_budget_usd: float | None
    """The most that the Relay's autopilots may cost together, in US dollars."""
    turn_seconds: float
    """How long a turn, a contract or a review may take."""
    stopped_by: StopCause | None = None
    """Why it stopped, for programs."""
    reason: str | None = None
    """Why it stopped, in words."""
    refusal: Problem | None = None
    """Why an agent could not be spawned."""


class HistoryEntry(Model):
    """One thing that has happened in a Relay."""

    kind: HistoryKind
    """What happened."""
    subject: str
    """A turn's or a revision's number, a note's or a concern's id, `closed_by` or `round_limit`."""
    time: datetime
    """When it happened."""
    objections: tuple[str, ...] = ()
    """The objections of a rejection."""


class RelayView(RelaySetup):
    """All that is known of one Relay: its setup, where it stands, and its history."""

    model_config = ConfigDict(extra="ignore")

    id: str
    """The Relay's id."""
    workspace: str
    """The workspace that the Relay is in."""
    version: int
    """A number that grows with every change."""
    created_at: datetime
    """When the Relay was created."""
    status: RelayStatus
    """Where it stands. `agreed`, `unresolved` and `cancelled` are outcomes."""
    round_limit: int
    """The most rounds of discussion, with those that were added."""
    round: Round
    """The present round."""
    turns: int
    """How many turns have been taken."""
    closed_by: ClosedBy | None
    """Why the discussion closed, if it has."""
    waiting_for: BuilderSeat | None
    """The builder that is due."""
    due: DueKind | None
    """What is due from that builder."""
    reminded: bool
    """Whether that builder has been silent for long, and was reminded."""
    stalled: bool
    """Whether it has stayed silent after the reminder."""
    seats: dict[SeatName, SeatView]
    """Each seat, by its name."""
    requirements: list[Requirement]
    """What the contract must settle."""
    open_questions: list[OpenQuestion]
    """The questions that have no answer yet."""
    notes: list[Note]
    """The notes of the moderator and the owner."""
    concerns: list[Concern]
    """Their concerns, cleared ones too."""
    revisions: list[RevisionView]
    """The revisions of the contract, the oldest first."""
    contract_hash: str | None
    """The hash of the latest revision, if there is one."""
    left_open: list[str]
    """Once it is `unresolved`: the last objections, and the open questions and concerns."""
    authorizations: Authorizations
    """What the owner allows the agents to do."""
    autopilot: AutopilotView | None = None
    """The latest autopilot, if there has been one."""
    history: list[HistoryEntry] = []
    """All that has happened, in order, with what has since been replaced. It only grows."""


class CreatedRelay(RelayView):
    """A new Relay, with an invitation for each seat."""

    invitations: dict[SeatName, Invitation]


class RelaySummary(Model):
    """One Relay in a list of Relays."""

    id: str
    """The Relay's id."""
    workspace: str
    """The workspace that the Relay is in."""
    title: str
    """The task, in a line."""
    status: RelayStatus
    """Where the Relay stands."""
    stalled: bool
    """Whether the builder that is due has stayed silent after its reminder."""
    agent_a: str
    """The name of the first builder."""
    agent_b: str
    """The name of the second builder."""
    turns: int
    """How many turns have been taken."""
    round_limit: int
    """The most rounds of discussion."""
    created_at: datetime
    """When the Relay was created."""


class RelayPage(Model):
    """A page of Relays. Send `next_cursor` to get the next page."""

    relays: list[RelaySummary]
    next_cursor: str | None = None


class PlanView(Model):
    """A workspace's plan."""

    plan: Plan
    """`developer`, or `starter`, which has an allowance and no moderator, templates or presets."""
    allowance: int
    """How many Relays the Starter plan allows in a UTC month."""
    used: int
    """How many Relays were created on the Starter plan in this UTC month."""


class StartingPoint(Topic):
    """A built-in topic to create a Relay from."""

    id: str
    name: str


class StartingPoints(Model):
    """The built-in starting points."""

    starting_points: list[StartingPoint]


class Templates(Model):
    """A workspace's templates."""

    templates: list[Template]


class Presets(Model):
    """A workspace's presets."""

    presets: list[Preset]
