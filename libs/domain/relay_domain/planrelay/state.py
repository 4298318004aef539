"""A Relay's state, and how each event changes it."""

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
    """What the Relay waits for."""

    seat: BuilderSeat
    kind: DueKind


@dataclass
class SeatState:
    client: str = ""
    invitation: str | None = None
    """The nonce of the one that may still be redeemed."""
    holder: str | None = None
    on_autopilot: bool = False
    acts: tuple[int, int] = (0, 0)
    """The Relay's versions at its holder's last two acts."""


@dataclass
class TakenTurn:
    taken: TurnTaken
    at: datetime


@dataclass
class AskedQuestion:
    text: str
    by: BuilderSeat
    turn: int
    open: bool = True


@dataclass
class Remark:
    """A note, or a concern."""

    by: ParticipantRole
    text: str
    after_turn: int
    at: datetime
    version: int
    open: bool = True


@dataclass
class ContractRevision:
    hash: str
    contract: Content
    at: datetime
    verdict: Literal["accepted", "rejected"] | None = None
    objections: tuple[str, ...] = ()
    stands: bool = True
    """Neither another revision nor more rounds have replaced it."""


@dataclass
class DutyTimer:
    """How long the present duty has gone undone."""

    duty: int
    """Numbers the duties."""
    since: datetime
    reminded_at: datetime | None = None


@dataclass
class Relay:
    setup: RelaySetup
    created_at: datetime
    round_limit: int
    silence: DutyTimer
    version: int = 0
    status: RelayStatus = "setup"
    seats: dict[SeatName, SeatState] = field(default_factory=dict)
    invitations: dict[str, SeatInvited] = field(default_factory=dict)
    """All that there have been, by their nonces."""
    redeemed: set[str] = field(default_factory=set)
    turns: list[TakenTurn] = field(default_factory=list)
    questions: dict[str, AskedQuestion] = field(default_factory=dict)
    converged_in_a_row: int = 0
    closed_by: ClosedBy | None = None
    stalled: bool = False
    notes: dict[str, Remark] = field(default_factory=dict)
    concerns: dict[str, Remark] = field(default_factory=dict)
    revisions: list[ContractRevision] = field(default_factory=list)
    first_counted_revision: int = 0
    """Those before it are from before the discussion was opened again."""
    authorizations: Authorizations = field(default_factory=Authorizations)
    history: list[HistoryEntry] = field(default_factory=list)

    @property
    def next_turn(self) -> int:
        return len(self.turns) + 1

    @property
    def speaker(self) -> BuilderSeat:
        return BUILDERS[len(self.turns) % 2]

    @property
    def author(self) -> BuilderSeat:
        return self.setup.contract_author

    @property
    def reviewer(self) -> BuilderSeat:
        return other_builder(self.author)

    @property
    def proposal(self) -> ContractRevision | None:
        return self.revisions[-1] if self.revisions and self.revisions[-1].stands else None

    @property
    def rejections(self) -> int:
        counted = self.revisions[self.first_counted_revision :]
        return sum(revision.verdict == "rejected" for revision in counted)

    @property
    def open_concerns(self) -> list[str]:
        return [id for id, concern in self.concerns.items() if concern.open]

    @property
    def duty(self) -> Duty | None:
        if self.status == "discussing":
            return Duty(self.speaker, "turn")
        if self.status != "drafting":
            return None
        if not self.proposal or self.proposal.verdict == "rejected":
            return Duty(self.author, "contract")
        return None if self.proposal.verdict else Duty(self.reviewer, "review")

    def due_from(self, role: ParticipantRole) -> DueKind | None:
        return duty.kind if (duty := self.duty) and duty.seat == role else None

    def unanswered_by(self, role: ParticipantRole) -> list[str]:
        """For whoever is no builder, all that are open."""
        return [id for id, asked in self.questions.items() if asked.open and asked.by != role]

    def maybe_missed_by(self, role: ParticipantRole) -> list[str]:
        """Notes and concerns. Reading leaves no trace, and one may come just before an act.

        So only a seat's second act after it shows that the seat has had it to read.
        """
        if role == "owner":
            return []
        since, remarks = self.seats[role].acts[0], self.notes | self.concerns
        return [id for id, one in remarks.items() if one.version > since and one.by != role]

    def whole_hash(self, given: str) -> str | None:
        """Of the revision whose hash is, or starts with, what was typed."""
        if len(start := given.strip().lower()) < SHORT_HASH_LENGTH:
            return None
        found = {one.hash for one in self.revisions if one.hash.startswith(start)}
        if len(found) > 1:
            raise AmbiguousId(f"Several hashes start so. Give one of: {', '.join(sorted(found))}.")
        return next(iter(found), None)

    def name_of(self, role: ParticipantRole) -> str:
        if role == "agent_a" or role == "agent_b":
            return self.setup.builder(role).name
        return (
            self.setup.moderator.name if role == "moderator" and self.setup.moderator else "Owner"
        )

    def require_seated(self, who: Participant) -> None:
        if who.role != "owner" and self.seats[who.role].holder != who.holder:
            raise Unauthenticated("You do not hold this seat. Ask the owner for a new invitation.")

    def require_not_cancelled(self) -> None:
        if self.status == "cancelled":
            raise DiscussionOver(
                "The owner has cancelled this Relay. Nothing more can be done here."
            )
