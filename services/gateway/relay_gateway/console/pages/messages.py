"""Channels, threads and dead letters."""

from starlette.responses import Response

from relay_gateway.console.forms import checked, filled, with_lf
from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
from relay_gateway.messages import actions
from relay_gateway.messages.queries import Selection
from relay_gateway.messages.routes import list_channels, resend_dead_letter
from relay_proto.errors import InvalidRequest, LimitExceeded, UnknownRecipient
from relay_proto.faults import Fault
from relay_proto.fields import Label
from relay_proto.messages.requests import ResendRequest, SendRequest
from relay_proto.messages.values import ThreadId
from relay_proto.model import Model, Slug

ROWS = 30


class Filter(Model):
    to: Label | None = None
    thread: ThreadId | None = None
    search: Label | None = None
    id: Slug | None = None
    """One message, however long."""
    before: Slug | None = None
    dead: bool = False


async def show(visit: PageRequest) -> Response:
    asked = visit.asked(Filter)
    selection = Selection(
        visit.workspace,
        ids=[asked.id] if asked.id else None,
        address=asked.to,
        thread=asked.thread,
        search=asked.search,
        before=asked.before,
        dead=asked.dead,
    )
    found = (await actions.select(visit, selection, ROWS + 1)).messages
    return await visit.show(
        "messages.html",
        asked=asked,
        messages=found[-ROWS:],
        has_earlier=len(found) > ROWS,
        channels=(await list_channels(visit)).channels,
    )


async def send(visit: PageRequest) -> None:
    text = with_lf(visit.posted.get("text", ""))
    fields = {"to": "", "text": text, **filled(visit.posted, "to", "thread", "mode")}
    request = checked(SendRequest, fields)
    try:
        await actions.send(visit, request)
    except (InvalidRequest, LimitExceeded, UnknownRecipient) as error:
        is_text = not text.strip() or isinstance(error, LimitExceeded)
        fault = Fault(path="text" if is_text else "to", message=error.message)
        raise type(error)("The message was not sent.", [fault]) from None


async def resend(visit: PageRequest) -> None:
    request = checked(ResendRequest, filled(visit.posted, *ResendRequest.model_fields))
    await resend_dead_letter(request, visit)


PAGE = Page("messages", show, {"send": send, "resend": resend})
