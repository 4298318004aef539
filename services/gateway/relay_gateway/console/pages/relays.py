"""The Relays of a workspace, and one Relay as its owner sees it."""

from datetime import UTC, datetime
from typing import get_args

from pydantic import NonNegativeInt
from starlette.responses import Response

from relay_gateway.console.formatting import paginate
from relay_gateway.console.forms import checked, filled, nested_fields
from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
from relay_gateway.parameters import Position
from relay_gateway.planrelay import invitations, listings
from relay_gateway.planrelay import queries as reading
from relay_gateway.planrelay.actions import act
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

ROWS, TURNS = 50, 20


class Filter(Model):
    status: RelayStatus | None = None
    cursor: Position = None


class View(Model):
    revision: Label | None = None
    """Its hash."""
    turns: NonNegativeInt | None = None


async def show_list(visit: PageRequest) -> Response:
    asked, database = visit.asked(Filter), visit.platform.database
    page = await listings.relays(database, visit.workspace, asked.status, asked.cursor, ROWS)
    return await visit.show("relays.html", asked=asked, page=page, statuses=get_args(RelayStatus))


async def show_relay(visit: PageRequest) -> Response:
    asked, place = visit.asked(View), await _place(visit)
    relay = await reading.overview(visit, place)
    turns = (await reading.transcript(visit, place, after=0, wait=0, until_due=False)).turns
    return await visit.show(
        "relay.html",
        relay=relay,
        now=datetime.now(UTC),
        names={"owner": "You"} | {seat: one.display_name for seat, one in relay.seats.items()},
        invitations=await invitations.pending(visit, place) if visit.is_owner else {},
        turns=paginate(turns, TURNS, len(turns) if asked.turns is None else asked.turns),
        questions={question.id: question.text for turn in turns for question in turn.questions},
        revision=await reading.contract(visit, place, asked.revision) if relay.revisions else None,
    )


async def invite(visit: PageRequest) -> None:
    seat = checked(InviteRequest, filled(visit.posted, "seat")).seat
    await invitations.invite(visit, await _place(visit), seat)


async def authorize(visit: PageRequest) -> None:
    request = checked(AuthorizeRequest, filled(visit.posted, *AuthorizeRequest.model_fields))
    await act(visit, await _place(visit), commands.Authorize, request=request)


async def add_rounds(visit: PageRequest) -> None:
    rounds = checked(RoundsRequest, nested_fields(visit.posted, "rounds")).rounds
    await act(visit, await _place(visit), commands.AddRounds, rounds=rounds)


async def remark(visit: PageRequest) -> None:
    text = checked(RemarkRequest, nested_fields(visit.posted, "text")).text
    kind = commands.RaiseConcern if visit.posted.get("as") == "concern" else commands.PostNote
    await act(visit, await _place(visit), kind, text=text)


async def clear(visit: PageRequest) -> None:
    concern = visit.posted.get("concern", "")
    await act(visit, await _place(visit), commands.ClearConcern, concern_id=concern)


async def stop_autopilot(visit: PageRequest) -> None:
    await act(visit, await _place(visit), StopAutopilot)


async def cancel(visit: PageRequest) -> None:
    await act(visit, await _place(visit), commands.CancelRelay)


async def _place(visit: PageRequest) -> reading.Place:
    place = await reading.locate(visit, visit.named("id"))
    visit.require_here(place.stream)
    return place


_ACTIONS = (invite, authorize, add_rounds, remark, clear, stop_autopilot, cancel)
LIST = Page("relays", show_list)
PAGE = Page("relays/{id}", show_relay, {action.__name__: action for action in _ACTIONS})
