"""The Relay decider, which hands each command to the module that has its rule.

The rules are in `seats`, `discussion`, `drafting` and `oversight`. No command sets a Relay's
status: `_next_transition` derives each change of status from the facts.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from relay_domain.planrelay.decide import discussion, drafting, oversight, seats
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
    commands.InviteSeat: seats.invite,
    seats.SeatPilots: seats.seat_pilots,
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
    """Decides the commands of a Relay's participants, and reminds a seat that is silent."""

    category = RELAY
    state_type = Relay
    event_weight = 4

    def __init__(self, silence_seconds: float = SILENCE_SECONDS) -> None:
        """Remind a seat after `silence_seconds`, and stall its Relay after as long again."""
        self._silence_limit = timedelta(seconds=silence_seconds)

    def decide(self, state: Relay | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, commands.CreateRelay):
            return _create(state, command, now)
        relay = require_relay(state)
        if not isinstance(command, commands.RelayCommand):  # A wake-up.
            return self._remind_or_stall(relay, now)
        if isinstance(command, commands.RedeemInvitation):
            return seats.redeem(relay, command, now)
        relay.require_seated(command.by)
        if type(command) in _OWNER_RULES and command.by != OWNER:
            raise Forbidden("Only the Relay's owner can do this.")
        return _RULES[type(command)](relay, command, now)

    def evolve(self, state: Relay | None, event: Event, at: datetime) -> Relay:
        return evolve(state, event, at)

    def follow_up(
        self, state: Relay, command: Command[Any], events: Sequence[Event], now: datetime
    ) -> list[Event]:
        event = _next_transition(state)
        return [event] if event else []

    def answer(self, state: Relay, command: Command[Any], events: Sequence[Event]) -> Model:
        return _answer(state, command, events)

    def schedule(self, state: Relay, now: datetime) -> StreamSchedule:
        return StreamSchedule(
            self._silence_deadline(state), closed=state.status == "cancelled", paused=True
        )

    def _silence_deadline(self, relay: Relay) -> datetime | None:
        if relay.stalled or not relay.duty:
            return None
        return (relay.duty_timer.reminded_at or relay.duty_timer.since) + self._silence_limit

    def _remind_or_stall(self, relay: Relay, now: datetime) -> list[Event]:
        deadline = self._silence_deadline(relay)
        duty = relay.duty
        if not (deadline and duty) or now < deadline:
            return []
        kind = events.RelayStalled if relay.duty_timer.reminded_at else events.SeatReminded
        return [kind(seat=duty.seat)]


def require_relay(relay: Relay | None) -> Relay:
    """Return the Relay, or raise `NotFound` if its stream is empty."""
    if not relay:
        raise NotFound("There is no such Relay. `relay planrelay list` shows them.")
    return relay


def _create(relay: Relay | None, command: commands.CreateRelay, now: datetime) -> list[Event]:
    if relay:
        raise IdempotencyConflict("That request has created its Relay already.")
    invited = [
        seats.new_invitation(seat, nonce, now)
        for seat, nonce in command.nonces.items()
        if seat in BUILDERS or command.setup.moderator
    ]
    return [events.RelayCreated(setup=command.setup), *invited]


def _next_transition(relay: Relay) -> Event | None:
    """Return the change of status that the Relay's state calls for, if any."""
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
    return events.StallEnded() if relay.stalled and not relay.duty_timer.reminded_at else None


def _answer(relay: Relay, command: Command[Any], new_events: Sequence[Event]) -> Model:
    match command, new_events:
        case commands.CreateRelay() | commands.InviteSeat(), _:
            return commands.IssuedInvitations(
                invitations=tuple(
                    event for event in new_events if isinstance(event, events.SeatInvited)
                )
            )
        case commands.RedeemInvitation(), [events.SeatTaken() as taken, *_]:
            return commands.JoinedSeat(**dict(progress(relay, taken.seat)), **dict(taken))
        case commands.SubmitTurn(by=by, request=request), _:
            return TurnReceipt(
                **dict(progress(relay, by.role)),
                stored_turn=request.turn,
                question_ids=tuple(
                    question.id for question in relay.turns[request.turn - 1].taken.questions
                ),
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
