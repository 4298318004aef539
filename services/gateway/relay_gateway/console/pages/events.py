"""The log of a workspace, and its triggers."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field
from starlette.responses import Response

from relay_gateway.console.formatting import Excerpt, pretty
from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
from relay_gateway.events import actions as reading
from relay_gateway.runs.flow_routes import list_triggers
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

ROWS = 50
CATEGORIES = {
    None: "All",
    INBOUND: "From outside",
    RUN: "Runs",
    AGENT: "Agents",
    MESSAGE: "Messages",
    RELAY: "Relays",
    TRIGGER: "Triggers",
}


class Filter(Model):
    category: Slug | None = None
    type: Text = ""
    """The start of one."""
    subject: Text = ""
    cursor: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    open: int | None = None
    """The position of the event whose data shows."""


class Row(NamedTuple):
    recorded: RecordedEvent
    event: dict[str, Any]
    """As a CloudEvent."""
    url: str | None
    """Of what it is about."""

    @property
    def whole(self) -> Excerpt:
        is_inbound = self.recorded.is_inbound
        data = EventReceived.model_validate_json(self.recorded.data).data if is_inbound else None
        return Excerpt.of(pretty(self.event), data.blob if data else None)


async def show_log(visit: PageRequest) -> Response:
    asked = visit.asked(Filter)
    choice = EventFilter(
        visit.workspace,
        categories=[asked.category] if asked.category else (),
        types=[f"{asked.type.strip().removesuffix('*')}*"] if asked.type else (),
        subject=asked.subject.strip(),
    )
    events, end = await reading.newest(visit, choice, asked.cursor, ROWS)
    return await visit.show(
        "events.html",
        asked=asked,
        categories=CATEGORIES,
        rows=[_row(visit, recorded) for recorded in events],
        next_cursor=end if end > 1 else None,
    )


async def show_triggers(visit: PageRequest) -> Response:
    return await visit.show("triggers.html", triggers=(await list_triggers(visit)).triggers)


def _row(visit: PageRequest, recorded: RecordedEvent) -> Row:
    category, id, _ = Stream.of(recorded.stream)
    urls = {
        RUN: visit.url("runs", id, at=recorded.version),
        AGENT: visit.url("agents", id),
        MESSAGE: visit.url("messages", id=id),
        RELAY: visit.url("relays", id),
        TRIGGER: visit.url("triggers"),
    }
    event = jsontext.DECODER.decode(encode_cloud_event(recorded).decode())
    return Row(recorded, event, urls.get(category))


LOG = Page("events", show_log)
TRIGGERS = Page("triggers", show_triggers)
