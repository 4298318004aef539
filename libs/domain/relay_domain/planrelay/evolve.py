"""Applies each event to a Relay's state."""

from datetime import datetime

from relay_domain.planrelay.state import (
    AskedQuestion,
    ContractRevision,
    DutyTimer,
    Relay,
    Remark,
    SeatState,
    TakenTurn,
)
from relay_proto.planrelay import events
from relay_proto.planrelay.events import STATUS_AFTER, SeatInvited, TurnTaken
from relay_proto.planrelay.values import BUILDERS, Authorizations, RelaySetup
from relay_proto.planrelay.views import HistoryEntry, HistoryKind
from relay_proto.streams import Event


def evolve(relay: Relay | None, event: Event, at: datetime) -> Relay:
    """Apply an event to the Relay in place, and return the Relay."""
    if isinstance(event, events.RelayCreated):
        relay = _new_relay(event.setup, at)
    assert relay
    duty_before = relay.duty
    relay.version += 1
    if status := STATUS_AFTER.get(type(event)):
        relay.status = status
        relay.authorizations = Authorizations()
    _evolve_seats(relay, event, at)
    _evolve_discussion(relay, event, at)
    _evolve_contract(relay, event, at)
    _evolve_oversight(relay, event, at)
    _track_seat_actions(relay, event)
    _append_history(relay, event, at)
    if relay.duty != duty_before or _restarts_duty(relay, event):
        relay.duty_timer = DutyTimer(relay.duty_timer.duty + 1, at)
    return relay


def _restarts_duty(relay: Relay, event: Event) -> bool:
    """Return whether an event restarts the duty timer, though the duty looks the same."""
    match event:
        case events.SeatTaken():  # The seat that must act has a new holder.
            return relay.due_from(event.seat) is not None
        case events.ConcernRaised():  # Only concerns stand in the way.
            return relay.duty is None
    return isinstance(event, events.ContractSubmitted)


def _new_relay(setup: RelaySetup, at: datetime) -> Relay:
    relay = Relay(setup, at, setup.round_limit, DutyTimer(0, at))
    for seat in BUILDERS:
        relay.seats[seat] = SeatState(setup.builder(seat).client)
    if setup.moderator:
        relay.seats["moderator"] = SeatState(setup.moderator.client)
    return relay


def _evolve_seats(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case SeatInvited():
            relay.invitations[event.nonce] = event
            relay.seats[event.seat] = SeatState(relay.seats[event.seat].client, event.nonce)
        case events.SeatTaken():
            nonce = relay.seats[event.seat].invitation
            if nonce and not event.on_autopilot:
                relay.redeemed.add(nonce)
            relay.seats[event.seat] = SeatState(
                event.client, None, event.holder, event.on_autopilot
            )
        case events.SeatReminded():
            relay.duty_timer.reminded_at = at
        case events.RelayStalled() | events.StallEnded():
            relay.stalled = isinstance(event, events.RelayStalled)


def _evolve_discussion(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.DiscussionOpened():
            relay.converged_in_a_row = 0
            relay.closed_by = None
            relay.first_counted_revision = len(relay.revisions)
            _replace_proposal(relay)
        case TurnTaken():
            relay.turns.append(TakenTurn(event, at))
            relay.converged_in_a_row = relay.converged_in_a_row + 1 if event.converged else 0
            for question in event.questions:
                relay.questions[question.id] = AskedQuestion(question.text, event.seat, event.turn)
            for answer in event.answers:
                relay.questions[answer.question_id].open = False
        case events.DiscussionClosed():
            relay.closed_by = event.closed_by
        case events.RoundsAdded():
            relay.round_limit = event.round_limit


def _evolve_contract(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.ContractSubmitted():
            _replace_proposal(relay)
            relay.revisions.append(ContractRevision(event.hash, event.contract, at))
        case events.ContractReviewed():
            relay.revisions[-1].verdict = "accepted" if event.accept else "rejected"
            relay.revisions[-1].objections = event.objections


def _evolve_oversight(relay: Relay, event: Event, at: datetime) -> None:
    match event:
        case events.NotePosted() | events.ConcernRaised():
            remarks = relay.notes if isinstance(event, events.NotePosted) else relay.concerns
            remarks[event.id] = Remark(event.by, event.text, len(relay.turns), at, relay.version)
        case events.ConcernCleared():
            relay.concerns[event.id].open = False
        case events.AuthorizationsSet():
            relay.authorizations = event.authorizations


def _track_seat_actions(relay: Relay, event: Event) -> None:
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
    seat.last_actions = (seat.last_actions[1], relay.version)


def _append_history(relay: Relay, event: Event, at: datetime) -> None:
    def record(kind: HistoryKind, subject: object, *objections: str) -> None:
        entry = HistoryEntry(kind=kind, subject=str(subject), time=at, objections=objections)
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
