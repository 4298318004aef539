"""What the owner does with Relays."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from relay_gateway.calls import Called
from relay_gateway.openapi import READS_OWN_WRITES
from relay_gateway.parameters import Everywhere, Limit, Patience, Position
from relay_gateway.planrelay import actions, invitations, listings
from relay_gateway.planrelay.actions import act
from relay_gateway.planrelay.queries import locate, overview
from relay_proto.planrelay.commands import AddRounds, Authorize, CancelRelay, StopAutopilot
from relay_proto.planrelay.requests import (
    AuthorizeRequest,
    AutopilotRequest,
    InviteRequest,
    RoundsRequest,
)
from relay_proto.planrelay.values import RelaySetup, RelayStatus
from relay_proto.planrelay.views import CreatedRelay, Invitation, RelayPage, RelayView

router = APIRouter(prefix="/v1/relays", tags=["relays"])

AfterVersion = Annotated[int, Query(ge=0, description="With `wait`: until it has a later one.")]


@router.post("", status_code=201, response_model=CreatedRelay)
async def create_relay(body: RelaySetup, call: Called) -> Response:
    """Only this answer has the invitations' codes."""
    return call.reply(await invitations.create(call, body), 201)


@router.get("", openapi_extra=READS_OWN_WRITES)
async def list_relays(
    call: Called,
    everywhere: Everywhere = False,
    status: RelayStatus | None = None,
    cursor: Position = None,
    limit: Limit = 50,
) -> RelayPage:
    """The newest first."""
    await call.read_own_writes()
    workspace = call.scope(everywhere)
    return await listings.relays(call.platform.database, workspace, status, cursor, limit)


@router.get("/{relay_id}", response_model=RelayView)
async def get_relay(
    relay_id: str, call: Called, after_version: AfterVersion = 0, wait: Patience = 0
) -> Response:
    return call.reply(await overview(call, await locate(call, relay_id), after_version, wait))


@router.post("/{relay_id}/invitations", status_code=201, response_model=Invitation)
async def invite(relay_id: str, body: InviteRequest, call: Called) -> Response:
    """It revokes the seat's token, and its earlier invitation."""
    return call.reply(await invitations.invite(call, await locate(call, relay_id), body.seat), 201)


@router.post("/{relay_id}/rounds", response_model=RelayView)
async def add_rounds(relay_id: str, body: RoundsRequest, call: Called) -> Response:
    """A closed discussion opens again, with no acceptance and no authorization."""
    await act(call, place := await locate(call, relay_id), AddRounds, rounds=body.rounds)
    return call.reply(await overview(call, place))


@router.put("/{relay_id}/authorizations", response_model=RelayView)
async def authorize(relay_id: str, body: AuthorizeRequest, call: Called) -> Response:
    await act(call, place := await locate(call, relay_id), Authorize, request=body)
    return call.reply(await overview(call, place))


@router.post("/{relay_id}/cancel", response_model=RelayView)
async def cancel_relay(relay_id: str, call: Called) -> Response:
    await act(call, place := await locate(call, relay_id), CancelRelay)
    return call.reply(await overview(call, place))


@router.post("/{relay_id}/autopilot", response_model=RelayView)
async def start_autopilot(relay_id: str, body: AutopilotRequest, call: Called) -> Response:
    """Once this has answered, it goes on by itself. A refused spawn shows in its `refusal`."""
    await actions.start_autopilot(call, place := await locate(call, relay_id), body)
    return call.reply(await overview(call, place))


@router.delete("/{relay_id}/autopilot", response_model=RelayView)
async def stop_autopilot(relay_id: str, call: Called) -> Response:
    await act(call, place := await locate(call, relay_id), StopAutopilot)
    return call.reply(await overview(call, place))
