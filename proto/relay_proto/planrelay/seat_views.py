"""TODO: what this module holds."""

from datetime import datetime
from typing import Literal

from relay_proto.faults import Fault
from relay_proto.model import Model
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.values import (
    Authorizations,
    BuilderSeat,
    ClosedBy,
    DueKind,
    ParticipantRole,
    QuestionAnswer,
    RelayStatus,
    Requirement,
    SeatName,
    TurnQuestion,
)

WrittenBy = Literal["you", "other_agent", ParticipantRole]
"""Whose words they are, as the reader sees it. To a builder, the other one is `other_agent`."""


class RelayProgress(Model):
    """Where the Relay stands for one participant. Every answer to a seat has it."""

    status: RelayStatus
    turn: int
    """The number of the next one."""
    your_turn: bool
    due: DueKind | None = None
    """What the Relay waits for from the reader."""
    next_action: str


class Round(Model):
    number: int
    name: str
    goal: str


class ParticipantView(Model):
    seat: ParticipantRole
    display_name: str
    repo: str | None = None


class OpenQuestion(TurnQuestion):
    written_by: WrittenBy
    turn: int


class Note(Model):
    id: str
    written_by: WrittenBy
    text: str
    after_turn: int
    time: datetime


class Concern(Note):
    open: bool


class Objection(Model):
    written_by: WrittenBy
    text: str


class RelayTurn(Model):
    turn: int
    round: int
    round_name: str
    seat: BuilderSeat
    display_name: str
    written_by: WrittenBy
    message: str
    questions: tuple[TurnQuestion, ...]
    answers: tuple[QuestionAnswer, ...]
    converged: bool
    time: datetime


class TaskView(RelayProgress):
    relay_id: str
    title: str
    objective: str
    you: ParticipantView
    other_agent: ParticipantView | None
    """None for whoever is no builder."""
    builders: list[ParticipantView]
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


class RelayTranscript(RelayProgress):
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


class TurnReceipt(RelayProgress):
    stored_turn: int
    question_ids: tuple[str, ...]
    closed_by: ClosedBy | None = None


class ContractReceipt(RelayProgress):
    hash: str
    revision: int


class RemarkReceipt(RelayProgress):
    id: str


class ContractPreflight(Model):
    valid: bool
    errors: tuple[Fault, ...] = ()
    hash: str | None = None
    next_action: str


class RevisionView(Model):
    revision: int
    hash: str
    accepted_by: list[BuilderSeat]
    """Empty once another revision, or more rounds, have replaced it."""
    rejected: bool
    objections: list[Objection]
    submitted_at: datetime


class ContractView(RevisionView, RelayProgress):
    written_by: WrittenBy
    contract: Contract
    notice: str


class SeatAccess(RelayProgress):
    token: str
    relay_id: str
    seat: SeatName
    display_name: str
    client: str
    mcp_url: str
    mcp_config: str
    """For that client, with the token in it."""
