"""Publishing events, and following all that happens in a workspace."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from sse_starlette import EventSourceResponse

from relay_gateway.calls import Called, CalledByPublisher
from relay_gateway.events import actions as reading
from relay_gateway.events.parsing import parse_events
from relay_gateway.openapi import answers_with, reference
from relay_gateway.parameters import SSE
from relay_platform.log.event_log import EventFilter
from relay_proto import http
from relay_proto.events.cloudevents import (
    BATCH_MEDIA_TYPE,
    MAX_BATCH,
    STRUCTURED_MEDIA_TYPE,
    StructuredEvent,
)
from relay_proto.events.patterns import TypePattern
from relay_proto.events.views import PublishReceipt
from relay_proto.fields import Text
from relay_proto.model import Slug
from relay_proto.streams import Origin

router = APIRouter(prefix="/v1/events", tags=["events"])

STALLED_SECONDS = 60
"""A reader that takes nothing for this long is cut off."""

_ONE = reference(StructuredEvent)
_BODIES: dict[str, Any] = {
    STRUCTURED_MEDIA_TYPE: {"schema": _ONE},
    BATCH_MEDIA_TYPE: {"schema": {"type": "array", "items": _ONE, "maxItems": MAX_BATCH}},
    "*/*": {},  # In binary mode, the data alone.
}
Types = Annotated[
    list[TypePattern] | None,
    Query(alias="type", max_length=50, description="A type, or the start of one and then `*`."),
]


@router.post(
    "",
    status_code=202,
    response_model=PublishReceipt,
    openapi_extra={"requestBody": {"content": _BODIES}},
)
async def publish_events(call: CalledByPublisher) -> Response:
    """CloudEvents 1.0: structured, a batch, or binary with `ce-` headers. Answers once stored."""
    request = call.request
    # Some senders put UTF-8 in a header as it is, which the server has read as Latin-1.
    headers = {
        name.decode("latin-1"): raw.decode(errors="surrogateescape")
        for name, raw in request.headers.raw
    }
    events = parse_events(headers, await request.body())
    await call.use_workspace(None)
    origin = Origin(
        id=call.id,
        workspace=call.workspace,
        actor=call.actor,
        traceparent=request.headers.get("traceparent"),
    )
    return call.reply(await call.gateway.intake.store(origin, events), 202)


@router.get("", response_class=Response, responses=answers_with(SSE, header=http.POSITION))
async def follow_events(
    call: Called,
    category: Annotated[list[Slug] | None, Query(description="Such as `run` or `inbound`.")] = None,
    types: Types = None,
    subject: Annotated[Text | None, Query(description="Such as a run's id.")] = None,
    follow: Annotated[bool, Query(description="If not, all so far, then an `end` event.")] = True,
    last_event_id: Annotated[
        int | None, Header(ge=0, lt=2**62, description="Start after this position.")
    ] = None,
) -> Response:
    """CloudEvents, as server-sent events: from now on, or after `Last-Event-ID`."""
    after = await call.platform.log.head() if follow and last_event_id is None else last_event_id
    choice = EventFilter(call.workspace, category or (), types or (), subject)
    return EventSourceResponse(
        reading.frames(call, choice, after or 0, follow),
        headers={http.POSITION: str(after or 0)},
        ping=5,
        send_timeout=STALLED_SECONDS,
    )
