"""The rules for a Relay's invitations, and for who holds each seat."""

from datetime import datetime, timedelta

from relay_domain.planrelay.state import Relay
from relay_proto.errors import InvalidRequest, InvitationExpired, InvitationUsed
from relay_proto.planrelay.commands import InviteSeat, RedeemInvitation, RelayCommand
from relay_proto.planrelay.events import SeatInvited, SeatTaken
from relay_proto.planrelay.values import BuilderSeat, SeatName
from relay_proto.streams import Done, Event

INVITATION_LIFETIME = timedelta(minutes=60)
_ASK_AGAIN = "Ask the Relay's owner for a new one: `relay planrelay invite`."


class SeatPilots(RelayCommand[Done]):
    """Give the builders' seats to an autopilot's agents, whoever held them before."""

    agent_ids: dict[BuilderSeat, str]
    clients: dict[BuilderSeat, str]


def new_invitation(seat: SeatName, nonce: str, now: datetime) -> SeatInvited:
    """Return the event that invites someone to a seat."""
    return SeatInvited(seat=seat, nonce=nonce, expires_at=now + INVITATION_LIFETIME)


def invite(relay: Relay, command: InviteSeat, now: datetime) -> list[Event]:
    """Issue a new invitation, which frees the seat and replaces any earlier invitation."""
    relay.require_not_cancelled()
    if command.seat not in relay.seats:
        raise InvalidRequest("This Relay has no moderator. Invite agent_a or agent_b.")
    return [new_invitation(command.seat, command.nonce, now)]


def redeem(relay: Relay, command: RedeemInvitation, now: datetime) -> list[Event]:
    """Give a seat to the caller, if the invitation is unused, current and not expired."""
    relay.require_not_cancelled()
    invited = relay.invitations[command.nonce]
    seat = relay.seats[invited.seat]
    if command.nonce in relay.redeemed:
        raise InvitationUsed(
            f"This invitation has been redeemed. If that was you, use the token that you got. "
            f"Otherwise it is spent. {_ASK_AGAIN}"
        )
    if command.nonce != seat.invitation:
        raise InvitationExpired(f"The seat has been offered to someone else since. {_ASK_AGAIN}")
    if now >= invited.expires_at:
        raise InvitationExpired(
            f"An invitation is good for 60 minutes, which are over. {_ASK_AGAIN}"
        )
    return [
        SeatTaken(seat=invited.seat, holder=command.holder, client=command.client or seat.client)
    ]


def seat_pilots(relay: Relay, command: SeatPilots, now: datetime) -> list[Event]:
    """Give each seat to its autopilot agent, unless that agent holds it already."""
    return [
        SeatTaken(seat=seat, holder=id, client=command.clients[seat], on_autopilot=True)
        for seat, id in command.agent_ids.items()
        if relay.seats[seat].holder != id
    ]
