"""What may happen to a Relay. No command sets its status: that follows from the facts."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from relay_domain.planrelay.decide import discussion, drafting, oversight
from relay_domain.planrelay.decide import seats as seating
from relay_domain.planrelay.evolve import evolve
from relay_domain.planrelay.guidance import MAX_REJECTIONS, progress
from relay_domain.planrelay.state import Relay
from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import Forbidden, IdempotencyConflict, NotFound
from relay_proto.model import Model
from relay_proto.planrelay import commands, events
from relay_proto.planrelay.seat_views import ContractReceipt, RemarkReceipt, TurnReceipt
from relay_proto.planrelay.values import BUILDERS, OWNER, RELAY
from relay_proto.streams import Command, Done, Event

SILENCE_SECONDS = 600

Rule = Callable[[Relay, Any, datetime], list[Event]]
_OWNER_RULES: dict[type[Command[Any]], Rule] = {
    commands.InviteSeat: seating.invite,
    seating.SeatPilots: seating.seat_pilots,
    commands.AddRounds: oversight.add_rounds,
    commands.Authorize: oversight.authorize,
    commands.CancelRelay: oversight.cancel,
}
_RULES: dict[type[Command[Any]], Rule] = {
    **_OWNER_RULES,
    commands.SubmitTurn: discussion.submit_turn,
    drafting.Propose: drafting.propose,
    commands.ReviewContract: drafting.review,
    commands.PostNote: oversight.post_note,
    commands.RaiseConcern: oversight.raise_concern,
    commands.ClearConcern: oversight.clear_concern,
}


class RelayDecider(Decider[Relay]):
    category = RELAY
    state_type = Relay
    event_weight = 4

    def __init__(self, silence_seconds: float = SILENCE_SECONDS) -> None:
        """A seat that is silent for so long is reminded. After as long again, the Relay stalls."""
        self._patience = timedelta(seconds=silence_seconds)

    def decide(self, state: Relay | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, commands.CreateRelay):
            return _create(state, command, now)
        relay = require_relay(state)
        if not isinstance(command, commands.RelayCommand):
            return self._break_silence(relay, now)
        if isinstance(command, commands.RedeemInvitation):
            return seating.redeem(relay, command, now)
        relay.require_seated(command.by)
        if type(command) in _OWNER_RULES and command.by != OWNER:
            raise Forbidden("Only the Relay's owner can do this.")
        return _RULES[type(command)](relay, command, now)

    def evolve(self, state: Relay | None, event: Event, at: datetime) -> Relay:
        return evolve(state, event, at)

    def follow_up(
        self, state: Relay, command: Command[Any], events: Sequence[Event], now: datetime
    ) -> list[Event]:
        return [event] if (event := _next_transition(state)) else []

    def answer(self, state: Relay, command: Command[Any], events: Sequence[Event]) -> Model:
        return _answer(state, command, events)

    def schedule(self, state: Relay, now: datetime) -> StreamSchedule:
        return StreamSchedule(
            self._patience_ends(state), closed=state.status == "cancelled", paused=True
        )

    def _patience_ends(self, relay: Relay) -> datetime | None:
        if relay.stalled or not relay.duty:
            return None
        return (relay.silence.reminded_at or relay.silence.since) + self._patience

    def _break_silence(self, relay: Relay, now: datetime) -> list[Event]:
        ends, duty = self._patience_ends(relay), relay.duty
        if not (ends and duty) or now < ends:
            return []
        kind = events.RelayStalled if relay.silence.reminded_at else events.SeatReminded
        return [kind(seat=duty.seat)]


def require_relay(relay: Relay | None) -> Relay:
    if not relay:
        raise NotFound("There is no such Relay. `relay planrelay list` shows them.")
    return relay


def _create(relay: Relay | None, command: commands.CreateRelay, now: datetime) -> list[Event]:
    if relay:
        raise IdempotencyConflict("That request has created its Relay already.")
    invited = [
        seating.new_invitation(seat, nonce, now)
        for seat, nonce in command.nonces.items()
        if seat in BUILDERS or command.setup.moderator
    ]
    return [events.RelayCreated(setup=command.setup), *invited]


def _next_transition(relay: Relay) -> Event | None:
    last = relay.proposal
    is_settled = last and last.verdict == "accepted" and not relay.open_concerns
    match relay.status:
        case "setup" if all(relay.seats[seat].holder for seat in BUILDERS):
            return events.DiscussionOpened()
        case "discussing" if relay.converged_in_a_row >= 2:
            return events.DiscussionClosed(closed_by="convergence")
        case "discussing" if len(relay.turns) >= relay.round_limit * 2:
            return events.DiscussionClosed(closed_by="round_limit")
        case "drafting" if is_settled:
            return events.ContractAgreed(hash=relay.revisions[-1].hash)
        case "drafting" if relay.rejections >= MAX_REJECTIONS:
            return events.RelayUnresolved()
        case "agreed" if not is_settled:
            return events.AgreementLapsed()
    return events.StallEnded() if relay.stalled and not relay.silence.reminded_at else None


def _answer(relay: Relay, command: Command[Any], made: Sequence[Event]) -> Model:
    match command, made:
        case commands.CreateRelay() | commands.InviteSeat(), _:
            return commands.IssuedInvitations(
                invitations=tuple(event for event in made if isinstance(event, events.SeatInvited))
            )
        case commands.RedeemInvitation(), [events.SeatTaken() as taken, *_]:
            return commands.JoinedSeat(**dict(progress(relay, taken.seat)), **dict(taken))
        case commands.SubmitTurn(by=by, request=request), _:
            return TurnReceipt(
                **dict(progress(relay, by.role)),
                stored_turn=request.turn,
                question_ids=tuple(q.id for q in relay.turns[request.turn - 1].taken.questions),
                closed_by=relay.closed_by,
            )
        case drafting.Propose(by=by) | commands.ReviewContract(by=by), _:
            return ContractReceipt(
                **dict(progress(relay, by.role)),
                hash=relay.revisions[-1].hash,
                revision=len(relay.revisions),
            )
        case (
            (commands.RelayCommand(by=by), [events.NotePosted(id=id), *_])
            | (commands.RelayCommand(by=by), [events.ConcernRaised(id=id), *_])
            | (commands.ClearConcern(by=by, concern_id=id), _)
        ):
            return RemarkReceipt(**dict(progress(relay, by.role)), id=id)
    return Done()
