"""The pages of events: a workspace's log, and its triggers."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field
from starlette.responses import Response

from relay_gateway.console.formatting import Excerpt, format_json
from relay_gateway.console.page import Page, PageRequest
from relay_gateway.events import actions
from relay_platform.log.event_log import EventFilter
from relay_proto import jsontext
from relay_proto.agents.values import AGENT
from relay_proto.events.cloudevents import EventReceived, encode_cloud_event
from relay_proto.events.values import TRIGGER
from relay_proto.fields import Text
from relay_proto.messages.values import MESSAGE
from relay_proto.model import Model, Slug
from relay_proto.planrelay.values import RELAY
from relay_proto.runs.values import RUN
from relay_proto.streams import INBOUND, RecordedEvent, Stream

EVENTS_PER_PAGE = 50
CATEGORY_LABELS = {
    None: "All",
    INBOUND: "From outside",
    RUN: "Runs",
    AGENT: "Agents",
    MESSAGE: "Messages",
    RELAY: "Relays",
    TRIGGER: "Triggers",
}


class _LogQuery(Model):
    category: Slug | None = None
    type: Text = ""
    """The start of the types to show."""
    subject: Text = ""
    cursor: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    open: int | None = None
    """The position of the event whose data is shown."""


class EventRow(NamedTuple):
    """One row of the log's table."""

    recorded: RecordedEvent
    event: dict[str, Any]
    """The event as a CloudEvent."""
    url: str | None
    """The page of what the event is about."""

    @property
    def excerpt(self) -> Excerpt:
        """The whole CloudEvent, with the blob of its data if it is a large event from outside."""
        blob = None
        if self.recorded.is_inbound:
            data = EventReceived.model_validate_json(self.recorded.data).data
            blob = data.blob if data else None
        return Excerpt.of(format_json(self.event), blob)


async def show_log(request: PageRequest) -> Response:
    """Show a page of the log, newest first."""
    query = request.parse_query(_LogQuery)
    event_filter = EventFilter(
        request.workspace,
        categories=[query.category] if query.category else (),
        types=[f"{query.type.strip().removesuffix('*')}*"] if query.type else (),
        subject=query.subject.strip(),
    )
    events, end = await actions.read_newest(request, event_filter, query.cursor, EVENTS_PER_PAGE)
    return await request.render(
        "events.html",
        query=query,
        categories=CATEGORY_LABELS,
        rows=[_event_row(request, recorded) for recorded in events],
        next_cursor=end if end > 1 else None,
    )


async def show_triggers(request: PageRequest) -> Response:
    """Show the triggers, and what each has fired lately."""
    triggers = (await actions.list_triggers(request)).triggers
    return await request.render("triggers.html", triggers=triggers)


def _event_row(request: PageRequest, recorded: RecordedEvent) -> EventRow:
    stream = Stream.of(recorded.stream)
    urls = {
        RUN: request.url("runs", stream.id, at=recorded.version),
        AGENT: request.url("agents", stream.id),
        MESSAGE: request.url("messages", id=stream.id),
        RELAY: request.url("relays", stream.id),
        TRIGGER: request.url("triggers"),
    }
    event = jsontext.DECODER.decode(encode_cloud_event(recorded).decode())
    return EventRow(recorded, event, urls.get(stream.category))


PAGES = (Page("events", show_log), Page("triggers", show_triggers))
