"""What a Relay's seats are told: the task, the transcript, the contract, and receipts.

Each view is built for one reader, and most say what that reader should do next. The owner's views,
in `views.py`, share some of the parts.
"""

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
    """Where the Relay stands for one participant. Every answer to a seat has these fields."""

    status: RelayStatus
    """The Relay's status."""
    turn: int
    """The number of the next turn."""
    your_turn: bool
    """Whether the next turn of the discussion is the reader's."""
    due: DueKind | None = None
    """What the Relay waits for from the reader."""
    next_action: str
    """What the reader should do next, in words."""


class Round(Model):
    """A round of the discussion."""

    number: int
    """The round's number, from 1."""
    name: str
    """Its name, such as Discover or Converge."""
    goal: str
    """What the builders should achieve in it."""


class ParticipantView(Model):
    """One participant of a Relay."""

    seat: ParticipantRole
    """Its seat, or `owner`."""
    display_name: str
    """The name that the transcript shows."""
    repo: str | None = None
    """A builder's repository."""


class OpenQuestion(TurnQuestion):
    """A question that has no answer yet."""

    written_by: WrittenBy
    """Who asked it."""
    turn: int
    """The turn in which it was asked."""


class Note(Model):
    """A note from the moderator or the owner."""

    id: str
    """Its id."""
    written_by: WrittenBy
    """Who wrote it."""
    text: str
    """What it says."""
    after_turn: int
    """The number of the last turn before it."""
    time: datetime
    """When it was posted."""


class Concern(Note):
    """A concern of the moderator or the owner."""

    open: bool
    """Whether it still blocks an agreement."""


class Objection(Model):
    """A reason why a revision was rejected."""

    written_by: WrittenBy
    """Who objected."""
    text: str
    """What must change."""


class RelayTurn(Model):
    """One turn of the discussion."""

    turn: int
    """The turn's number, from 1."""
    round: int
    """The number of its round."""
    round_name: str
    """The name of its round."""
    seat: BuilderSeat
    """The builder that took it."""
    display_name: str
    """That builder's name."""
    written_by: WrittenBy
    """That builder, as the reader sees it."""
    message: str
    """What the builder said."""
    questions: tuple[TurnQuestion, ...]
    """Its questions for the other builder."""
    answers: tuple[QuestionAnswer, ...]
    """Its answers to the other builder's questions."""
    converged: bool
    """The builder could build its side now. Two such turns in a row close the discussion."""
    time: datetime
    """When it was stored."""


class TaskView(RelayProgress):
    """All that a seat needs to know to act: the setup, the round, and what is open."""

    relay_id: str
    """The Relay's id."""
    title: str
    """The task, in a line."""
    objective: str
    """What to agree on."""
    you: ParticipantView
    """The reader."""
    other_agent: ParticipantView | None
    """The other builder, or None if the reader is no builder."""
    builders: list[ParticipantView]
    """Both builders."""
    contract_author: BuilderSeat
    """The builder that writes the contract."""
    round_limit: int
    """The most rounds of discussion."""
    max_questions_per_turn: int
    """How many questions a turn may ask."""
    questions_to_settle: str
    """The owner's questions, one on each line."""
    guardrails: str
    """The owner's rules."""
    requirements: list[Requirement]
    """What the contract's `coverage` must name."""
    authorizations: Authorizations
    """What the owner allows the agents to do."""
    round: Round
    """The present round."""
    closed_by: ClosedBy | None
    """Why the discussion closed, if it has."""
    stalled: bool
    """Whether the builder that is due has stayed silent after its reminder."""
    open_questions: list[OpenQuestion]
    """The unanswered questions. A builder sees those that it must answer."""
    notes: list[Note]
    """All the owner's notes, those that the reader may have missed, and the latest few."""
    concerns: list[Concern]
    """The open concerns, and those that the reader may have missed."""
    contract_hash: str | None
    """The hash of the latest revision, if there is one."""
    objections: list[Objection]
    """The objections to that revision."""
    notice: str
    """Tells a model how to treat the words of others."""


class RelayTranscript(RelayProgress):
    """The turns, notes and concerns that follow a given turn."""

    turns: list[RelayTurn]
    """The turns after turn `after`, the oldest first."""
    notes: list[Note]
    """The notes since then, and those that the reader may have missed. One may come twice."""
    concerns: list[Concern] = []
    """The concerns likewise, and all the open ones."""
    after: int
    """Send this as `after` in the next call."""
    since: int
    """Send this too, so that a note or a revision that comes between two calls ends the wait."""
    notice: str
    """Tells a model how to treat the words of others."""


class TurnReceipt(RelayProgress):
    """A turn is stored."""

    stored_turn: int
    """The number of that turn."""
    question_ids: tuple[str, ...]
    """The ids that its questions were given."""
    closed_by: ClosedBy | None = None
    """Why the discussion closed, if it has."""


class ContractReceipt(RelayProgress):
    """A revision of the contract, or a review of one, is stored."""

    hash: str
    """The revision's hash, which a review must name."""
    revision: int
    """The revision's number, from 1."""


class RemarkReceipt(RelayProgress):
    """A note or a concern is stored."""

    id: str
    """Its id, with which a concern is cleared."""


class ContractPreflight(Model):
    """The result of checking a draft of the contract. Nothing is stored."""

    valid: bool
    """Whether the draft could be submitted as it is."""
    errors: tuple[Fault, ...] = ()
    """Every fault, with its path."""
    hash: str | None = None
    """The hash that a valid draft would have."""
    next_action: str
    """What the reader should do next, in words."""


class RevisionView(Model):
    """One revision of the contract, and how it was reviewed."""

    revision: int
    """The revision's number, from 1."""
    hash: str
    """The hash that names it."""
    accepted_by: list[BuilderSeat]
    """Who accepts it. This is empty once another revision, or more rounds, have replaced it."""
    rejected: bool
    """Whether the reviewer has rejected it."""
    objections: list[Objection]
    """What the reviewer wants changed."""
    submitted_at: datetime
    """When it was submitted."""


class ContractView(RevisionView, RelayProgress):
    """A revision with its whole contract."""

    written_by: WrittenBy
    """Its author."""
    contract: Contract
    """The contract."""
    notice: str
    """Tells a model how to treat the words of others."""


class SeatAccess(RelayProgress):
    """What a redeemed invitation gives: a token that opens one seat, and how to use it."""

    token: str
    relay_id: str
    seat: SeatName
    display_name: str
    client: str
    mcp_url: str
    mcp_config: str
    """The MCP settings for that client, with the token in them."""
