"""What the owner and the seats are told of Relays."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from relay_proto.errors import Fault, Problem
from relay_proto.model import Model
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.requests import Answer
from relay_proto.planrelay.setup import RelaySetup
from relay_proto.planrelay.values import (
    Authorizations,
    BuilderSeat,
    ClosedBy,
    DutyKind,
    RelayStatus,
    Requirement,
    Role,
    SeatName,
    TurnQuestion,
    Vendor,
)
from relay_proto.spend import Total

Source = Literal["you", "other_agent", Role]
"""Whose words they are, as the reader sees it. To a builder, the other one is `other_agent`."""
ExportFormat = Literal["markdown", "json"]
AutopilotState = Literal["starting", "running", "stopping", "stopped"]
HappeningKind = Literal[
    "turn", "note", "concern", "cleared", "closed", "rounds", "revision", "accepted", "rejected"
]
StopCause = Literal["finished", "budget", "deadline", "failed", "owner"]


class Progress(Model):
    """Where the Relay stands for one participant. Every answer to a seat has it."""

    status: RelayStatus
    turn: int
    """The number of the next one."""
    your_turn: bool
    due: DutyKind | None = None
    """What the Relay waits for from the reader."""
    next_action: str


class Round(Model):
    number: int
    name: str
    goal: str


class Party(Model):
    seat: Role
    display_name: str
    repo: str | None = None


class OpenQuestion(TurnQuestion):
    written_by: Source
    turn: int


class Note(Model):
    id: str
    written_by: Source
    text: str
    after_turn: int
    time: datetime


class Concern(Note):
    open: bool


class Objection(Model):
    written_by: Source
    text: str


class RelayTurn(Model):
    turn: int
    round: int
    round_name: str
    seat: BuilderSeat
    display_name: str
    written_by: Source
    message: str
    questions: tuple[TurnQuestion, ...]
    answers: tuple[Answer, ...]
    converged: bool
    time: datetime


class TaskView(Progress):
    relay_id: str
    title: str
    objective: str
    you: Party
    other_agent: Party | None
    """None for whoever is no builder."""
    builders: list[Party]
    contract_author: BuilderSeat
    round_limit: int
    max_questions_per_turn: int
    questions_to_settle: str
    guardrails: str
    requirements: list[Requirement]
    authorizations: Authorizations
    round: Round
    closed_by: ClosedBy | None
    stalled: bool
    open_questions: list[OpenQuestion]
    """A builder sees those that it must answer."""
    notes: list[Note]
    """All the owner's, those that the reader may have missed, and the latest few."""
    concerns: list[Concern]
    """The open ones, and those that the reader may have missed."""
    contract_hash: str | None
    objections: list[Objection]
    notice: str


class Transcript(Progress):
    turns: list[RelayTurn]
    notes: list[Note]
    """Those since turn `after`, and those that the reader may have missed. One may come twice."""
    concerns: list[Concern] = []
    """Likewise, and the open ones."""
    after: int
    """For the next call."""
    since: int
    """Likewise. With it, a note or a revision that comes between two calls ends the wait."""
    notice: str


class TurnReceipt(Progress):
    stored_turn: int
    question_ids: tuple[str, ...]
    closed_by: ClosedBy | None = None


class ContractReceipt(Progress):
    hash: str
    revision: int


class RemarkReceipt(Progress):
    id: str


class Preflight(Model):
    valid: bool
    errors: tuple[Fault, ...] = ()
    hash: str | None = None
    next_action: str


class Revision(Model):
    revision: int
    hash: str
    accepted_by: list[BuilderSeat]
    """Empty once another revision, or more rounds, have replaced it."""
    rejected: bool
    objections: list[Objection]
    submitted_at: datetime


class ContractView(Revision, Progress):
    written_by: Source
    contract: Contract
    notice: str


class Invitation(Model):
    seat: SeatName
    code: str
    expires_at: datetime
    instructions: str
    """To paste into that agent."""


class SeatAccess(Progress):
    token: str
    relay_id: str
    seat: SeatName
    display_name: str
    client: str
    mcp_url: str
    mcp_config: str
    """For that client, with the token in it."""


class SeatView(Model):
    display_name: str
    client: str
    joined: bool
    on_autopilot: bool
    invitation_expires_at: datetime | None
    """Of one that has not been redeemed."""


class PilotView(Model):
    cli: Vendor
    cwd: str
    model: str | None = None
    agent: str
    """Its name, for `relay screen`."""
    blocked: str | None = None


class AutopilotView(Total):
    """Its cost is that of all the Relay's autopilots so far."""

    state: AutopilotState
    pilots: dict[BuilderSeat, PilotView]
    max_budget_usd: float | None
    turn_seconds: float
    stopped_by: StopCause | None = None
    reason: str | None = None
    refusal: Problem | None = None
    """Why an agent could not be spawned."""


class Happening(Model):
    kind: HappeningKind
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
    due: DutyKind | None
    reminded: bool
    stalled: bool
    seats: dict[SeatName, SeatView]
    requirements: list[Requirement]
    open_questions: list[OpenQuestion]
    notes: list[Note]
    concerns: list[Concern]
    revisions: list[Revision]
    contract_hash: str | None
    left_open: list[str]
    """Once it is `unresolved`: the last objections, and the open questions and concerns."""
    authorizations: Authorizations
    autopilot: AutopilotView | None = None
    history: list[Happening] = []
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
