"""Creating a Relay, and the way from an invitation to a seat. No code or token is stored."""

import secrets
from hmac import compare_digest
from typing import get_args

from relay_domain.planrelay.instructions import invitation_text, seat_config
from relay_domain.planrelay.state import Relay
from relay_gateway.calls import Call
from relay_gateway.planrelay.queries import Place, ask, overview
from relay_gateway.principals import INVITATION, SEAT, stream_named_in
from relay_harness.providers.registry import mcp_clients
from relay_proto.errors import Unauthenticated
from relay_proto.planrelay.commands import CreateRelay, InviteSeat, RedeemInvitation
from relay_proto.planrelay.events import SeatInvited
from relay_proto.planrelay.requests import RedeemRequest
from relay_proto.planrelay.seat_views import SeatAccess
from relay_proto.planrelay.values import OWNER, RELAY, RelaySetup, SeatName, relay_stream
from relay_proto.planrelay.views import CreatedRelay, Invitation
from relay_proto.streams import Stream


async def create(call: Call, setup: RelaySetup) -> CreatedRelay:
    place = Place(relay_stream(call.workspace, call.derived_id("relay id")), OWNER)
    nonces = {seat: _nonce() for seat in get_args(SeatName)}
    await call.use_workspace(None)
    command = CreateRelay(relay_id=place.stream.id, setup=setup, nonces=nonces)
    made = (await call.send(command, call.workspace)).invitations
    invitations = {one.seat: await _worded(call, place, one) for one in made}
    return CreatedRelay(**dict(await overview(call, place)), invitations=invitations)


async def invite(call: Call, place: Place, seat: SeatName) -> Invitation:
    command = InviteSeat(relay_id=place.stream.id, by=place.by, seat=seat, nonce=_nonce())
    [invited] = (await call.send(command, place.stream.workspace)).invitations
    return await _worded(call, place, invited)


async def pending(call: Call, place: Place) -> dict[SeatName, Invitation]:
    """Those that have not been redeemed. For the owner, who could as well issue new ones."""
    relay = await ask(call, place, lambda relay: relay)
    waiting = [
        relay.invitations[seat.invitation] for seat in relay.seats.values() if seat.invitation
    ]
    return {invited.seat: await _worded(call, place, invited) for invited in waiting}


async def redeem(call: Call, request: RedeemRequest) -> SeatAccess:
    stream, invited, name = await _invitation_of(call, request.code)
    call.actor = f"invitee:{invited.nonce}"
    command = RedeemInvitation(
        relay_id=stream.id,
        nonce=invited.nonce,
        holder=_nonce(),
        client=request.client,
    )
    joined = await call.send(command, stream.workspace)
    token = call.gateway.vault.credential(SEAT, stream, joined.holder)
    return SeatAccess(
        **dict(joined) | {"next_action": "Call get_task (GET task), with this token."},
        token=token,
        relay_id=stream.id,
        display_name=name,
        mcp_url=f"{call.base_url}/mcp",
        mcp_config=seat_config(joined.client, call.base_url, token, mcp_clients()),
    )


async def _invitation_of(call: Call, code: str) -> tuple[Stream, SeatInvited, str]:
    """With the name of whom it is for."""
    if stream := stream_named_in(code, INVITATION, RELAY):
        relay: Relay | None = await call.gateway.runtime.read(stream, lambda relay: relay)
        for invited in relay.invitations.values() if relay else ():
            if relay and compare_digest(code, _code(call, stream, invited)):
                return stream, invited, relay.name_of(invited.seat)
    raise Unauthenticated(
        "That is no invitation to a Relay here. Copy its whole code, which starts with `invite.`."
    )


async def _worded(call: Call, place: Place, invited: SeatInvited) -> Invitation:
    code = _code(call, place.stream, invited)
    text = await ask(
        call,
        place,
        lambda relay: invitation_text(
            relay, place.stream.id, invited, code, call.base_url, mcp_clients()
        ),
    )
    return Invitation(**dict(invited), code=code, instructions=text)


def _code(call: Call, stream: Stream, invited: SeatInvited) -> str:
    return call.gateway.vault.credential(INVITATION, stream, invited.nonce)


def _nonce() -> str:
    return secrets.token_hex(16)
