"""Following all that happens in a workspace."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from sse_starlette import EventSourceResponse

from relay_gateway.calls import Call, Called
from relay_platform.outages import OUTAGES
from relay_platform.tasks import until_set
from relay_proto import http
from relay_proto.cloudevents import encode_cloud_event
from relay_proto.model import Slug

router = APIRouter(prefix="/v1", tags=["events"])

PAGE = 1000
GATHER_SECONDS = 0.02


@router.get("/events", response_class=EventSourceResponse)
async def follow_events(
    call: Called,
    category: Annotated[list[Slug] | None, Query(description="Such as `agent` or `run`.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63 - PAGE)] = None,
) -> Response:
    """CloudEvents, as server-sent events: from now on, or after `Last-Event-ID`."""
    after = await call.platform.log.head() if last_event_id is None else last_event_id
    headers = {http.POSITION: str(after)}
    return EventSourceResponse(_frames(call, category, after), headers=headers, ping=5)


async def _frames(call: Call, categories: Sequence[str] | None, after: int) -> AsyncIterator[bytes]:
    """An outage ends the stream, and the reader comes back with its last id."""
    log = call.platform.log
    with suppress(*OUTAGES), call.gateway.watch.signal(call.workspace) as grown:
        while True:
            head = await log.head()
            while after < head:
                until = min(after + PAGE, head)
                if events := await log.read_workspace(call.workspace, categories, after, until):
                    yield b"".join(
                        b"id: %d\ndata: %b\n\n" % (e.position, encode_cloud_event(e))
                        for e in events
                    )
                after = until
            await asyncio.sleep(GATHER_SECONDS)
            await until_set(grown, 2)
