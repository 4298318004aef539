"""The page of messages: channels, threads, search and dead letters."""

from starlette.responses import Response

from relay_gateway.console.forms import filled_fields, normalize_newlines, validate_form
from relay_gateway.console.page import Page, PageRequest
from relay_gateway.messages import actions
from relay_gateway.messages.queries import MessageFilter, list_messages
from relay_proto.errors import InvalidRequest, LimitExceeded, UnknownRecipient
from relay_proto.faults import Fault
from relay_proto.fields import Label
from relay_proto.messages.requests import ResendRequest, SendRequest
from relay_proto.messages.values import ThreadId
from relay_proto.model import Model, Slug

MESSAGES_PER_PAGE = 30


class _MessagesQuery(Model):
    to: Label | None = None
    thread: ThreadId | None = None
    search: Label | None = None
    id: Slug | None = None
    """One message, to be shown whole however long it is."""
    before: Slug | None = None
    dead: bool = False


async def show_messages(request: PageRequest) -> Response:
    """Show the newest messages that match the query."""
    query = request.parse_query(_MessagesQuery)
    filters = MessageFilter(
        ids=[query.id] if query.id else None,
        address=query.to,
        thread=query.thread,
        search=query.search,
        before=query.before,
        dead=query.dead,
    )
    # One more is fetched than is shown, to learn whether there is an earlier page.
    messages = (await list_messages(request, filters, MESSAGES_PER_PAGE + 1)).messages
    return await request.render(
        "messages.html",
        query=query,
        messages=messages[-MESSAGES_PER_PAGE:],
        has_earlier=len(messages) > MESSAGES_PER_PAGE,
        channels=(await actions.list_channels(request)).channels,
    )


async def send_message(request: PageRequest) -> None:
    """Send the form's message. A refusal becomes a fault of the field that caused it."""
    text = normalize_newlines(request.posted.get("text", ""))
    fields = {"to": "", "text": text, **filled_fields(request.posted, "to", "thread", "mode")}
    message = validate_form(SendRequest, fields)
    try:
        await actions.send_message(request, message)
    except (InvalidRequest, LimitExceeded, UnknownRecipient) as error:
        is_about_text = not text.strip() or isinstance(error, LimitExceeded)
        fault = Fault(path="text" if is_about_text else "to", message=error.message)
        raise type(error)("The message was not sent.", [fault]) from None


async def resend(request: PageRequest) -> None:
    """Send a dead letter again."""
    fields = filled_fields(request.posted, *ResendRequest.model_fields)
    await actions.resend_dead_letter(request, validate_form(ResendRequest, fields))


PAGES = (Page("messages", show_messages, {"send": send_message, "resend": resend}),)
