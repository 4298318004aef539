"""Actions that create a Relay, issue its invitations, and redeem an invitation for a seat's token.

No code or token is stored. The log holds a nonce for each, from which the gateway derives it.
"""

import secrets
from hmac import compare_digest
from typing import get_args

from relay_domain.planrelay.instructions import invitation_text, seat_config
from relay_domain.planrelay.state import Relay
from relay_gateway.calls import Call
from relay_gateway.planrelay.queries import RelayAccess, get_relay, read_relay
from relay_gateway.principals import INVITATION, SEAT, stream_of_credential
from relay_harness.providers.registry import mcp_clients
from relay_proto.errors import Unauthenticated
from relay_proto.planrelay.commands import CreateRelay, InviteSeat, RedeemInvitation
from relay_proto.planrelay.events import SeatInvited
from relay_proto.planrelay.requests import RedeemRequest
from relay_proto.planrelay.seat_views import SeatAccess
from relay_proto.planrelay.values import OWNER, RELAY, RelaySetup, SeatName, relay_stream
from relay_proto.planrelay.views import CreatedRelay, Invitation
from relay_proto.streams import Stream


async def create_relay(call: Call, setup: RelaySetup) -> CreatedRelay:
    """Create a Relay, and return it with an invitation for each of its seats."""
    access = RelayAccess(relay_stream(call.workspace, call.derive_id("relay id")), OWNER)
    nonces = {seat: _new_nonce() for seat in get_args(SeatName)}
    await call.use_workspace()
    command = CreateRelay(relay_id=access.stream.id, setup=setup, nonces=nonces)
    answer = await call.send(command, call.workspace)
    invitations = {
        invited.seat: await _describe(call, access, invited) for invited in answer.invitations
    }
    return CreatedRelay(**dict(await get_relay(call, access)), invitations=invitations)


async def invite(call: Call, access: RelayAccess, seat: SeatName) -> Invitation:
    """Issue a new invitation, which revokes the seat's token and its earlier invitation."""
    command = InviteSeat(
        relay_id=access.stream.id, by=access.participant, seat=seat, nonce=_new_nonce()
    )
    [invited] = (await call.send(command, access.stream.workspace)).invitations
    return await _describe(call, access, invited)


async def list_pending(call: Call, access: RelayAccess) -> dict[SeatName, Invitation]:
    """Return the unredeemed invitations. Show them only to an owner, who could issue new ones."""
    relay = await read_relay(call, access, lambda relay: relay)
    pending = [
        relay.invitations[seat.invitation] for seat in relay.seats.values() if seat.invitation
    ]
    return {invited.seat: await _describe(call, access, invited) for invited in pending}


async def redeem(call: Call, request: RedeemRequest) -> SeatAccess:
    """Trade an invitation's code for its seat's token."""
    stream, invited, display_name = await _find_invitation(call, request.code)
    call.actor = f"invitee:{invited.nonce}"  # The request came with no token.
    command = RedeemInvitation(
        relay_id=stream.id, nonce=invited.nonce, holder=_new_nonce(), client=request.client
    )
    joined = await call.send(command, stream.workspace)
    token = call.gateway.vault.credential(SEAT, stream, joined.holder)
    return SeatAccess(
        **dict(joined) | {"next_action": "Call get_task (GET task), with this token."},
        token=token,
        relay_id=stream.id,
        display_name=display_name,
        mcp_url=f"{call.base_url}/mcp",
        mcp_config=seat_config(joined.client, call.base_url, token, mcp_clients()),
    )


async def _find_invitation(call: Call, code: str) -> tuple[Stream, SeatInvited, str]:
    """Return the Relay's stream, the invitation with this code, and the name of its invitee."""
    if stream := stream_of_credential(code, INVITATION, RELAY):
        relay: Relay | None = await call.gateway.runtime.read(stream, lambda relay: relay)
        if relay:
            for invited in relay.invitations.values():
                if compare_digest(code, _derive_code(call, stream, invited)):
                    return stream, invited, relay.name_of(invited.seat)
    raise Unauthenticated(
        "That is no invitation to a Relay here. Copy its whole code, which starts with `invite.`."
    )


async def _describe(call: Call, access: RelayAccess, invited: SeatInvited) -> Invitation:
    """Build an invitation's view, with its code and the text to paste into an agent."""
    code = _derive_code(call, access.stream, invited)
    text = await read_relay(
        call,
        access,
        lambda relay: invitation_text(
            relay, access.stream.id, invited, code, call.base_url, mcp_clients()
        ),
    )
    return Invitation(**dict(invited), code=code, instructions=text)


def _derive_code(call: Call, stream: Stream, invited: SeatInvited) -> str:
    return call.gateway.vault.credential(INVITATION, stream, invited.nonce)


def _new_nonce() -> str:
    return secrets.token_hex(16)
