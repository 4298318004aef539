"""The HTTP routes of PlanRelay: for a Relay's seats, for its owner, and for the workspace's plan.

The owner can call the seats' routes too, and is refused only what a builder must do.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from relay_domain.planrelay.template_store import STARTING_POINTS
from relay_gateway.calls import Call
from relay_gateway.guard import REDEEM_PATH
from relay_gateway.openapi import READS_OWN_WRITES, responds_with, schema_reference
from relay_gateway.parameters import (
    Everywhere,
    Limit,
    Position,
    SeatOrUserCall,
    UserCall,
    Version,
    WaitSeconds,
)
from relay_gateway.planrelay import actions, invitations, queries
from relay_gateway.planrelay.actions import encode_draft, send_command
from relay_gateway.planrelay.queries import DEFAULT_WAIT_SECONDS, find_relay
from relay_gateway.responses import MARKDOWN
from relay_proto.planrelay import commands, views
from relay_proto.planrelay.commands import DeleteSaved, StopAutopilot
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.requests import (
    AuthorizeRequest,
    AutopilotRequest,
    ContractReviewRequest,
    InviteRequest,
    PlanRequest,
    RedeemRequest,
    RemarkRequest,
    RoundsRequest,
    TurnRequest,
)
from relay_proto.planrelay.seat_views import (
    ContractPreflight,
    ContractReceipt,
    ContractView,
    RelayTranscript,
    RemarkReceipt,
    SeatAccess,
    TaskView,
    TurnReceipt,
)
from relay_proto.planrelay.values import Preset, RelaySetup, RelayStatus, Template
from relay_proto.planrelay.views import PlanView, Presets, StartingPoints, Templates
from relay_proto.streams import Done

seat_router = APIRouter(tags=["seats"])
relay_router = APIRouter(prefix="/v1/relays", tags=["relays"])
plan_router = APIRouter(prefix="/v1", tags=["relays"])

_RELAY = "/v1/relays/{relay_id}"
_UntilDue = Annotated[bool, Query(description="Do not wait while something is due from you.")]
_Since = Annotated[
    int | None,
    Query(ge=0, description="From the last answer. Do not wait if anything followed it."),
]
_AfterVersion = Annotated[int, Query(ge=0, description="With `wait`: until it has a later one.")]
# A draft is taken as any object, so that the contract's validator reports its faults, not FastAPI.
_Draft = Annotated[dict[str, Any], Body(description="All its faults come at once.")]
_CONTRACT_BODY = {
    "requestBody": {"content": {"application/json": {"schema": schema_reference(Contract)}}}
}


@seat_router.post(REDEEM_PATH, response_model=SeatAccess, openapi_extra={"security": []})
async def redeem_invitation(body: RedeemRequest, request: Request) -> Response:
    """Trade an invitation for a seat's token. The invitation's code is the only credential."""
    call = Call(request)
    return call.reply(await invitations.redeem(call, body))


@seat_router.get(f"{_RELAY}/task", response_model=TaskView)
async def get_task(relay_id: str, call: SeatOrUserCall) -> Response:
    """Get your task: the objective, the requirements, and your `next_action`."""
    return call.reply(await queries.get_task(call, await find_relay(call, relay_id)))


@seat_router.get(f"{_RELAY}/turns", response_model=RelayTranscript)
async def wait_for_turn(
    relay_id: str,
    call: SeatOrUserCall,
    after: Version = 0,
    wait: WaitSeconds = DEFAULT_WAIT_SECONDS,
    until_due: _UntilDue = False,
    since: _Since = None,
) -> Response:
    """Read the turns that follow turn `after`. With none, wait for a turn, a note or any change."""
    access = await find_relay(call, relay_id)
    return call.reply(await queries.get_transcript(call, access, after, wait, until_due, since))


@seat_router.post(f"{_RELAY}/turns", response_model=TurnReceipt)
async def submit_turn(relay_id: str, body: TurnRequest, call: SeatOrUserCall) -> Response:
    """Take your turn."""
    access = await find_relay(call, relay_id)
    return call.reply(await send_command(call, access, commands.SubmitTurn, request=body))


@seat_router.post(
    f"{_RELAY}/contract/preflight", response_model=ContractPreflight, openapi_extra=_CONTRACT_BODY
)
async def preflight_contract(relay_id: str, body: _Draft, call: SeatOrUserCall) -> Response:
    """Check a draft of the contract. Nothing is stored, and a draft with faults gets 200 too."""
    access = await find_relay(call, relay_id)
    draft = encode_draft(body)
    return call.reply(await send_command(call, access, commands.PreflightContract, draft=draft))


@seat_router.put(f"{_RELAY}/contract", response_model=ContractReceipt, openapi_extra=_CONTRACT_BODY)
async def submit_contract(relay_id: str, body: _Draft, call: SeatOrUserCall) -> Response:
    """Submit the whole contract, as its author. That counts as your acceptance of it."""
    access = await find_relay(call, relay_id)
    draft = encode_draft(body)
    return call.reply(await send_command(call, access, commands.SubmitContract, draft=draft))


@seat_router.get(f"{_RELAY}/contract", response_model=ContractView)
async def get_contract(relay_id: str, call: SeatOrUserCall, hash: str | None = None) -> Response:
    """Get the contract's latest revision, or the revision with that `hash`."""
    return call.reply(await queries.get_contract(call, await find_relay(call, relay_id), hash))


@seat_router.post(f"{_RELAY}/contract/review", response_model=ContractReceipt)
async def review_contract(
    relay_id: str, body: ContractReviewRequest, call: SeatOrUserCall
) -> Response:
    """Accept the author's contract, or reject it with objections."""
    access = await find_relay(call, relay_id)
    return call.reply(await send_command(call, access, commands.ReviewContract, request=body))


@seat_router.get(f"{_RELAY}/contract/export", responses=responds_with(MARKDOWN))
async def export_contract(
    relay_id: str,
    call: SeatOrUserCall,
    format: views.ExportFormat = "markdown",
    repo: Annotated[str | None, Query(description="Only that repository's part.")] = None,
) -> Response:
    """Download the contract as Markdown or JSON."""
    return await queries.export_contract(call, await find_relay(call, relay_id), format, repo)


@seat_router.post(f"{_RELAY}/notes", response_model=RemarkReceipt)
async def post_note(relay_id: str, body: RemarkRequest, call: SeatOrUserCall) -> Response:
    """Post a note that both builders see, as the moderator or the owner. It uses no turn."""
    access = await find_relay(call, relay_id)
    return call.reply(await send_command(call, access, commands.PostNote, text=body.text))


@seat_router.post(f"{_RELAY}/concerns", response_model=RemarkReceipt)
async def raise_concern(relay_id: str, body: RemarkRequest, call: SeatOrUserCall) -> Response:
    """Raise a concern. Until the concern is cleared, the Relay is not `agreed`."""
    access = await find_relay(call, relay_id)
    return call.reply(await send_command(call, access, commands.RaiseConcern, text=body.text))


@seat_router.post(f"{_RELAY}/concerns/{{concern_id}}/clear", response_model=RemarkReceipt)
async def clear_concern(relay_id: str, concern_id: str, call: SeatOrUserCall) -> Response:
    """Clear a concern that has been met."""
    access = await find_relay(call, relay_id)
    receipt = await send_command(call, access, commands.ClearConcern, concern_id=concern_id)
    return call.reply(receipt)


@relay_router.post("", status_code=201, response_model=views.CreatedRelay)
async def create_relay(body: RelaySetup, call: UserCall) -> Response:
    """Create a Relay. Only this answer has the invitations' codes."""
    return call.reply(await invitations.create_relay(call, body), 201)


@relay_router.get("", openapi_extra=READS_OWN_WRITES)
async def list_relays(
    call: UserCall,
    everywhere: Everywhere = False,
    status: RelayStatus | None = None,
    cursor: Position = None,
    limit: Limit = 50,
) -> views.RelayPage:
    """List Relays, newest first."""
    await call.read_own_writes()
    workspace = call.workspace_filter(everywhere)
    return await queries.list_relays(call.platform.database, workspace, status, cursor, limit)


@relay_router.get("/{relay_id}", response_model=views.RelayView)
async def get_relay(
    relay_id: str, call: UserCall, after_version: _AfterVersion = 0, wait: WaitSeconds = 0
) -> Response:
    """Get a Relay, with its autopilot if it has one."""
    access = await find_relay(call, relay_id)
    return call.reply(await queries.get_relay(call, access, after_version, wait))


@relay_router.post("/{relay_id}/invitations", status_code=201, response_model=views.Invitation)
async def invite(relay_id: str, body: InviteRequest, call: UserCall) -> Response:
    """Issue a new invitation for a seat. This revokes the seat's token and earlier invitation."""
    access = await find_relay(call, relay_id)
    return call.reply(await invitations.invite(call, access, body.seat), 201)


@relay_router.post("/{relay_id}/rounds", response_model=views.RelayView)
async def add_rounds(relay_id: str, body: RoundsRequest, call: UserCall) -> Response:
    """Add rounds. A closed discussion opens again, with no acceptance and no authorization."""
    access = await find_relay(call, relay_id)
    await send_command(call, access, commands.AddRounds, rounds=body.rounds)
    return call.reply(await queries.get_relay(call, access))


@relay_router.put("/{relay_id}/authorizations", response_model=views.RelayView)
async def authorize(relay_id: str, body: AuthorizeRequest, call: UserCall) -> Response:
    """Grant or withdraw the authorizations to implement, publish and deploy the contract."""
    access = await find_relay(call, relay_id)
    await send_command(call, access, commands.Authorize, request=body)
    return call.reply(await queries.get_relay(call, access))


@relay_router.post("/{relay_id}/cancel", response_model=views.RelayView)
async def cancel_relay(relay_id: str, call: UserCall) -> Response:
    """Cancel a Relay. This cannot be undone."""
    access = await find_relay(call, relay_id)
    await send_command(call, access, commands.CancelRelay)
    return call.reply(await queries.get_relay(call, access))


@relay_router.post("/{relay_id}/autopilot", response_model=views.RelayView)
async def start_autopilot(relay_id: str, body: AutopilotRequest, call: UserCall) -> Response:
    """Start an autopilot, which then goes on by itself. A refused spawn shows in its `refusal`."""
    access = await find_relay(call, relay_id)
    await actions.start_autopilot(call, access, body)
    return call.reply(await queries.get_relay(call, access))


@relay_router.delete("/{relay_id}/autopilot", response_model=views.RelayView)
async def stop_autopilot(relay_id: str, call: UserCall) -> Response:
    """Stop a Relay's autopilot."""
    access = await find_relay(call, relay_id)
    await send_command(call, access, StopAutopilot)
    return call.reply(await queries.get_relay(call, access))


@plan_router.get("/workspace")
async def get_plan(call: UserCall) -> PlanView:
    """Get the workspace's plan, and how much of its allowance is used."""
    return await actions.get_plan(call)


@plan_router.put("/workspace", response_model=PlanView)
async def set_plan(body: PlanRequest, call: UserCall) -> Response:
    """Change the workspace's plan."""
    return call.reply(await actions.set_plan(call, body))


@plan_router.get("/starting-points")
async def list_starting_points(call: UserCall) -> StartingPoints:
    """List the built-in topics from which a new Relay can start."""
    return StartingPoints(starting_points=STARTING_POINTS)


@plan_router.get("/templates")
async def list_templates(call: UserCall) -> Templates:
    """List the saved setups for a new Relay."""
    return await actions.list_templates(call)


@plan_router.post("/templates", response_model=Done)
async def save_template(body: Template, call: UserCall) -> Response:
    """Save a template, replacing any of the same name."""
    return call.reply(await actions.save_template(call, body))


@plan_router.delete("/templates/{name:path}", response_model=Done)
async def delete_template(name: str, call: UserCall) -> Response:
    """Delete a template."""
    command = DeleteSaved(kind="template", name=name)
    return call.reply(await call.send(command, call.workspace))


@plan_router.get("/presets")
async def list_presets(call: UserCall) -> Presets:
    """List the saved descriptions of an agent."""
    return await actions.list_presets(call)


@plan_router.post("/presets", response_model=Done)
async def save_preset(body: Preset, call: UserCall) -> Response:
    """Save a preset, replacing any of the same name."""
    return call.reply(await actions.save_preset(call, body))


@plan_router.delete("/presets/{name:path}", response_model=Done)
async def delete_preset(name: str, call: UserCall) -> Response:
    """Delete a preset."""
    command = DeleteSaved(kind="preset", name=name)
    return call.reply(await call.send(command, call.workspace))
