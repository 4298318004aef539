"""What a Relay's seats do. The owner can call these too, and is refused what is a builder's."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from relay_domain.planrelay import export
from relay_gateway.calls import Call, CalledInRelay
from relay_gateway.guard import REDEEM_PATH
from relay_gateway.openapi import answers_with, reference
from relay_gateway.parameters import NEVER_RENDERED, Patience, Version
from relay_gateway.planrelay import invitations
from relay_gateway.planrelay import queries as reading
from relay_gateway.planrelay.actions import act, as_draft
from relay_gateway.planrelay.queries import DEFAULT_WAIT_SECONDS, locate
from relay_proto import jsontext
from relay_proto.planrelay import commands, views
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.requests import (
    ContractReviewRequest,
    RedeemRequest,
    RemarkRequest,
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

router = APIRouter(tags=["seats"])

RELAY = "/v1/relays/{relay_id}"
MARKDOWN = "text/markdown"
UntilDue = Annotated[bool, Query(description="Do not wait while something is due from you.")]
Since = Annotated[
    int | None,
    Query(ge=0, description="From the last answer. Do not wait if anything followed it."),
]
Draft = Annotated[dict[str, Any], Body(description="All its faults come at once.")]
_A_CONTRACT = {"requestBody": {"content": {"application/json": {"schema": reference(Contract)}}}}


@router.post(REDEEM_PATH, response_model=SeatAccess, openapi_extra={"security": []})
async def redeem_invitation(body: RedeemRequest, request: Request) -> Response:
    """The code is the only credential."""
    call = Call(request)
    return call.reply(await invitations.redeem(call, body))


@router.get(f"{RELAY}/task", response_model=TaskView)
async def get_task(relay_id: str, call: CalledInRelay) -> Response:
    return call.reply(await reading.task(call, await locate(call, relay_id)))


@router.get(f"{RELAY}/turns", response_model=RelayTranscript)
async def wait_for_turn(
    relay_id: str,
    call: CalledInRelay,
    after: Version = 0,
    wait: Patience = DEFAULT_WAIT_SECONDS,
    until_due: UntilDue = False,
    since: Since = None,
) -> Response:
    """The turns `after` that one. With none, it waits for a turn, a note or another change."""
    place = await locate(call, relay_id)
    return call.reply(await reading.transcript(call, place, after, wait, until_due, since))


@router.post(f"{RELAY}/turns", response_model=TurnReceipt)
async def submit_turn(relay_id: str, body: TurnRequest, call: CalledInRelay) -> Response:
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.SubmitTurn, request=body))


@router.post(
    f"{RELAY}/contract/preflight", response_model=ContractPreflight, openapi_extra=_A_CONTRACT
)
async def preflight_contract(relay_id: str, body: Draft, call: CalledInRelay) -> Response:
    """It stores nothing, and answers 200 for a draft with faults too."""
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.PreflightContract, draft=as_draft(body)))


@router.put(f"{RELAY}/contract", response_model=ContractReceipt, openapi_extra=_A_CONTRACT)
async def submit_contract(relay_id: str, body: Draft, call: CalledInRelay) -> Response:
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.SubmitContract, draft=as_draft(body)))


@router.get(f"{RELAY}/contract", response_model=ContractView)
async def get_contract(relay_id: str, call: CalledInRelay, hash: str | None = None) -> Response:
    """The latest revision, or the one with that `hash`."""
    return call.reply(await reading.contract(call, await locate(call, relay_id), hash))


@router.post(f"{RELAY}/contract/review", response_model=ContractReceipt)
async def review_contract(
    relay_id: str, body: ContractReviewRequest, call: CalledInRelay
) -> Response:
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.ReviewContract, request=body))


@router.get(f"{RELAY}/contract/export", responses=answers_with(MARKDOWN))
async def export_contract(
    relay_id: str,
    call: CalledInRelay,
    format: views.ExportFormat = "markdown",
    repo: Annotated[str | None, Query(description="Only that repository's part.")] = None,
) -> Response:
    place = await locate(call, relay_id)
    relay, contract = await reading.ask(
        call, place, lambda r: export.export_sources(r, place.stream)
    )
    if format == "json":
        return call.reply(jsontext.dump(export.as_json(relay, contract, repo), indent=2).encode())
    return Response(export.as_markdown(relay, contract, repo), 200, NEVER_RENDERED, MARKDOWN)


@router.post(f"{RELAY}/notes", response_model=RemarkReceipt)
async def post_note(relay_id: str, body: RemarkRequest, call: CalledInRelay) -> Response:
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.PostNote, text=body.text))


@router.post(f"{RELAY}/concerns", response_model=RemarkReceipt)
async def raise_concern(relay_id: str, body: RemarkRequest, call: CalledInRelay) -> Response:
    """Until it is cleared, the Relay is not `agreed`."""
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.RaiseConcern, text=body.text))


@router.post(f"{RELAY}/concerns/{{concern_id}}/clear", response_model=RemarkReceipt)
async def clear_concern(relay_id: str, concern_id: str, call: CalledInRelay) -> Response:
    place = await locate(call, relay_id)
    return call.reply(await act(call, place, commands.ClearConcern, concern_id=concern_id))
