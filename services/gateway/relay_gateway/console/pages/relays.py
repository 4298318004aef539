"""The pages of Relays: a workspace's list, and one Relay as its owner sees and steers it."""

from datetime import UTC, datetime
from typing import get_args

from pydantic import NonNegativeInt
from starlette.responses import Response

from relay_gateway.console.formatting import paginate
from relay_gateway.console.forms import filled_fields, nested_fields, validate_form
from relay_gateway.console.page import FormHandler, Page, PageRequest
from relay_gateway.parameters import Position
from relay_gateway.planrelay import invitations, queries
from relay_gateway.planrelay.actions import send_command
from relay_proto.fields import Label
from relay_proto.model import Model
from relay_proto.planrelay import commands
from relay_proto.planrelay.commands import StopAutopilot
from relay_proto.planrelay.requests import (
    AuthorizeRequest,
    InviteRequest,
    RemarkRequest,
    RoundsRequest,
)
from relay_proto.planrelay.values import RelayStatus

RELAYS_PER_PAGE = 50
TURNS_PER_PAGE = 20


class _ListQuery(Model):
    status: RelayStatus | None = None
    cursor: Position = None


class _RelayQuery(Model):
    revision: Label | None = None
    """The hash of the contract's revision to show. By default, the latest."""
    turns: NonNegativeInt | None = None
    """The index of a turn on the page of turns to show. By default, the last."""


async def show_relays(request: PageRequest) -> Response:
    """Show the workspace's Relays, newest first."""
    query = request.parse_query(_ListQuery)
    page = await queries.list_relays(
        request.platform.database, request.workspace, query.status, query.cursor, RELAYS_PER_PAGE
    )
    return await request.render(
        "relays.html", query=query, page=page, statuses=get_args(RelayStatus)
    )


async def show_relay(request: PageRequest) -> Response:
    """Show one Relay, with its seats, its discussion and its contract."""
    query = request.parse_query(_RelayQuery)
    access = await _find_relay(request)
    relay = await queries.get_relay(request, access)
    turns = (await queries.get_transcript(request, access, after=0, wait=0, until_due=False)).turns
    pending = await invitations.list_pending(request, access) if request.is_owner else {}
    revision = None
    if relay.revisions:
        revision = await queries.get_contract(request, access, query.revision)
    return await request.render(
        "relay.html",
        relay=relay,
        now=datetime.now(UTC),
        names={"owner": "You"} | {role: seat.display_name for role, seat in relay.seats.items()},
        invitations=pending,
        turns=paginate(turns, TURNS_PER_PAGE, len(turns) if query.turns is None else query.turns),
        questions={question.id: question.text for turn in turns for question in turn.questions},
        revision=revision,
    )


async def invite(request: PageRequest) -> None:
    """Issue a new invitation for a seat."""
    seat = validate_form(InviteRequest, filled_fields(request.posted, "seat")).seat
    await invitations.invite(request, await _find_relay(request), seat)


async def authorize(request: PageRequest) -> None:
    """Grant or withdraw an authorization."""
    fields = filled_fields(request.posted, *AuthorizeRequest.model_fields)
    change = validate_form(AuthorizeRequest, fields)
    await send_command(request, await _find_relay(request), commands.Authorize, request=change)


async def add_rounds(request: PageRequest) -> None:
    """Give the discussion more rounds."""
    rounds = validate_form(RoundsRequest, nested_fields(request.posted, "rounds")).rounds
    await send_command(request, await _find_relay(request), commands.AddRounds, rounds=rounds)


async def post_remark(request: PageRequest) -> None:
    """Post the form's text as a note or as a concern, by the button that was pressed."""
    text = validate_form(RemarkRequest, nested_fields(request.posted, "text")).text
    is_concern = request.posted.get("as") == "concern"
    command_type = commands.RaiseConcern if is_concern else commands.PostNote
    await send_command(request, await _find_relay(request), command_type, text=text)


async def clear_concern(request: PageRequest) -> None:
    """Clear a concern."""
    concern_id = request.posted.get("concern", "")
    access = await _find_relay(request)
    await send_command(request, access, commands.ClearConcern, concern_id=concern_id)


async def stop_autopilot(request: PageRequest) -> None:
    """Stop the Relay's autopilot."""
    await send_command(request, await _find_relay(request), StopAutopilot)


async def cancel(request: PageRequest) -> None:
    """Cancel the Relay."""
    await send_command(request, await _find_relay(request), commands.CancelRelay)


async def _find_relay(request: PageRequest) -> queries.RelayAccess:
    access = await queries.find_relay(request, request.path_parameter("id"))
    request.require_in_workspace(access.stream)
    return access


_HANDLERS: dict[str, FormHandler] = {
    "invite": invite,
    "authorize": authorize,
    "add_rounds": add_rounds,
    "remark": post_remark,
    "clear": clear_concern,
    "stop_autopilot": stop_autopilot,
    "cancel": cancel,
}
PAGES = (Page("relays", show_relays), Page("relays/{id}", show_relay, _HANDLERS))
