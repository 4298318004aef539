"""The state of a Relay: its seats, turns, questions, notes, concerns and contract revisions."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from relay_proto.content import Content
from relay_proto.errors import AmbiguousId, DiscussionOver, Unauthenticated
from relay_proto.planrelay.events import SeatInvited, TurnTaken
from relay_proto.planrelay.values import (
    BUILDERS,
    SHORT_HASH_LENGTH,
    Authorizations,
    BuilderSeat,
    ClosedBy,
    DueKind,
    Participant,
    ParticipantRole,
    RelaySetup,
    RelayStatus,
    SeatName,
    other_builder,
)
from relay_proto.planrelay.views import HistoryEntry


class Duty(NamedTuple):
    """What the Relay waits for, and from which seat."""

    seat: BuilderSeat
    kind: DueKind


@dataclass
class SeatState:
    """Who holds a seat, or who may take it."""

    client: str = ""
    invitation: str | None = None
    """The nonce of the invitation that may still be redeemed."""
    holder: str | None = None
    on_autopilot: bool = False
    last_actions: tuple[int, int] = (0, 0)
    """The Relay's versions at the holder's last two actions."""


@dataclass
class TakenTurn:
    """A turn of the discussion, with its time."""

    taken: TurnTaken
    at: datetime


@dataclass
class AskedQuestion:
    """A question that a builder asked in a turn. It is open until it is answered."""

    text: str
    by: BuilderSeat
    turn: int
    open: bool = True


@dataclass
class Remark:
    """A note or a concern, from the moderator or the owner."""

    by: ParticipantRole
    text: str
    after_turn: int
    at: datetime
    version: int
    open: bool = True


@dataclass
class ContractRevision:
    """One submitted version of the contract, and its review."""

    hash: str
    contract: Content
    at: datetime
    verdict: Literal["accepted", "rejected"] | None = None
    objections: tuple[str, ...] = ()
    stands: bool = True
    """False once a later revision, or reopening the discussion, has replaced this one."""


@dataclass
class DutyTimer:
    """Measures how long the current duty has gone undone."""

    duty: int
    """The number of the current duty. Each new duty gets the next number."""
    since: datetime
    reminded_at: datetime | None = None


@dataclass
class Relay:
    """Everything that is known of one Relay."""

    setup: RelaySetup
    created_at: datetime
    round_limit: int
    duty_timer: DutyTimer
    version: int = 0
    status: RelayStatus = "setup"
    seats: dict[SeatName, SeatState] = field(default_factory=dict)
    invitations: dict[str, SeatInvited] = field(default_factory=dict)
    """Every invitation that was ever issued, by its nonce."""
    redeemed: set[str] = field(default_factory=set)
    """The nonces of the invitations that have been used."""
    turns: list[TakenTurn] = field(default_factory=list)
    questions: dict[str, AskedQuestion] = field(default_factory=dict)
    converged_in_a_row: int = 0
    closed_by: ClosedBy | None = None
    stalled: bool = False
    notes: dict[str, Remark] = field(default_factory=dict)
    concerns: dict[str, Remark] = field(default_factory=dict)
    revisions: list[ContractRevision] = field(default_factory=list)
    first_counted_revision: int = 0
    """The index of the first revision since the discussion was last opened."""
    authorizations: Authorizations = field(default_factory=Authorizations)
    history: list[HistoryEntry] = field(default_factory=list)

    @property
    def next_turn(self) -> int:
        """The number of the next turn, counted from 1."""
        return len(self.turns) + 1

    @property
    def speaker(self) -> BuilderSeat:
        """The builder who has the next turn."""
        return BUILDERS[len(self.turns) % 2]

    @property
    def author(self) -> BuilderSeat:
        """The builder who writes the contract."""
        return self.setup.contract_author

    @property
    def reviewer(self) -> BuilderSeat:
        """The builder who reviews the contract."""
        return other_builder(self.author)

    @property
    def proposal(self) -> ContractRevision | None:
        """The latest revision, unless the discussion has been reopened since."""
        return self.revisions[-1] if self.revisions and self.revisions[-1].stands else None

    @property
    def rejections(self) -> int:
        """How many revisions were rejected since the discussion was last opened."""
        counted = self.revisions[self.first_counted_revision :]
        return sum(revision.verdict == "rejected" for revision in counted)

    @property
    def open_concerns(self) -> list[str]:
        """The ids of the concerns that have not been cleared."""
        return [id for id, concern in self.concerns.items() if concern.open]

    @property
    def duty(self) -> Duty | None:
        """What the Relay waits for from a builder, if anything."""
        if self.status == "discussing":
            return Duty(self.speaker, "turn")
        if self.status != "drafting":
            return None
        if not self.proposal or self.proposal.verdict == "rejected":
            return Duty(self.author, "contract")
        return None if self.proposal.verdict else Duty(self.reviewer, "review")

    def due_from(self, role: ParticipantRole) -> DueKind | None:
        """Return what the Relay waits for from this participant, if anything."""
        duty = self.duty
        return duty.kind if duty and duty.seat == role else None

    def unanswered_by(self, role: ParticipantRole) -> list[str]:
        """Return the ids of the open questions to a builder. For any other role, return all."""
        return [id for id, asked in self.questions.items() if asked.open and asked.by != role]

    def maybe_missed_by(self, role: ParticipantRole) -> list[str]:
        """Return the ids of the notes and concerns that a seat may not have read.

        Reading leaves no trace, and a remark may arrive just before an action. So only a seat's
        second action after a remark shows that the seat could have read it.
        """
        if role == "owner":
            return []
        since = self.seats[role].last_actions[0]
        remarks = self.notes | self.concerns
        return [
            id for id, remark in remarks.items() if remark.version > since and remark.by != role
        ]

    def whole_hash(self, given: str) -> str | None:
        """Return the hash of the revision whose hash is, or starts with, the given text."""
        prefix = given.strip().lower()
        if len(prefix) < SHORT_HASH_LENGTH:
            return None
        found = {revision.hash for revision in self.revisions if revision.hash.startswith(prefix)}
        if len(found) > 1:
            raise AmbiguousId(f"Several hashes start so. Give one of: {', '.join(sorted(found))}.")
        return next(iter(found), None)

    def name_of(self, role: ParticipantRole) -> str:
        """Return a participant's display name."""
        if role == "agent_a" or role == "agent_b":
            return self.setup.builder(role).name
        if role == "moderator" and self.setup.moderator:
            return self.setup.moderator.name
        return "Owner"

    def require_seated(self, who: Participant) -> None:
        """Raise unless the caller is the owner, or still holds the seat that it claims."""
        if who.role != "owner" and self.seats[who.role].holder != who.holder:
            raise Unauthenticated("You do not hold this seat. Ask the owner for a new invitation.")

    def require_not_cancelled(self) -> None:
        if self.status == "cancelled":
            raise DiscussionOver(
                "The owner has cancelled this Relay. Nothing more can be done here."
            )
