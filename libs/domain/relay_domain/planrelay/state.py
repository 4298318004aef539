"""A Relay's state, and how each event changes it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from relay_proto.content import Content
from relay_proto.errors import AmbiguousId, DiscussionOver, Unauthenticated
from relay_proto.planrelay import events
from relay_proto.planrelay.events import STATUS_AFTER, SeatInvited, TurnTaken
from relay_proto.planrelay.setup import RelaySetup
from relay_proto.planrelay.values import (
    BUILDERS,
    SHORT_HASH,
    Authorizations,
    BuilderSeat,
    ClosedBy,
    DutyKind,
    Participant,
    RelayStatus,
    Role,
    SeatName,
    other_than,
)
from relay_proto.planrelay.views import Happening, HappeningKind
from relay_proto.streams import Event


class Duty(NamedTuple):
    """What the Relay waits for."""

    seat: BuilderSeat
    kind: DutyKind


@dataclass
class Seat:
    client: str = ""
    invitation: str | None = None
    """The nonce of the one that may still be redeemed."""
    holder: str | None = None
    on_autopilot: bool = False
    acts: tuple[int, int] = (0, 0)
    """The Relay's versions at its holder's last two acts."""


@dataclass
class Turn:
    taken: TurnTaken
    at: datetime


@dataclass
class Asked:
    text: str
    by: BuilderSeat
    turn: int
    open: bool = True


@dataclass
class Remark:
    """A note, or a concern."""

    by: Role
    text: str
    after_turn: int
    at: datetime
    version: int
    open: bool = True


@dataclass
class Revision:
    hash: str
    contract: Content
    at: datetime
    verdict: Literal["accepted", "rejected"] | None = None
    objections: tuple[str, ...] = ()
    stands: bool = True
    """Neither another revision nor more rounds have replaced it."""


@dataclass
class Silence:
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
    silence: Silence
    version: int = 0
    status: RelayStatus = "setup"
    seats: dict[SeatName, Seat] = field(default_factory=dict)
    invitations: dict[str, SeatInvited] = field(default_factory=dict)
    """All that there have been, by their nonces."""
    redeemed: set[str] = field(default_factory=set)
    turns: list[Turn] = field(default_factory=list)
    questions: dict[str, Asked] = field(default_factory=dict)
    converged_in_a_row: int = 0
    closed_by: ClosedBy | None = None
    stalled: bool = False
    notes: dict[str, Remark] = field(default_factory=dict)
    concerns: dict[str, Remark] = field(default_factory=dict)
    revisions: list[Revision] = field(default_factory=list)
    first_counted_revision: int = 0
    """Those before it are from before the discussion was opened again."""
    authorizations: Authorizations = field(default_factory=Authorizations)
    history: list[Happening] = field(default_factory=list)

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
        return other_than(self.author)

    @property
    def proposal(self) -> Revision | None:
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

    def due_from(self, role: Role) -> DutyKind | None:
        return duty.kind if (duty := self.duty) and duty.seat == role else None

    def unanswered_by(self, role: Role) -> list[str]:
        """For whoever is no builder, all that are open."""
        return [id for id, asked in self.questions.items() if asked.open and asked.by != role]

    def maybe_missed_by(self, role: Role) -> list[str]:
        """Notes and concerns. Reading leaves no trace, and one may come just before an act.

        So only a seat's second act after it shows that the seat has had it to read.
        """
        if role == "owner":
            return []
        since, remarks = self.seats[role].acts[0], self.notes | self.concerns
        return [id for id, one in remarks.items() if one.version > since and one.by != role]

    def whole_hash(self, given: str) -> str | None:
        """Of the revision whose hash is, or starts with, what was typed."""
        if len(start := given.strip().lower()) < SHORT_HASH:
            return None
        found = {one.hash for one in self.revisions if one.hash.startswith(start)}
        if len(found) > 1:
            raise AmbiguousId(f"Several hashes start so. Give one of: {', '.join(sorted(found))}.")
        return next(iter(found), None)

    def name_of(self, role: Role) -> str:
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


def evolve(relay: Relay | None, event: Event, at: datetime) -> Relay:
    if isinstance(event, events.RelayCreated):
        relay = _created(event.setup, at)
    assert relay
    before = relay.duty
    relay.version += 1
    if status := STATUS_AFTER.get(type(event)):
        relay.status, relay.authorizations = status, Authorizations()
    for change in (_seat, _discuss, _draft, _oversee, _count_act, _chronicle):
        change(relay, event, at)
    is_newcomer = isinstance(event, events.SeatTaken) and relay.due_from(event.seat)
    is_only_obstacle = isinstance(event, events.ConcernRaised) and not relay.duty
    is_revision = isinstance(event, events.ContractSubmitted)
    if relay.duty != before or is_newcomer or is_only_obstacle or is_revision:
        relay.silence = Silence(relay.silence.duty + 1, at)
    return relay


def _created(setup: RelaySetup, at: datetime) -> Relay:
    relay = Relay(setup, at, setup.round_limit, Silence(0, at))
    for seat in BUILDERS:
        relay.seats[seat] = Seat(setup.builder(seat).client)
    if setup.moderator:
        relay.seats["moderator"] = Seat(setup.moderator.client)
    return relay


def _seat(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case SeatInvited():
            relay.invitations[event.nonce] = event
            relay.seats[event.seat] = Seat(relay.seats[event.seat].client, event.nonce)
        case events.SeatTaken():
            if (nonce := relay.seats[event.seat].invitation) and not event.on_autopilot:
                relay.redeemed.add(nonce)
            relay.seats[event.seat] = Seat(event.client, None, event.holder, event.on_autopilot)
        case events.SeatReminded():
            relay.silence.reminded_at = at
        case events.RelayStalled() | events.StallEnded():
            relay.stalled = isinstance(event, events.RelayStalled)


def _discuss(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.DiscussionOpened():
            relay.converged_in_a_row, relay.closed_by = 0, None
            relay.first_counted_revision = len(relay.revisions)
            _replace_proposal(relay)
        case TurnTaken():
            relay.turns.append(Turn(event, at))
            relay.converged_in_a_row = relay.converged_in_a_row + 1 if event.converged else 0
            for question in event.questions:
                relay.questions[question.id] = Asked(question.text, event.seat, event.turn)
            for answer in event.answers:
                relay.questions[answer.question_id].open = False
        case events.DiscussionClosed():
            relay.closed_by = event.closed_by
        case events.RoundsAdded():
            relay.round_limit = event.round_limit


def _draft(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.ContractSubmitted():
            _replace_proposal(relay)
            relay.revisions.append(Revision(event.hash, event.contract, at))
        case events.ContractReviewed():
            relay.revisions[-1].verdict = "accepted" if event.accept else "rejected"
            relay.revisions[-1].objections = event.objections


def _oversee(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.NotePosted() | events.ConcernRaised():
            remarks = relay.notes if isinstance(event, events.NotePosted) else relay.concerns
            remarks[event.id] = Remark(event.by, event.text, len(relay.turns), at, relay.version)
        case events.ConcernCleared():
            relay.concerns[event.id].open = False
        case events.AuthorizationsSet():
            relay.authorizations = event.authorizations


def _count_act(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case TurnTaken():
            seat = relay.seats[event.seat]
        case events.ContractSubmitted():
            seat = relay.seats[relay.author]
        case events.ContractReviewed():
            seat = relay.seats[relay.reviewer]
        case events.NotePosted(by="moderator") | events.ConcernRaised(by="moderator"):
            seat = relay.seats["moderator"]
        case _:
            return
    seat.acts = (seat.acts[1], relay.version)


def _chronicle(relay: Relay, event: Event, at: datetime) -> None:
    def record(kind: HappeningKind, subject: object, *objections: str) -> None:
        entry = Happening(kind=kind, subject=str(subject), time=at, objections=objections)
        relay.history.append(entry)

    match event:
        case TurnTaken():
            record("turn", event.turn)
        case events.NotePosted():
            record("note", event.id)
        case events.ConcernRaised():
            record("concern", event.id)
        case events.ConcernCleared():
            record("cleared", event.id)
        case events.DiscussionClosed():
            record("closed", event.closed_by)
        case events.RoundsAdded():
            record("rounds", event.round_limit)
        case events.ContractSubmitted():
            record("revision", len(relay.revisions))
        case events.ContractReviewed(accept=accept):
            record("accepted" if accept else "rejected", len(relay.revisions), *event.objections)


def _replace_proposal(relay: Relay) -> None:
    if proposal := relay.proposal:
        proposal.stands = False
